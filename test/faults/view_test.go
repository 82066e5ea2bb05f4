//go:build faults

package faults_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// view describes each path of a tree: type, mode, owner, bytes or target, and our xattr.
type view map[string]string

const xattr = "user.note"

var held = regexp.MustCompile(`,\s*"held": true`)

func look(t *testing.T, tree rig.Tree, skip ...string) view {
	t.Helper()
	found := view{}
	testkit.Must(t, filepath.Walk(tree.Dir, func(file string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(file, tree.Dir)
		if err != nil {
			return err
		}
		if slices.Contains(skip, name) {
			return fs.SkipDir
		}
		stat, _ := info.Sys().(*syscall.Stat_t)
		contents, _ := os.Readlink(file)
		if info.Mode().IsRegular() {
			contents = fmt.Sprintf("%d bytes %.6x", info.Size(), sha256.Sum256([]byte(tree.Read(name))))
		}
		if path.Base(name) == "ids.json" {
			// Whether an ID is marked as held depends on the boots that came between.
			contents = strings.Join(strings.Fields(held.ReplaceAllString(tree.Read(name), "")), "")
		}
		if path.Base(name) == "machine-id" {
			contents = fmt.Sprint(info.Size(), " bytes")
		}
		value := make([]byte, 64)
		size, _ := unix.Lgetxattr(file, xattr, value)
		found[name] = fmt.Sprintf("%s %d:%d %s %s", info.Mode(), stat.Uid, stat.Gid, contents, value[:max(size, 0)])
		return nil
	}))
	return found
}

// without leaves out the paths that match a pattern.
func (v view) without(pattern *regexp.Regexp) view {
	rest := maps.Clone(v)
	maps.DeleteFunc(rest, func(name, _ string) bool { return pattern.MatchString(name) })
	return rest
}

func (v view) want(t *testing.T, what string, want view) {
	t.Helper()
	var lines []string
	for name := range maps.Keys(v) {
		if v[name] != want[name] {
			lines = append(lines, fmt.Sprintf("%s is %q, want %q", name, v[name], want[name]))
		}
	}
	for name := range maps.Keys(want) {
		if v[name] == "" {
			lines = append(lines, name+" is missing")
		}
	}
	if slices.Sort(lines); len(lines) > 0 {
		t.Fatalf("%s differs at %d paths:\n%s", what, len(lines), strings.Join(lines[:min(len(lines), 12)], "\n"))
	}
}

// boot activates the next deployment, and returns all that it shows.
func (m *machine) boot() view {
	m.t.Helper()
	m.Boot()
	return look(m.t, m.Root, "/sysroot")
}

// incidental matches the history, which has times, the library's own notes and empty folders, the overlay's
// scratch space, and the /etc that is kept from a boot that was cut off.
var incidental = regexp.MustCompile(`^/hostlayer/(history\.json|storage/(overlay/l/|overlay/\w+/link$|.*(\.lock|\.json|/tmp|/tempdirs)$)|deployments/\d+/(work/|etc\.abandoned))`)

// stored collects garbage, and returns all that the disks hold then.
func (m *machine) stored() view {
	m.t.Helper()
	m.Shutdown()
	m.Run("gc").Want(m.t, 0)
	return look(m.t, m.Disk(), "/run").without(incidental)
}

var entryLine = regexp.MustCompile(`(?m)^linux (\S+)\ninitrd (\S+)\noptions .*init=(\S+)/init `)

// checkEntries stands in for the boot loader, which may pick any entry. Each
// must lead to an init, and to the kernel and initramfs of its own layers.
func (m *machine) checkEntries() (count int) {
	m.t.Helper()
	disk := m.Disk()
	for _, name := range disk.Names("boot/loader/entries") {
		if !strings.HasSuffix(name, ".conf") {
			continue
		}
		count++
		entry := entryLine.FindStringSubmatch(disk.Read("boot/loader/entries/" + name))
		if entry == nil {
			m.t.Fatalf("the entry %s is not whole", name)
		}
		if !strings.HasPrefix(disk.Read(entry[3]+"/init"), "\x7fELF") {
			m.t.Fatalf("the entry %s has no init", name)
		}
		for i, file := range []string{"vmlinuz", "initramfs.img"} {
			// The second layer of either base has them.
			if disk.Read("boot"+entry[i+1]) != disk.Read(entry[3]+"/l/1/usr/lib/modules/6.1.0/"+file) {
				m.t.Fatalf("the entry %s does not have its %s", name, file)
			}
		}
	}
	if count > 0 {
		for _, loader := range []string{"boot/EFI/BOOT", "boot/EFI/systemd"} {
			if names := disk.Names(loader); len(names) != 1 || disk.Read(loader+"/"+names[0]) != loaderText {
				m.t.Fatalf("the boot loader in %s is not whole", loader)
			}
		}
	}
	return count
}
