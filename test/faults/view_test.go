//go:build faults

package faults_test

import (
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

type view = rig.Snapshot

const xattr = rig.NoteXattr

// boot activates the next deployment, and returns all that it shows.
func (m *machine) boot() view {
	m.t.Helper()
	m.Boot()
	return m.Root.Snapshot("/sysroot")
}

// incidental matches the history, which has times, the library's own notes and empty folders, the overlay's
// scratch space, and the /etc that is kept from a boot that was cut off.
var incidental = regexp.MustCompile(`^/hostlayer/(history\.json.*|storage/(overlay/l/|overlay/\w+/link$|.*(\.lock|\.json|/tmp|/tempdirs)$)|deployments/\d+/(work/|etc\.abandoned))`)

// stored collects garbage, and returns all that the disks hold then.
func (m *machine) stored() view {
	m.t.Helper()
	m.Shutdown()
	m.Run("gc").Want(m.t, 0)
	return m.Disk().Snapshot("/run").Without(incidental)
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
