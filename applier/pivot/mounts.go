package pivot

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/derived"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const runtimeUnits = "/run/systemd/system"

// keepMounted is a drop-in. The journal holds /var to the end, and the last
// stage of a shutdown needs a mount of the physical root to make that read-only.
const keepMounted = `# Written by hostlayer-init.
[Unit]
DefaultDependencies=no
`

// sysrootMount is a whole unit. The initramfs's units name it, so systemd may look
// for it before it has seen the mount, and then never reads a drop-in.
const sysrootMount = keepMounted + `
[Mount]
What=hostlayer
Where=/sysroot
`

// bootMount is only wanted, since a host without /boot still runs and can be repaired.
const bootMount = `# Written by hostlayer-init.
[Unit]
Description=Boot partition

[Mount]
What=%s
Where=/boot
Options=nosuid,nodev,noexec,umask=0077
`

// handOverMounts settles with systemd who mounts what in the root at target, whose files are in view.
func (h *boot) handOverMounts(view tree.FS, target string) error {
	if err := writeUnit("sysroot.mount", sysrootMount); err != nil {
		return err
	}
	state, errState := layerfs.StateDirs(view)
	tmp, errTmp := tree.Lookup(view, "/tmp")
	theirs, err := systemdMounts(view, append(state, "/opt", "/tmp", "/boot"))
	if err = cmp.Or(errState, errTmp, err); err != nil {
		// Only a deployment on trial has a fallback, and a host that runs can be repaired.
		if isOnTrial(h.root, h.number) {
			return err
		}
		h.log.Warnf("the host's own mounts may be missed: %v", err)
	}
	kept := []string{"/etc"}
	for _, dir := range state {
		if !theirs[dir] {
			kept = append(kept, dir)
			continue
		}
		// Systemd would take our mount for the one that it was asked to make.
		if err := unix.Unmount(target+dir, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("leave %s to the host's own mount: %w", dir, err)
		}
	}
	// A live switch may mount there, and that must outlast a soft reboot.
	if !theirs["/opt"] {
		kept = append(kept, "/opt")
	}
	for _, dir := range kept {
		if err := writeUnit(mountUnit(dir)+".d/hostlayer.conf", keepMounted); err != nil {
			return err
		}
	}
	if tmp.Type != layers.TypeSymlink && !theirs["/tmp"] {
		if err := unix.Mount("tmpfs", target+"/tmp", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"); err != nil {
			return fmt.Errorf("mount /tmp: %w", err)
		}
	}
	if h.settings.NoBootloader || theirs["/boot"] {
		return nil
	}
	device, err := h.bootDevice()
	if err != nil {
		h.log.Warnf("/boot is not mounted, so this host cannot be updated: %v", err)
		return nil
	}
	if err := writeUnit("boot.mount", fmt.Sprintf(bootMount, device)); err != nil {
		return err
	}
	return writeUnit("local-fs.target.d/hostlayer.conf", "# Written by hostlayer-init.\n[Unit]\nWants=boot.mount\n")
}

// keepHwdb spares the host a second copy of a hardware database that the activation has just made.
func (h *boot) keepHwdb(d *sysroot.Deployment) {
	made := path.Join(layerfs.Derived(sysroot.Offline("/sysroot"), d), strings.TrimPrefix(derived.Hwdb, "/etc"))
	if err := writeUnit("systemd-hwdb-update.service.d/hostlayer.conf", "# Written by hostlayer-init.\n[Unit]\nConditionPathExists=!"+made+"\n"); err != nil {
		h.log.Warnf("%v", err)
	}
}

// mountUnit names the unit of a top-level directory.
func mountUnit(dir string) string { return path.Base(dir) + ".mount" }

// systemdMounts tells which of the top-level directories fstab or an enabled unit
// mounts at boot. It goes on past what it cannot read.
func systemdMounts(view tree.FS, dirs []string) (map[string]bool, error) {
	mounted := map[string]bool{}
	fstab, err := tree.Read(view, "/etc/fstab")
	failures := []error{tree.IgnoreMissing(err)}
	for line := range strings.Lines(string(fstab)) {
		fields := append(strings.Fields(line), "", "", "", "")
		options := strings.Split(fields[3], ",")
		if !strings.HasPrefix(fields[0], "#") && (!slices.Contains(options, "noauto") || slices.Contains(options, "x-systemd.automount")) {
			mounted[path.Clean(fields[1])] = true
		}
	}
	var enabled []string
	for _, units := range []string{"/etc/systemd/system", "/usr/lib/systemd/system"} {
		names, err := view.List(units)
		failures = append(failures, err)
		for _, name := range names {
			if kind := path.Ext(name); kind == ".wants" || kind == ".requires" {
				links, err := view.List(units + "/" + name)
				enabled, failures = append(enabled, links...), append(failures, err)
			}
		}
	}
	for _, dir := range dirs {
		mask, err := tree.Lookup(view, "/etc/systemd/system/"+mountUnit(dir))
		failures = append(failures, err)
		mounted[dir] = mask.Target != "/dev/null" &&
			(mounted[dir] || slices.Contains(enabled, mountUnit(dir)) || slices.Contains(enabled, path.Base(dir)+".automount"))
	}
	return mounted, errors.Join(failures...)
}

func writeUnit(name, text string) error {
	name = path.Join(runtimeUnits, name)
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(name, []byte(text), 0o644)
}
