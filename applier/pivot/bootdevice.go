package pivot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/install/gpt"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

const (
	efiVariables = "/sys/firmware/efi/efivars"
	// loaderPartition is the variable in which systemd-boot names the partition that it ran from.
	loaderPartition = efiVariables + "/LoaderDevicePartUUID-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	byPartUUID      = "/dev/disk/by-partuuid/"
	privateMounts   = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// bootDevice returns udev's name for the boot partition. Systemd would look for
// it on the root's disk, and an overlay has none.
func (h *boot) bootDevice() (string, error) {
	if given, found := kargs.Lookup(h.settings.KernelArguments, sysroot.BootArgument); found {
		return sysroot.BootDevice(given)
	}
	if !exists(loaderPartition) && h.loadFilesystem("efivarfs") == nil {
		_ = unix.Mount("efivarfs", efiVariables, "efivarfs", privateMounts, "")
	}
	// Four bytes of attributes precede the text, which is ASCII in UTF-16.
	if variable, _ := os.ReadFile(loaderPartition); len(variable) > 4 {
		return sysroot.BootDevice("PARTUUID=" + strings.ReplaceAll(string(variable[4:]), "\x00", ""))
	}
	return "", errors.New("the loader does not name the boot partition: list it in /etc/fstab, at /boot")
}

// mountBoot mounts the boot partition at dir, before systemd has started.
func (h *boot) mountBoot(dir string) error {
	device, err := h.bootDevice()
	if err == nil && strings.HasPrefix(device, byPartUUID) && !exists(device) {
		device, err = gpt.Find(path.Base(device))
	}
	if err != nil {
		return err
	}
	// Kernels differ in their default character sets, and only the mount tells which are missing.
	_ = h.loadFilesystem("vfat", "nls_cp437", "nls_ascii", "nls_iso8859-1", "nls_utf8")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(device, dir, "vfat", privateMounts, ""); err != nil {
		return fmt.Errorf("mount %s: %w", device, err)
	}
	return nil
}
