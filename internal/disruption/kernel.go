package disruption

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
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

// ChangedKernelSetting returns a path of those settings at which two unpacked images
// differ, or "". The records do not describe a base's files, so only a host can tell.
func ChangedKernelSetting(before, after tree.FS) (string, error) {
	var sides [2]map[string]string
	for i, image := range []tree.FS{before, after} {
		sides[i] = map[string]string{}
		note := func(name string, node tree.Node) (err error) {
			data := []byte(node.Target)
			if node.Type == layers.TypeFile {
				data, err = image.ReadFile(name)
			}
			if len(data) > 0 {
				sides[i][name] = fmt.Sprint(sha256.Sum256(data))
			}
			return err
		}
		for _, top := range settingTops {
			for _, place := range slices.Concat(additive, overriding) {
				// The modules go with the kernel's version.
				if place == "/modules" && top != "/etc" {
					continue
				}
				node, err := tree.Lookup(image, top+place)
				if err := cmp.Or(err, note(top+place, node), tree.Walk(image, top+place, note)); err != nil {
					return "", err
				}
			}
		}
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(sides[0])), slices.Sorted(maps.Keys(sides[1]))) {
		if sides[0][name] != sides[1][name] {
			return name, nil
		}
	}
	return "", nil
}
