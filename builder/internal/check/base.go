package check

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// checkBase stops at what no host could install or boot. The rest is not the configs' fault, and draws a notice.
func (c *checker) checkBase() {
	if c.Base == nil {
		return
	}
	var nowhere problem.Place
	// Ostree imports layers in its own way.
	if links := c.Faults.LowerHardLinks; len(links) > 0 && !c.Rendered.Ostree {
		for _, link := range links[:min(len(links), maxPerFile)] {
			c.problems.Report(problem.BaseHardLink, nowhere, link.Path, "layer %d of the base has %s as a hard link to %s of a lower layer, which a host cannot unpack: "+
				"make it a copy or a symlink, or squash the base", link.Layer, link.Path, link.Target)
		}
	}
	for _, link := range c.Faults.HiddenSymlinks {
		target := link.Target
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(link.Path), target)
		}
		lost := c.lostThrough(link.Path, target)
		if lost == "" {
			continue
		}
		check := problem.BaseSymlinkHidden
		if slices.Contains(list("/bin /sbin /lib /lib64"), link.Path) {
			check = problem.BaseUsrHidden
		}
		c.problems.Report(check, nowhere, link.Path, "layer %d of the base has a directory %s, which hides the symlink to %s, so a host has no %s: put that layer's files in %s",
			link.Layer, link.Path, target, path.Join(link.Path, lost), target)
	}
	for _, name := range []string{"/etc/hostname", "/etc/resolv.conf"} {
		if node, _ := c.host.Node(name); node.Size > 0 && c.files[name] == nil {
			c.problems.Report(problem.BaseHostFiles, nowhere, name, "the base has a filled %s, which every host gets: if it is the build machine's, remove it from the base", name)
		}
	}
	if _, found := kernel.In(c.host); !found && !c.Rendered.Ostree {
		c.problems.Report(problem.BaseUnbootable, nowhere, "/usr/lib/modules", "the image has no kernel at /usr/lib/modules/VERSION/vmlinuz or /boot/vmlinuz-VERSION, "+
			"so only a host that boots by other means can install it: add one to the base")
	}
	if !c.has("/usr/lib/systemd/systemd") && !c.has("/lib/systemd/systemd") && !c.Rendered.Ostree {
		c.problems.Report(problem.BaseUnbootable, nowhere, "/usr/lib/systemd/systemd", "the image has no /usr/lib/systemd/systemd, so no host can install it: add systemd to the base")
	}
}

// lostThrough names a file of target that dir, once a link to it, lacks. It is
// empty where dir has most of them, and so replaces the link on purpose.
func (c *checker) lostThrough(dir, target string) string {
	if node, _ := c.Base.Node(dir); node.Type != layers.TypeDir {
		return ""
	}
	resolved, _, _ := tree.Find(c.Base, target)
	all := c.Base.Names(resolved)
	lost := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		_, found := c.Base.Node(path.Join(dir, name))
		return found
	})
	switch {
	case resolved == "" || len(lost) == 0 || 2*len(lost) < len(all):
		return ""
	case slices.Contains(lost, "sh"):
		return "sh"
	}
	return lost[0]
}

// checkDerived tells of a file that counts only through another, which a build does not make again.
func (c *checker) checkDerived(f *file) {
	const advice = "put regenerate: [initramfs] in the packages file"
	dir, name := path.Dir(f.Path), path.Base(f.Path)
	switch {
	case within(f.Path, "/usr/lib/modules", "/lib/modules") && (path.Ext(name) == ".ko" || strings.Contains(name, ".ko.")), path.Base(dir) == "depmod.d":
		if !c.NewModulesDep && !slices.ContainsFunc(c.Rendered.Declared, func(other render.Declared) bool { return path.Base(other.Path) == "modules.dep.bin" }) {
			c.report(problem.NotRegenerated, f, 0, "modules.dep is not made again, so modprobe does not know of this: put regenerate: [modules.dep] in the packages file")
		}
	case c.NewInitramfs:
	case within(f.Path, "/etc/dracut.conf", "/etc/dracut.conf.d", "/usr/lib/dracut", "/etc/initramfs-tools", "/usr/share/initramfs-tools"):
		c.report(problem.NotRegenerated, f, 0, "the initramfs is not made again, so this has no effect: %s", advice)
	case path.Base(dir) == "modprobe.d" && path.Ext(name) == ".conf" && len(f.Data) > 0:
		if found, _ := kernel.In(c.host); found.Initramfs != "" {
			c.report(problem.NotRegenerated, f, 0, "the initramfs is not made again, so this does not count for a module that is loaded there: %s, or use kernelArguments", advice)
		}
	}
}

// checkLinks finds a declared link that is one typo from its target. Others may dangle on purpose.
func (c *checker) checkLinks() {
	for _, link := range c.Rendered.Declared {
		if link.Type != layers.TypeSymlink {
			continue
		}
		target, _, found := tree.Find(c.host, link.Resolved)
		if found || target == "" || tree.Within(link.Path, "/etc/systemd") || tree.Within(target, "/etc") || !c.lacks(target) {
			continue
		}
		// With no such zone, a host keeps UTC.
		if near := c.similarPath(target); near != "" || link.Path == "/etc/localtime" {
			c.problems.Report(problem.FileReference, link.Place, link.Path, "%s leads to %s, which the image lacks: %s", link.Path, target, meant(near, "add it to the base, or correct the target"))
		}
	}
}
