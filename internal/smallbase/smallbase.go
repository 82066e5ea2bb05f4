// Package smallbase makes the small base image of the demo and the tests. It has
// the shape of a bootable system, with placeholders for systemd and the kernel:
// it mounts, and does not boot.
package smallbase

import (
	"bytes"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Service is the text of a unit that multi-user.target wants.
const Service = "[Service]\nExecStart=/bin/true\n\n[Install]\nWantedBy=multi-user.target\n"

// Files returns the base's tree, in which root owns everything.
func Files() []tarball.File {
	files := []tarball.File{
		tarball.Dir("/root", 0o700),
		tarball.Dir("/tmp", 0o1777),
		tarball.Symlink("/bin", "usr/bin"),
		tarball.Symlink("/lib", "usr/lib"),
		tarball.Symlink("/etc/os-release", "../usr/lib/os-release"),
		text("/usr/lib/os-release", "ID=example\nPRETTY_NAME=\"Example Linux\"\n"),
		text("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
		text("/etc/group", "root:x:0:\nwheel:x:10:\n"),
		tarball.Regular("/etc/shadow", 0o600, []byte("root:*:1::::::\n")),
		text("/etc/machine-id", ""),
		text("/etc/motd", "Example Linux\n"),
		text("/usr/lib/systemd/system/multi-user.target", "[Unit]\nDescription=Multi-User System\n"),
		text("/usr/lib/systemd/system/chronyd.service", Service),
		tarball.Regular("/usr/lib/systemd/systemd", 0o755, []byte("#!/bin/sh\n")),
		tarball.Regular("/usr/lib/modules/6.1.0/vmlinuz", 0o644, bytes.Repeat([]byte("kernel"), 1000)),
		tarball.Regular("/usr/lib/modules/6.1.0/initramfs.img", 0o644, bytes.Repeat([]byte("initramfs"), 1000)),
	}
	for _, dir := range []string{
		"/boot", "/dev", "/etc/systemd/system", "/home", "/mnt", "/opt", "/proc", "/run", "/srv", "/sys",
		"/sysroot", "/usr/bin", "/usr/local/bin", "/var/lib",
	} {
		files = append(files, tarball.Dir(dir, 0o755))
	}
	return files
}

func text(path, contents string) tarball.File { return tarball.Regular(path, 0o644, []byte(contents)) }
