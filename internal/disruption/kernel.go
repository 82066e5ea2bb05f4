package disruption

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// What a path once told the kernel stays in force through a soft reboot, so a
// trial would pass on the old setting, and the next real boot would have no fallback.
var (
	// A boot applies a new file in these, but undoes no line of an old one.
	additive = strings.Fields(`/sysctl.conf /sysctl.d /modules /modules-load.d /udev/rules.d /udev/hwdb.d /binfmt.d /fstab /hostname /audit/rules.d`)
	// In these a new file can override an old one, or acts only on a device that is not yet in use.
	overriding = strings.Fields(`/modprobe.d /selinux /apparmor.d /crypttab /lvm /mdadm /mdadm.conf /multipath /multipath.conf /iscsi
		/systemd/network /systemd/networkd.conf /systemd/networkd.conf.d /NetworkManager /network /netplan /nmstate /dhcp /dhcpcd.conf
		/sysconfig/network /sysconfig/network-scripts /wireguard /openvswitch /iproute2
		/nftables /nftables.conf /iptables /sysconfig/iptables /sysconfig/ip6tables /sysconfig/nftables.conf /firewalld /ufw`)
	settingTops = []string{"/etc", "/usr/lib", "/lib", "/usr/local/lib"}
	// networkUnits leave addresses, routes or rules behind when they stop.
	networkUnits = strings.Fields(`systemd-networkd.service NetworkManager.service networking.service dhcpcd.service nmstate.service
		openvswitch.service nftables.service iptables.service netfilter-persistent.service firewalld.service ufw.service`)
)

// heldByKernel returns the file or directory of such settings that name is in, or "".
func heldByKernel(name string, kind Kind) string {
	for _, top := range settingTops {
		places := slices.Concat(overriding, []string{"/firmware"})
		if kind != Added {
			places = append(places, additive...)
		} else if top != "/etc" {
			// This is the kernel's own code, and no list of names.
			places = append(places, "/modules")
		}
		for _, place := range places {
			if tree.Within(name, top+place) {
				return top + place
			}
		}
	}
	return ""
}

// KernelSettings sums up the names, sizes and links of those settings in a base, which
// an index has without reading a layer. It is "" for a base that has none.
func KernelSettings(base tree.FS) string {
	var listing []byte
	note := func(name string, node tree.Node) error {
		if node.Exists() && node.Type != layers.TypeDir {
			listing = fmt.Appendf(listing, "%q %d %q\n", name, node.Size, node.Target)
		}
		return nil
	}
	for _, top := range settingTops {
		for _, place := range slices.Concat(additive, overriding) {
			// The modules go with the kernel's version, and a hostname is the build machine's.
			if name := top + place; place != "/hostname" && (place != "/modules" || top == "/etc") {
				node, _ := tree.Lookup(base, name)
				_ = cmp.Or(note(name, node), tree.Walk(base, name, note))
			}
		}
	}
	if listing == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(listing))
}
