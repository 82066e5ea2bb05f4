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

// Find returns the newest kernel, in bootc's layout or in Debian's and Fedora's
// /boot. Where there is none, Version and Image are empty.
func Find(fsys tree.FS) (Kernel, error) {
	found, err := find(fsys, "/usr/lib/modules")
	if err == nil && found.Image == "" {
		// Without a merged /usr, this is another directory.
		return find(fsys, "/lib/modules")
	}
	return found, err
}

func find(fsys tree.FS, modulesDir string) (Kernel, error) {
	versions, errModules := list(fsys, modulesDir)
	boot, errBoot := list(fsys, "/boot")
	if err := cmp.Or(errModules, errBoot); err != nil {
		return Kernel{}, err
	}
	for _, name := range boot {
		if version, ok := strings.CutPrefix(name, "vmlinuz-"); ok {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b string) int { return compareVersions(b, a) })
	for _, version := range versions {
		modules := modulesDir + "/" + version
		image, err := firstFile(fsys, modules+"/vmlinuz", "/boot/vmlinuz-"+version)
		if err != nil {
			return Kernel{}, err
		}
		if image != "" {
			initramfs, err := firstFile(fsys, modules+"/initramfs.img", modules+"/initramfs",
				"/boot/initrd.img-"+version, "/boot/initramfs-"+version+".img")
			return Kernel{version, image, initramfs}, err
		}
	}
	return Kernel{}, nil
}

// In is Find for a tree in memory.
func In(image tree.Memory) (Kernel, bool) {
	found, _ := Find(image)
	return found, found.Image != ""
}

func list(fsys tree.FS, dir string) ([]string, error) {
	resolved, node, err := tree.Stat(fsys, dir)
	if !node.Exists() {
		return nil, err
	}
	names, err := fsys.List(resolved)
	return slices.Clone(names), err
}

func firstFile(fsys tree.FS, names ...string) (string, error) {
	for _, name := range names {
		if resolved, node, err := tree.Stat(fsys, name); err != nil || node.Type == layers.TypeFile {
			return resolved, err
		}
	}
	return "", nil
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
