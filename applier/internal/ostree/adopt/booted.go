package adopt

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// CommandLine returns the running kernel's arguments, or none where they cannot be read.
func CommandLine(top string) []string {
	args, _ := host.CommandLine(top)
	return args
}

// Checkouts returns the directory of each deployment that has an /etc, as the host sees it.
func Checkouts(top string) []string {
	dirs, _ := fs.Glob(os.DirFS(top), "sysroot/ostree/deploy/*/deploy/*/etc")
	for i, etc := range dirs {
		dirs[i] = "/" + path.Dir(etc)
	}
	return dirs
}

// holderOfEtc returns the checkout whose /etc is in use, or "" for a transient /etc.
func holderOfEtc(top string) string {
	etc, _ := os.Stat(filepath.Join(top, "etc"))
	for _, dir := range Checkouts(top) {
		if info, err := os.Stat(filepath.Join(top, dir, "etc")); err == nil && os.SameFile(etc, info) {
			return dir
		}
	}
	return ""
}

// checkoutOf returns the checkout that these kernel arguments start.
func checkoutOf(top string, arguments []string) string {
	link, _ := kargs.Lookup(arguments, "ostree")
	dir, _ := tree.Resolve(safefs.Dir(top), "/sysroot"+link)
	return dir
}

// bootedID returns the booted checkout's path and time of birth, since a path
// comes into use again. The argument ostree= serves only for a transient /etc,
// since it changes with the boot order and outlasts a soft reboot.
func bootedID(top string) string {
	var st unix.Statx_t
	if dir := holderOfEtc(top); dir != "" && unix.Statx(unix.AT_FDCWD, filepath.Join(top, dir, "etc"), 0, unix.STATX_BTIME, &st) == nil {
		return fmt.Sprintf("%s %d.%09d", dir, st.Btime.Sec, st.Btime.Nsec)
	}
	return checkoutOf(top, CommandLine(top))
}

// BootsAgain reports whether a reboot would return to this /etc, and repeat nothing else.
func (s *System) BootsAgain() bool {
	// A second boot before Ignition has finished would run Ignition again.
	if _, provisioning := kargs.Lookup(CommandLine(s.top), "ignition.firstboot"); provisioning {
		return false
	}
	// Someone may have picked this deployment in the loader's menu, because the default is broken.
	booted := holderOfEtc(s.top)
	first, known := defaultCheckout(s.top)
	return booted != "" && (!known || first == booted)
}

// defaultCheckout goes by ostree's boot entries, of which the one with the highest version starts.
func defaultCheckout(top string) (dir string, known bool) {
	entries, _ := fs.Glob(os.DirFS(top), "boot/loader/entries/ostree-*.conf")
	highest := 0
	for _, name := range entries {
		text, err := os.ReadFile(filepath.Join(top, name))
		if err != nil {
			return "", true // It may be any checkout's, and the default.
		}
		fields := map[string]string{}
		for line := range strings.Lines(string(text)) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			fields[key] = value
		}
		if version, _ := strconv.Atoi(fields["version"]); version > highest {
			highest, dir = version, checkoutOf(top, kargs.Split(fields["options"]))
		}
	}
	return dir, highest > 0
}
