package packages

import (
	_ "embed"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// The kernel types other than the default.
const (
	realtime   = "realtime"
	largePages = "64k-pages"
)

const kernelDevel = "kernel-devel"

var (
	//go:embed scripts/install.sh
	installScript string
	//go:embed scripts/apt.sh
	aptScript string
	//go:embed scripts/dnf.sh
	dnfScript string
)

// manager is a package manager, with the packages that each name stands for.
type manager struct {
	name string
	// script defines the shell functions that installScript calls.
	script              string
	extensions, kernels map[string][]string
}

// dnf has the MCO's table.
func dnf(arch string) *manager {
	m := &manager{name: "dnf", script: dnfScript, extensions: map[string][]string{
		"ipsec":                {"NetworkManager-libreswan", "libreswan"},
		"kerberos":             {"krb5-workstation", "libkadm5"},
		kernelDevel:            {"kernel-devel", "kernel-headers"},
		"sandboxed-containers": {"kata-containers"},
		"sysstat":              {"sysstat"},
		"two-node-ha":          {"pacemaker", "pcs", "fence-agents-all"},
		"usbguard":             {"usbguard"},
		"wasm":                 {"crun-wasm"},
	}, kernels: map[string][]string{
		realtime: {"kernel-rt-core", "kernel-rt-modules", "kernel-rt-modules-extra"},
	}}
	if arch == "arm64" {
		m.kernels[largePages] = []string{"kernel-64k-core", "kernel-64k-modules", "kernel-64k-modules-core", "kernel-64k-modules-extra"}
	}
	return m
}

// MCOExtensions returns the sorted names of the MCO's table.
func MCOExtensions() []string { return slices.Sorted(maps.Keys(dnf("").extensions)) }

// apt has Debian's packages for those of the MCO's names that have any.
func apt(arch string, base tree.Memory) *manager {
	m := &manager{name: "apt", script: aptScript, extensions: map[string][]string{
		"ipsec":       {"libreswan"},
		"kerberos":    {"krb5-user"},
		"sysstat":     {"sysstat"},
		"two-node-ha": {"pacemaker", "pcs", "fence-agents"},
		"usbguard":    {"usbguard"},
	}, kernels: map[string][]string{}}
	if found, ok := kernel.In(base); ok && packageName.MatchString(found.Version) {
		m.extensions[kernelDevel] = []string{"linux-headers-" + found.Version}
	}
	if arch == "amd64" || arch == "arm64" {
		m.kernels[realtime] = []string{"linux-image-rt-" + arch}
	}
	return m
}

// managerOf returns nil for a base with neither. Debian can have dnf as a mere tool.
func managerOf(base tree.Memory, arch string) *manager {
	switch {
	case exists(base, "/usr/bin/apt-get") && exists(base, "/var/lib/dpkg/status"):
		return apt(arch, base)
	case exists(base, "/usr/bin/dnf"):
		return dnf(arch)
	}
	return nil
}
