// Package damage_test deletes, empties, cuts short or flips a byte in each kind of
// file that the applier keeps, under a mounted host. `status` must answer,
// `verify --deep` must name the file, and `repair` must leave the host as it was.
//
// The host has a booted, a staged, a rollback and a pinned deployment, a failed image and a
// download. A damaged cache, ledger or download record must be found, and is then dropped;
// these are not deleted, and those with no checksum get no flipped byte. A file of no known
// kind fails the suite. A sector that returns an I/O error is not simulated.
package damage_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

var (
	seed  = flag.Uint64("seed", 1, "chooses the files and the bytes")
	cases = flag.Int("cases", 0, "how many cases of damage to run; 0 stands for one of each kind of file")
	hosts = flag.Int("hosts", 1, "how many hosts share the cases")
)

func TestMain(m *testing.M) {
	// The suite starts the applier thousands of times, and a further thread or a
	// collection in so short a life only costs.
	_, _ = os.Setenv("GOMAXPROCS", "1"), os.Setenv("GOGC", "off")
	m.Run()
}

// class is what a repair can do for a kind of file.
type class int

const (
	// remade files are found and come back.
	remade class = iota
	// remadeAtBoot files are found, and come back with the next boot.
	remadeAtBoot
	// dropped files are caches and ledgers. Damage is found, and the host does without them.
	// That they are missing is no damage.
	dropped
	// spare files hold nothing that a host needs, so there is nothing to find. They do not count as cases.
	spare
	// local files are the host's own.
	local
)

type kind struct {
	name    string
	class   class
	pattern string
}

const (
	deployment = `/hostlayer/deployments/\d+/`
	layer      = `/hostlayer/storage/overlay/\w{64}/`
	inLayer    = layer + `diff/`
)

// kinds must cover every file of a host. The first match counts.
var kinds = []kind{
	{"ledger", dropped, `/hostlayer/var/var/lib/hostlayer/state-files\.json`},
	{"ledger with no checksum", dropped, `/hostlayer/var/var/lib/hostlayer/(ids|base-paths)\.json`},
	{"local", local, `/run/.*|/hostlayer/var/.*|` + deployment + `(etc|work)/.*`},
	{"settings", remade, `/hostlayer/host\.json`},
	{"booted link", remade, `/hostlayer/booted`},
	{"failures", remade, `/hostlayer/failures\.json`},
	{"deployment record", remade, deployment + `deployment\.json`},
	{"history", remade, `/hostlayer/(history|last-upgrade|baseline)\.json`},
	{"kernel arguments", remade, deployment + `kargs\.json`},
	{"pin", remade, deployment + `pinned(\.copy)?`},
	{"list of own files", remade, deployment + `own-files\.json`},
	{"copy of a record", remade, `/hostlayer/(deployments/\d+/)?[\w-]+\.json\.copy`},
	{"mark of health", remade, deployment + `healthy`},
	{"init", remade, deployment + `init`},
	{"link to a layer", remade, deployment + `l/\d+`},
	{"re-owned file", remade, deployment + `owners/.*`},
	{"derived file", remadeAtBoot, `/hostlayer/deployments/3/derived/etc/.*`},
	{"kernel in a layer", remade, inLayer + `usr/lib/modules/.*`},
	{"loader in a layer", remade, inLayer + `usr/lib/systemd/boot/.*`},
	{"record in a layer", remade, inLayer + `usr/lib/hostlayer/.*\.json`},
	{"program in a layer", remade, inLayer + `usr/(bin/.*|lib/hostlayer/hostlayer-init|lib/systemd/systemd)`},
	{"/etc in a layer", remade, inLayer + `etc/.*`},
	{"other file in a layer", remade, inLayer + `.*`},
	{"tar headers", remade, `/hostlayer/storage/overlay-layers/\w+\.tar-split\.gz`},
	{"marker of a layer", remade, `/hostlayer/storage/verified/\w+`},
	{"implied directories", remade, layer + `implied\.json`},
	{"boot entry", remade, `/boot/loader/entries/.*\.conf`},
	{"kernel", remade, `/boot/hostlayer/kernel-\w+/vmlinuz`},
	{"initramfs", remade, `/boot/hostlayer/kernel-\w+/initrd`},
	{"loader", remade, `/boot/EFI/.*`},
	{"format of the entries", remade, `/boot/loader/entries\.srel`},
	{"index of owners", dropped, layer + `owned\.json`},
	{"index of layers", dropped, `/hostlayer/storage/overlay-layers/layers\.json`},
	{"download", dropped, `/hostlayer/download\.json`},
	{"reserve", spare, `/hostlayer/reserve/\d+|/boot/hostlayer/reserve|` + deployment + `spare`},
	{"note", spare, `/hostlayer/(booted\.copy|stamp|machine-id)|/etc/os-release|` + deployment + `(entry|booted)`},
	{"library's own file", spare, `/hostlayer/storage/(.*\.lock|overlay/(l/\w+|\.has-mount-program|backingFsBlockDev)|overlay-\w+/.*\.json)|` + layer + `link`},
	// The next activation of another deployment is too far off for a case.
	{"derived file of another deployment", local, deployment + `derived/.*`},
}

var harms = []string{"delete", "empty", "cut", "flip"}

// sortFiles returns the files of each kind.
func (h *host) sortFiles() [][]string {
	files, patterns := make([][]string, len(kinds)), make([]*regexp.Regexp, len(kinds))
	for i, k := range kinds {
		patterns[i] = regexp.MustCompile("^(" + k.pattern + ")$")
	}
	for _, name := range h.disk.Files() {
		i := slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
		if i < 0 {
			h.t.Fatalf("%s is of no known kind: have `repair` look after it, and add it to the table", name)
		}
		files[i] = append(files[i], name)
	}
	return files
}

// harm damages a file in place, and returns what undoes that. It returns nil where the harm would change nothing.
func harm(t *testing.T, random *rand.Rand, file, how string) (undo func()) {
	t.Helper()
	info, err := os.Lstat(file)
	testkit.Must(t, err)
	target, errLink := os.Readlink(file)
	data := []byte(target)
	if info.Mode().IsRegular() {
		data, err = os.ReadFile(file)
		testkit.Must(t, err)
	}
	put := func(data []byte) {
		if errLink != nil || len(data) == 0 {
			if errLink == nil {
				testkit.Must(t, os.Remove(file))
			}
			testkit.Must(t, os.WriteFile(file, data, info.Mode().Perm()))
			return
		}
		_ = os.Remove(file)
		testkit.Must(t, os.Symlink(string(data), file))
	}
	switch {
	case how == "delete" && (info.Mode().IsRegular() || errLink == nil || strings.Contains(file, "/diff/")):
		testkit.Must(t, os.Remove(file))
	case len(data) == 0:
		return nil
	case how == "empty":
		put(nil)
	case how == "cut":
		// A line's end alone is no part of what a file says.
		put(data[:random.IntN(max(1, len(data)-1))])
	default:
		// The header of a gzip stream has a time and a flag that nothing checks.
		skip := map[bool]int{true: 10}[strings.HasSuffix(file, ".gz")]
		flipped := slices.Clone(data)
		flipped[skip+random.IntN(len(data)-skip)] ^= 0xff
		put(flipped)
	}
	return func() { put(data) }
}

// try runs one case, and reports whether there was one.
func (h *host) try(t *testing.T, random *rand.Rand, k kind, name, how string) bool {
	// Without a checksum, any bytes pass inside a string.
	if k.class == dropped && (how == "delete" || how == "flip" && (k.name == "index of layers" || k.name == "ledger with no checksum")) {
		return false
	}
	file := h.Disk().Path(name)
	undo := harm(t, random, file, how)
	if undo == nil {
		return false
	}
	defer func() {
		if t.Failed() {
			t.Logf("the case was: %s %s", how, name)
		}
	}()
	if status := h.Status(); status.Booted.ID() != h.status.Booted.ID() || status.Rollback.ID() != h.status.Rollback.ID() && k.name != "boot entry" {
		t.Fatalf("the status is %+v", status)
	}
	check := h.Run("verify", "--deep", "--json")
	if k.class == spare {
		check.Want(t, map[bool]int{true: 3}[strings.Contains(check.Stdout, file)])
	} else {
		check.Want(t, 3, `"path": "`+file+`"`)
	}
	if repair := h.Run("repair", "--min-free", "0").Want(t, 0); k.class != spare {
		repair.Want(t, 0, "Repaired "+file)
	}
	switch k.class {
	case remadeAtBoot:
		h.bootAgain()
	case dropped, spare:
		testkit.Must(t, os.RemoveAll(h.Disk().Path("/hostlayer/aside")))
		undo()
	case remade, local:
	}
	h.wantUndamaged()
	return true
}

func TestDamageIsFoundAndRepaired(t *testing.T) {
	testkit.NeedOwners(t)
	images := buildImages(t)
	var counted, uncounted atomic.Int64
	t.Cleanup(func() {
		fmt.Printf("seed %d: %d cases of damage, and %d on files that hold nothing\n", *seed, counted.Load(), uncounted.Load())
	})
	for n := range *hosts {
		t.Run(fmt.Sprint("host ", n), func(t *testing.T) {
			t.Parallel()
			h, random := newHost(t, images), rand.New(rand.NewPCG(*seed, uint64(n)))
			files := h.sortFiles()
			quota := (*cases + *hosts - 1 - n) / *hosts
			// Each round has one case of each kind, and four rounds have each harm to each.
			for round := 0; round == 0 || quota > 0; round++ {
				for i, k := range kinds {
					if len(files[i]) == 0 && k.class <= remadeAtBoot {
						t.Fatalf("the host has no %s", k.name)
					}
					if len(files[i]) == 0 || k.class == local || round > 0 && quota <= 0 {
						continue
					}
					name := files[i][random.IntN(len(files[i]))]
					for next := range harms {
						if !h.try(t, random, k, name, harms[(int(*seed)+n+round+i+next)%len(harms)]) {
							continue
						}
						if k.class == spare {
							uncounted.Add(1)
						} else {
							counted.Add(1)
							quota--
						}
						break
					}
				}
			}
			h.wantEachToBoot()
		})
	}
}
