package etcmerge

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const machineID = "/etc/machine-id"

// identityPath holds the machine ID that a host starts with. It is outside any
// deployment, since the first one may be replaced before it ever boots.
func identityPath(root *sysroot.Root) string { return root.Path("machine-id") }

// HasIdentity reports whether NewIdentity was called for this host.
func HasIdentity(root *sysroot.Root) (bool, error) {
	_, err := os.Lstat(identityPath(root))
	return err == nil, tree.IgnoreMissing(err)
}

// NewIdentity chooses the machine ID of the first activation. For a generic
// disk the file is empty. Systemd then fills it in, and does not take the boot
// for a first one, on which it would prompt and apply presets to every unit.
func NewIdentity(root *sysroot.Root, generic bool) error {
	var text []byte
	if !generic {
		var id [16]byte
		_, _ = rand.Read(id[:])
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // a version 4 UUID
		text = fmt.Appendf(nil, "%x\n", id)
	}
	return durable.WriteFile(identityPath(root), text, 0o444)
}

// keepIdentity sees to it that no machine ID or SSH host key of a base image,
// which every host of a fleet would share, ever shows.
func (m *merge) keepIdentity() error {
	names, err := m.next.List("/etc/ssh")
	if err != nil {
		return err
	}
	for _, name := range names {
		key := "/etc/ssh/" + name
		if isHostKey(name) && !m.next.managed[key] && !m.placed[key] {
			if err := m.hide(key); err != nil {
				return err
			}
		}
	}
	if m.next.managed[machineID] {
		return nil
	}
	id, err := tree.Read(m.host, machineID)
	if errors.Is(err, fs.ErrNotExist) {
		id, err = os.ReadFile(identityPath(m.root))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.write(machineID, id); err != nil {
		return err
	}
	return os.Chmod(m.place(machineID), 0o444)
}

func isHostKey(name string) bool {
	private, _ := path.Match("ssh_host_*key", name)
	public, _ := path.Match("ssh_host_*key.pub", name)
	return private || public
}
