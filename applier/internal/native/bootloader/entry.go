// Package bootloader keeps Boot Loader Specification entries, their kernels and the
// loader on the boot partition, which may be FAT. Init uses it, so it stays clear
// of the containers libraries.
package bootloader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// Tries is how often the loader starts an update before it falls back. It has
// one digit, so that counting never changes the length of a name.
const Tries = 3

// Partition is where a host keeps its entries.
type Partition struct {
	// Dir is the root of the boot partition.
	Dir string
}

// Of returns the partition of a host. One without a boot loader keeps the same
// entries in its own directory, so there too a rename is the commit.
func Of(root *sysroot.Root, settings sysroot.Settings) Partition {
	if settings.NoBootloader {
		return Partition{root.Path("no-bootloader")}
	}
	return Partition{root.Boot}
}

// Entry is a boot entry, all of which its file name tells.
type Entry struct {
	// Version rises with each entry. The loader prefers the highest.
	Version    int
	Deployment int
	// Counted is true until the entry is blessed. The loader then lowers Left and
	// raises Done before each try.
	Counted    bool
	Left, Done int
}

// Bad reports whether the entry is out of tries. The last try itself runs as bad.
func (e Entry) Bad() bool { return e.Counted && e.Left == 0 }

// FileName returns the entry's name in loader/entries. The version leads, for
// loaders that sort by name alone.
func (e Entry) FileName() string {
	name := fmt.Sprintf("hostlayer-%d-%d", e.Version, e.Deployment)
	if e.Counted {
		name += fmt.Sprintf("+%d-%d", e.Left, e.Done)
	}
	return name + ".conf"
}

var entryName = regexp.MustCompile(`^hostlayer-(\d{1,9})-(\d{1,9})(?:\+(\d{1,9})(?:-(\d{1,9}))?)?\.conf$`)

func parseName(name string) (Entry, bool) {
	match := entryName.FindStringSubmatch(name)
	if match == nil {
		return Entry{}, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(match[i])
		return n
	}
	return Entry{Version: number(1), Deployment: number(2), Counted: match[3] != "", Left: number(3), Done: number(4)}, true
}

func (p Partition) entryDir() string { return filepath.Join(p.Dir, "loader/entries") }

func (p Partition) files() ([]fs.DirEntry, error) {
	files, err := os.ReadDir(p.entryDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}

// Entries returns hostlayer's entries in the loader's order: the first boots next.
func (p Partition) Entries() ([]Entry, error) {
	files, err := p.files()
	var entries []Entry
	for _, file := range files {
		if entry, ok := parseName(file.Name()); ok {
			entries = append(entries, entry)
		}
	}
	rank := func(e Entry) int {
		if e.Bad() {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Version, a.Version))
	})
	return entries, err
}

// path returns the file of an entry. A loader or a person may have spelled its
// counters otherwise than FileName does.
func (p Partition) path(e Entry) string {
	files, _ := p.files()
	for _, file := range files {
		if found, ok := parseName(file.Name()); ok && found == e {
			return filepath.Join(p.entryDir(), file.Name())
		}
	}
	return filepath.Join(p.entryDir(), e.FileName())
}

// Remove deletes an entry for good. It is safe to repeat.
func (p Partition) Remove(e Entry) error { return durable.Remove(p.path(e)) }

// Bless ends the counting of an entry, as systemd-bless-boot does.
func (p Partition) Bless(e Entry) error {
	return p.rename(e, Entry{Version: e.Version, Deployment: e.Deployment})
}

// MarkBad takes an entry's remaining tries, so that the loader passes it over.
func (p Partition) MarkBad(e Entry) error {
	return p.rename(e, Entry{Version: e.Version, Deployment: e.Deployment, Counted: true, Done: e.Done})
}

func (p Partition) rename(from, to Entry) error {
	if from == to {
		return nil
	}
	return durable.Rename(p.path(from), filepath.Join(p.entryDir(), to.FileName()))
}
