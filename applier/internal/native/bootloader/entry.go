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
	"strings"
	"syscall"
	"unicode"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

// Tries is how often the loader starts an update before it falls back. It has
// one digit, so that counting never changes the length of a name.
const Tries = 3

// Partition is where a host keeps its entries.
type Partition struct {
	// Dir is the root of the boot partition.
	Dir string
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
func (p Partition) path(e Entry) (string, error) {
	files, err := p.files()
	for _, file := range files {
		if found, ok := parseName(file.Name()); ok && found == e {
			return filepath.Join(p.entryDir(), file.Name()), nil
		}
	}
	return filepath.Join(p.entryDir(), e.FileName()), err
}

// Arguments returns the kernel arguments in an entry's file, which a person may have edited.
func (p Partition) Arguments(e Entry) (args []string, err error) {
	name, err := p.path(e)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(name)
	for line := range strings.Lines(string(text)) {
		if words := kargs.Split(strings.TrimSpace(line)); len(words) > 0 && words[0] == "options" {
			args = append(args, words[1:]...)
		}
	}
	return args, err
}

// Remove deletes an entry for good. It is safe to repeat.
func (p Partition) Remove(e Entry) error {
	name, err := p.path(e)
	if err != nil {
		return err
	}
	return durable.Remove(name)
}

// Bless ends the counting of an entry, as systemd-bless-boot does.
func (p Partition) Bless(e Entry) error {
	return p.rename(e, Entry{Version: e.Version, Deployment: e.Deployment})
}

// MarkBad takes an entry's remaining tries, so that the loader passes it over.
func (p Partition) MarkBad(e Entry) error {
	return p.rename(e, Entry{Version: e.Version, Deployment: e.Deployment, Counted: true, Done: e.Done})
}

func (p Partition) rename(from, to Entry) error {
	name, err := p.path(from)
	if from == to || err != nil {
		return err
	}
	return durable.Rename(name, filepath.Join(p.entryDir(), to.FileName()))
}

const (
	// unfinished is as long as ".conf": FAT renames in place only at equal length.
	unfinished = ".temp"
	// maxCommandLine is the kernel's 2,048 bytes, less the initrd= that the loader adds.
	maxCommandLine = 1950
	// reserveSize holds an entry even where FAT has its largest clusters.
	reserveSize = 64 << 10
	reserveFile = ownDir + "/reserve"
)

// CommandLine returns the kernel command line of a deployment: the host's own
// arguments, the image's, then ours.
func CommandLine(settings sysroot.Settings, d *sysroot.Deployment) (string, error) {
	var problems []error
	for _, arg := range settings.KernelArguments {
		problems = append(problems, kargs.Check(arg))
	}
	for _, arg := range d.KernelArguments {
		problems = append(problems, kargs.CheckImage(arg))
	}
	args := slices.Concat(settings.KernelArguments, d.KernelArguments, []string{"init=" + sysroot.InitArgument(d.Number)})
	// A boot that hangs uses up no try. panic= also turns the emergency shell of
	// initramfs-tools into a reboot, as rd.* does for dracut.
	given, _ := kargs.Lookup(args, "panic")
	if seconds, err := strconv.Atoi(given); err != nil || seconds == 0 {
		args = append(args, "panic=10")
	}
	// Dracut would wait for ever for a disk whose driver is missing.
	if _, given := kargs.Lookup(args, "rd.timeout"); !given {
		args = append(args, "rd.timeout=300")
	}
	line := kargs.Join(append(args, "rd.shell=0", "rd.emergency=reboot"))
	if len(line) > maxCommandLine {
		problems = append(problems, fmt.Errorf("the kernel command line has %d bytes, and the kernel would cut it after %d: remove kernel arguments", len(line), maxCommandLine))
	}
	return line, errors.Join(problems...)
}

// Write adds an entry for d, whose kernel is in place. Its last step is one
// rename, so a crash leaves the entry whole or absent.
func (p Partition) Write(e Entry, settings sysroot.Settings, d *sysroot.Deployment) error {
	text, err := p.text(e, settings, d)
	if err != nil {
		return err
	}
	if err := p.makeDir("loader/entries"); err != nil {
		return err
	}
	name := filepath.Join(p.entryDir(), e.FileName())
	temp := strings.TrimSuffix(name, ".conf") + unfinished
	err = writeSynced(temp, text)
	if errors.Is(err, syscall.ENOSPC) && durable.Remove(p.reserve()) == nil {
		err = writeSynced(temp, text)
	}
	if err != nil {
		_ = os.Remove(temp)
		return fmt.Errorf("write the boot entry: %w", err)
	}
	return durable.Rename(temp, name)
}

func (p Partition) text(e Entry, settings sysroot.Settings, d *sysroot.Deployment) (string, error) {
	options, err := CommandLine(settings, d)
	if err != nil {
		return "", err
	}
	image := strings.Join(strings.FieldsFunc(d.Image, unicode.IsControl), " ")
	var text strings.Builder
	fmt.Fprintf(&text, "title Deployment %d (%s)\nsort-key hostlayer\nversion %d\n", d.Number, image, e.Version)
	if d.Kernel != "" {
		fmt.Fprintf(&text, "linux /%s/%s/%s\n", ownDir, d.Kernel, kernelFile)
		hasInitramfs, err := host.Exists(filepath.Join(p.KernelDir(d.Kernel), initramfsFile))
		if err != nil {
			return "", err
		}
		if hasInitramfs {
			fmt.Fprintf(&text, "initrd /%s/%s/%s\n", ownDir, d.Kernel, initramfsFile)
		}
	}
	fmt.Fprintf(&text, "options %s\n", options)
	return withChecksum(text.String()), nil
}

func writeSynced(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// makeDir makes a directory of the partition, so that it outlasts a power cut.
func (p Partition) makeDir(name string) error {
	dir := filepath.Join(p.Dir, name)
	if exists(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return durable.SyncFS(dir)
}

// exists is for a file that is harmless to write again.
func exists(name string) bool {
	there, _ := host.Exists(name)
	return there
}

// reserve is room for the entry of a rollback on a partition that has filled up.
func (p Partition) reserve() string { return filepath.Join(p.Dir, reserveFile) }

// RemoveUnfinished deletes the entries that a cut-off Write left behind.
func (p Partition) RemoveUnfinished() error {
	files, err := p.files()
	for _, file := range files {
		stem, found := strings.CutSuffix(file.Name(), unfinished)
		if _, ours := parseName(stem + ".conf"); found && ours {
			err = errors.Join(err, os.Remove(filepath.Join(p.entryDir(), file.Name())))
		}
	}
	return err
}
