package packages

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const modulesDir = "/usr/lib/modules"

// flavours match the versions of a kernel type, as distributions write them.
var flavours = map[string]*regexp.Regexp{
	realtime:   regexp.MustCompile(`[-+.](rt\d*|realtime)\b`),
	largePages: regexp.MustCompile(`[-+.]64k\b`),
}

// switchKernel leaves only the kernel that the packages brought. A host boots the
// newest that it finds, and bootc refuses an image with two.
func (c *changes) switchKernel(kernelType string) error {
	before, after := kernels(c.base), kernels(c)
	wanted := slices.DeleteFunc(slices.Clone(after), func(version string) bool { return slices.Contains(before, version) })
	if len(wanted) == 0 {
		// The base may have had it.
		wanted = slices.DeleteFunc(after, func(version string) bool { return !flavours[kernelType].MatchString(version) })
	}
	if len(wanted) == 0 {
		return fmt.Errorf("the packages for %s brought no kernel: list the kernel's packages in %w", kernelType, ErrListPackages)
	}
	for _, version := range before {
		if slices.Contains(wanted, version) {
			continue
		}
		for _, name := range []string{
			modulesDir + "/" + version, "/boot/vmlinuz-" + version, "/boot/initrd.img-" + version, "/boot/initramfs-" + version + ".img",
		} {
			if resolved, err := tree.ResolveParent(c, name); err == nil {
				c.remove(resolved)
			}
		}
	}
	old, _ := kernel.In(c.base)
	if found, _ := kernel.In(c); found.Initramfs == "" && old.Initramfs != "" {
		return fmt.Errorf("the kernel %s has no initramfs, so a host would not boot: put dracut in the base, or list the kernel's packages in %w with it", found.Version, ErrListPackages)
	}
	return nil
}

// kernels returns the versions that have a kernel image.
func kernels(image tree.Memory) (versions []string) {
	modules, _ := tree.Resolve(image, modulesDir)
	for _, version := range image.Names(modules) {
		if exists(image, modules+"/"+version+"/vmlinuz") {
			versions = append(versions, version)
		}
	}
	for _, name := range image.Names("/boot") {
		if version, ok := strings.CutPrefix(name, "vmlinuz-"); ok && !strings.Contains(version, "rescue") {
			versions = append(versions, version)
		}
	}
	return versions
}
