// Package kernel finds an image's kernel and initramfs.
package kernel

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Kernel holds resolved paths inside the image. Initramfs is empty where there is none.
type Kernel struct {
	Version   string
	Image     string
	Initramfs string
}

// Find returns the newest kernel, in bootc's layout or in Debian's and Fedora's /boot.
func Find(fsys tree.FS) (Kernel, bool) {
	versions := list(fsys, "/usr/lib/modules")
	for _, name := range list(fsys, "/boot") {
		if version, ok := strings.CutPrefix(name, "vmlinuz-"); ok {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b string) int { return compareVersions(b, a) })
	for _, version := range versions {
		modules := "/usr/lib/modules/" + version
		if image := firstFile(fsys, modules+"/vmlinuz", "/boot/vmlinuz-"+version); image != "" {
			initramfs := firstFile(fsys, modules+"/initramfs.img", modules+"/initramfs",
				"/boot/initrd.img-"+version, "/boot/initramfs-"+version+".img")
			return Kernel{version, image, initramfs}, true
		}
	}
	return Kernel{}, false
}

func list(fsys tree.FS, dir string) []string {
	resolved, _, ok := tree.Stat(fsys, dir)
	if !ok {
		return nil
	}
	return slices.Clone(fsys.List(resolved))
}

func firstFile(fsys tree.FS, names ...string) string {
	for _, name := range names {
		if resolved, node, ok := tree.Stat(fsys, name); ok && node.Type == layers.TypeFile {
			return resolved
		}
	}
	return ""
}

// compareVersions compares runs of digits as numbers, so 6.10 follows 6.9.
func compareVersions(a, b string) int {
	numbers := func(version string) []string {
		return strings.FieldsFunc(version, func(r rune) bool { return r < '0' || r > '9' })
	}
	return cmp.Or(slices.CompareFunc(numbers(a), numbers(b), func(x, y string) int {
		return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(x, y))
	}), strings.Compare(a, b))
}
