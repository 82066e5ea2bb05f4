package mco

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/units"
)

const unitDir = units.Dir + "/"

// templatePaths are patterns of the files that the MCO writes by itself. They
// vary with release and platform, so this is the common part.
var templatePaths = strings.Fields(`
	/etc/NetworkManager/conf.d/01-ipv6.conf
	/etc/NetworkManager/conf.d/20-keyfiles.conf
	/etc/NetworkManager/conf.d/99-vsphere.conf
	/etc/NetworkManager/conf.d/sdn.conf
	/etc/NetworkManager/dispatcher.d/30-resolv-prepender
	/etc/NetworkManager/dispatcher.d/99-gcp-disable-idpf-tx-checksum-off
	/etc/NetworkManager/dispatcher.d/99-vsphere-disable-tx-udp-tnl
	/etc/NetworkManager/dispatcher.d/pre-up.d/10-ofport-request.sh
	/etc/audit/rules.d/mco-*
	/etc/containers/policy.json
	/etc/containers/registries.conf
	/etc/containers/storage.conf
	/etc/crio/crio.conf.d/00-default
	/etc/crio/crio.conf.d/01-ctrcfg-*
	/etc/crio/policies/*
	/etc/docker/certs.d/*/*
	/etc/docker/certs.d/.create
	/etc/keepalived/monitor.conf
	/etc/kubernetes/apiserver-url.env
	/etc/kubernetes/ca.crt
	/etc/kubernetes/cloud.conf
	/etc/kubernetes/credential-providers/*
	/etc/kubernetes/crio-metrics-proxy.cfg
	/etc/kubernetes/kubelet-ca.crt
	/etc/kubernetes/kubelet-plugins/volume/exec/.dummy
	/etc/kubernetes/kubelet.conf
	/etc/kubernetes/manifests/coredns.yaml
	/etc/kubernetes/manifests/criometricsproxy.yaml
	/etc/kubernetes/manifests/haproxy.yaml
	/etc/kubernetes/manifests/keepalived.yaml
	/etc/kubernetes/static-pod-resources/*/*
	/etc/kubernetes/static-pod-resources/*/*/*
	/etc/machine-config-daemon/generate_podman_policy_args.sh
	/etc/machine-config-daemon/no-reboot/*
	/etc/machine-config-daemon/policy-for-old-podman.json
	/etc/mco/*
	/etc/modules-load.d/iptables.conf
	/etc/nmstate/nmstate.conf
	/etc/node-sizing-enabled.env
	/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt
	/etc/subgid
	/etc/subuid
	/etc/sysctl.d/arp.conf
	/etc/sysctl.d/enable-userfaultfd.conf
	/etc/sysctl.d/forward.conf
	/etc/sysctl.d/gc-thresh.conf
	/etc/sysctl.d/inotify.conf
	/etc/sysctl.d/vm-max-map.conf
	/etc/systemd/system.conf.d/10-default-env*.conf
	/etc/systemd/system.conf.d/10-default-timeout-stop.conf
	/etc/systemd/system.conf.d/kubelet-cgroups.conf
	/etc/systemd/system/*.d/*mco-*.conf
	/etc/systemd/system/*.d/01-kubens.conf
	/etc/systemd/system/ipsec.service.d/01-after-configure-ovs.conf
	/etc/systemd/system/kubelet.service.d/20-logging.conf
	/etc/systemd/system/ovs-vswitchd.service.d/10-ovs-vswitchd-restart.conf
	/etc/systemd/system/ovsdb-server.service.d/10-ovsdb-restart.conf
	/etc/tmpfiles.d/cleanup-cni.conf
	/usr/local/bin/configure-ip-forwarding.sh
	/usr/local/bin/configure-ovs.sh
	/usr/local/bin/ipsec-connect-wait.sh
	/usr/local/bin/mco-hostname
	/usr/local/bin/nm-clean-initrd-state.sh
	/usr/local/bin/nmstate-configuration.sh
	/usr/local/bin/resolv-prepender.sh
	/usr/local/bin/vsphere-hostname.sh
	/usr/local/bin/wait-for-br-ex-up.sh
	/usr/local/bin/wait-for-primary-ip.sh
	/usr/local/sbin/dynamic-system-reserved-calc.sh
	/var/lib/kubelet/config.json
`)

// templateUnits are the units whose text or state the MCO sets by itself.
var templateUnits = strings.Fields(`
	NetworkManager-clean-initrd-state.service crio.service docker.socket firstboot-osupdate.target
	ipsec.service kubelet-auto-node-size.service kubelet-cleanup.service kubelet-dependencies.target
	kubelet.service kubens.service machine-config-daemon-firstboot.service
	machine-config-daemon-pull.service nmstate-configuration.service node-valid-hostname.service
	nodeip-configuration.service on-prem-resolv-prepender.path on-prem-resolv-prepender.service
	openvswitch.service ovs-configuration.service ovs-vswitchd.service ovsdb-server.service
	rpm-ostreed.service wait-for-br-ex-up.service wait-for-ipsec-connect.service wait-for-primary-ip.service
	zincati.service
`)

func isTemplatePath(name string) bool {
	if rest, ok := strings.CutPrefix(name, "/var/usrlocal/"); ok {
		name = "/usr/local/" + rest
	}
	if unit, ok := strings.CutPrefix(name, unitDir); ok && slices.Contains(templateUnits, unit) {
		return true
	}
	return slices.ContainsFunc(templatePaths, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
