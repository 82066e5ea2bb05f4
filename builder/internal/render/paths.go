package render

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	maxName = 255
	// maxPath leaves room below PATH_MAX for the directories of a host's layer store.
	maxPath   = 3800
	maxTarget = 4095
	// Each level may cost an entry, and the work on a path grows with the square of its depth.
	maxDepth   = 128
	maxParents = 100_000
)

const (
	whyVolatile = "is emptied at each boot: make the path with a file in /etc/tmpfiles.d, or move it to /etc or /var"
	whyOurs     = "belongs to hostlayer: choose another path"
)

// forbidden lists the places that no layer can deliver, each with the reason and the fix.
var forbidden = []struct{ dir, why string }{
	{"/run", whyVolatile},
	{"/var/run", whyVolatile},
	{"/tmp", whyVolatile},
	{"/proc", "belongs to the kernel: use a file in /etc/sysctl.d"},
	{"/sys", "belongs to the kernel: write the value with a file in /etc/tmpfiles.d"},
	{"/dev", "belongs to the kernel: use a rule in /etc/udev/rules.d"},
	{"/boot", "belongs to the boot loader: use kernelArguments, or change the base"},
	{"/sysroot", "is where a host mounts its disk: choose another path"},
	{"/usr/etc", "is where ostree keeps its copy of /etc: write to /etc"},
	{layers.Dir, whyOurs},
	{layers.ApplierPath, whyOurs},
	{"/var/lib/hostlayer", whyOurs},
}

// checkPath refuses a path that a layer cannot hold. The error calls it by label.
func checkPath(name, label string) error {
	switch {
	case name == "/":
		return fmt.Errorf("%s is the root directory, which no layer can change: name a path below it", label)
	case !utf8.ValidString(name) || strings.Contains(name, "\x00"):
		return fmt.Errorf("the path %q holds a NUL or is not UTF-8: rename it", name)
	case len(name) > maxPath:
		return fmt.Errorf("the path %.60s... has %d bytes, and the limit is %d: shorten it", name, len(name), maxPath)
	case strings.Count(name, "/") > maxDepth:
		return fmt.Errorf("the path %.60s... is deeper than the limit of %d levels: shorten it", name, maxDepth)
	}
	for _, place := range forbidden {
		if tree.Within(name, place.dir) {
			return fmt.Errorf("%s cannot be in an image, since %s %s", label, place.dir, place.why)
		}
	}
	for part := range strings.SplitSeq(name, "/") {
		if strings.HasPrefix(part, tarball.WhiteoutPrefix) {
			return fmt.Errorf("%s has a name that starts with %q, which in a layer removes a file: rename it", label, tarball.WhiteoutPrefix)
		}
		if len(part) > maxName {
			return fmt.Errorf("%s has a name of %d bytes, and the limit is %d: shorten it", label, len(part), maxName)
		}
	}
	return nil
}

func checkTarget(link, target string) error {
	switch {
	case target == "":
		return fmt.Errorf("the link %s has no target: give it one", link)
	case !utf8.ValidString(target) || strings.Contains(target, "\x00"):
		return fmt.Errorf("the target of %s holds a NUL or is not UTF-8: rename it", link)
	case len(target) > maxTarget:
		return fmt.Errorf("the target of %s has %d bytes, and the limit is %d: shorten it", link, len(target), maxTarget)
	}
	return nil
}

// essential reports whether a host would not boot with the path emptied or replaced.
func essential(name string) bool {
	return slices.Contains(layers.StateRoots(), name) || slices.Contains([]string{
		"/bin", "/sbin", "/lib", "/lib64", "/ostree", "/etc", "/etc/systemd", "/etc/systemd/system",
		"/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/lib/systemd", "/usr/lib/systemd/system",
	}, name)
}

// mountOf names the mount that has the path on a host. No hard link crosses mounts.
func mountOf(name string) string {
	for _, root := range append(layers.StateRoots(), "/etc") {
		if tree.Within(name, root) {
			return root
		}
	}
	return "/"
}
