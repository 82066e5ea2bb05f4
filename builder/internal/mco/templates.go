package mco

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/units"
)

const unitDir = units.Dir + "/"

// templatePaths are patterns of the files that the MCO writes by itself, in any release from 4.16 on.
var templatePaths = strings.Fields(`
	/etc/NetworkManager/conf.d/01-ipv6.conf
	/etc/NetworkManager/conf.d/20-keyfiles.conf
	/etc/NetworkManager/conf.d/99-vsphere.conf
	/etc/NetworkManager/conf.d/sdn.conf
	/etc/NetworkManager/dispatcher.d/30-resolv-prepender
	/etc/NetworkManager/dispatcher.d/99-esp-offload
	/etc/NetworkManager/dispatcher.d/99-gcp-disable-idpf-tx-checksum-off
	/etc/NetworkManager/dispatcher.d/99-vsphere-disable-tx-udp-tnl
	/etc/NetworkManager/dispatcher.d/pre-up.d/10-ofport-request.sh
	/etc/audit/rules.d/mco-*
	/etc/containers/policy.json
	/etc/containers/registries.conf
	/etc/containers/registries.conf.d/01-image-searchRegistries.conf
	/etc/containers/registries.d/sigstore-registries.yaml
	/etc/containers/storage.conf
	/etc/crio/crio.conf.d/00-default
	/etc/crio/crio.conf.d/01-ctrcfg-*
	/etc/crio/policies/*
	/etc/docker/certs.d/*/*
	/etc/docker/certs.d/.create
	/etc/iri-registry/*/*
	/etc/keepalived/monitor.conf
	/etc/kubernetes/apiserver-url.env
	/etc/kubernetes/ca.crt
	/etc/kubernetes/cloud.conf
	/etc/kubernetes/credential-providers/*
	/etc/kubernetes/crio-metrics-proxy.cfg
	/etc/kubernetes/disabled-manifests/*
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
	/etc/pki/ca-trust/source/anchors/iri-root-ca.crt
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
	/etc/systemd/system/chrony-wait.service.d/10-skip-on-first-join.conf
	/etc/systemd/system/ipsec.service.d/01-after-configure-ovs.conf
	/etc/systemd/system/kubelet.service.d/20-logging.conf
	/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf
	/etc/systemd/system/openvswitch-ipsec.service.d/01-after-pluto-start.conf
	/etc/systemd/system/ovs-vswitchd.service.d/10-ovs-vswitchd-restart.conf
	/etc/systemd/system/ovsdb-server.service.d/10-ovsdb-restart.conf
	/etc/tmpfiles.d/cleanup-cni.conf
	/usr/local/bin/configure-ip-forwarding.sh
	/usr/local/bin/configure-ovs.sh
	/usr/local/bin/ipsec-connect-wait.sh
	/usr/local/bin/kubenswrapper
	/usr/local/bin/load-registry-image.sh
	/usr/local/bin/mco-hostname
	/usr/local/bin/mtu-migration.sh
	/usr/local/bin/nm-clean-initrd-state.sh
	/usr/local/bin/nmstate-configuration.sh
	/usr/local/bin/recover-kubeconfig.sh
	/usr/local/bin/resolv-prepender.sh
	/usr/local/bin/vsphere-hostname.sh
	/usr/local/bin/wait-for-br-ex-up.sh
	/usr/local/bin/wait-for-node-ip.sh
	/usr/local/bin/wait-for-primary-ip.sh
	/usr/local/sbin/dynamic-system-reserved-calc.sh
	/var/lib/kubelet/config.json
`)

// platformPaths are those that only some platforms have.
var platformPaths = strings.Fields(`
	/etc/NetworkManager/conf.d/02-ipv6.conf
	/etc/NetworkManager/conf.d/99-*.conf
	/etc/NetworkManager/conf.d/hostname.conf
	/etc/NetworkManager/dispatcher.d/30-static-dhcp
	/etc/NetworkManager/dispatcher.d/30-static-dhcpv6
	/etc/NetworkManager/dispatcher.d/forcedns-rhel9-fix
	/etc/dnsmasq.conf
	/etc/kubernetes/manifests/apiserver-watcher.yaml
	/etc/nmstate/001-nmstate-disable-ipv6-autoconf.yml
	/etc/nmstate/002-nmstate-arp-proxy-ipv6-gw.yml
	/etc/sudoers.d/hacluster-taint
	/etc/systemd/system/corosync.service.d/10-after-ovs-configuration.conf
	/etc/systemd/system/kubelet.service.d/20-node-env.conf
	/etc/systemd/system/ovs-configuration.service.d/10-skip-rerun.conf
	/opt/libexec/openshift-alibabacloud-routes.sh
	/opt/libexec/openshift-azure-routes.sh
	/opt/libexec/openshift-gcp-routes.sh
	/usr/local/bin/alibaba-kubelet-nodename
	/usr/local/bin/aws-kubelet-nodename
	/usr/local/bin/aws-kubelet-providerid
	/usr/local/bin/fencing_validator
	/usr/local/bin/openstack-afterburn-hostname
	/usr/local/bin/openstack-kubelet-nodename
	/usr/local/bin/taint-fenced-node.sh
	/usr/local/bin/untaint-fenced-node.sh
	/usr/local/bin/update-dns-server
	/usr/local/lib/systemd/system-generators/alibaba-kubelet-extra-env-generator.sh
	/var/lib/mco/nm-clean-initrd-state
	/var/lib/pacemaker/alerts/tnf-taint-alert.sh
	/var/lib/pacemaker/alerts/tnf-untaint-alert.sh
`)

// templateUnits are the units whose text or state the MCO sets by itself.
var templateUnits = strings.Fields(`
	NetworkManager-clean-initrd-state.service chrony-wait.service crio.service disable-mglru.service
	docker.socket firstboot-osupdate.target ipsec.service iri-registry.service kubelet-auto-node-size.service
	kubelet-cleanup.service kubelet-dependencies.target kubelet.service kubens.service
	machine-config-daemon-firstboot.service machine-config-daemon-pull.service mtu-migration.service
	nmstate-configuration.service nmstate.service node-valid-hostname.service nodeip-configuration.service
	on-prem-resolv-prepender.path on-prem-resolv-prepender.service openvswitch-ipsec.service
	openvswitch.service ovs-configuration.service ovs-vswitchd.service ovsdb-server.service pivot.service
	rpm-ostreed.service wait-for-br-ex-up.service wait-for-ipsec-connect.service wait-for-node-ip.service
	wait-for-primary-ip.service zincati.service
`)

// platformUnits are those that only some platforms have.
var platformUnits = strings.Fields(`
	afterburn-hostname.service alibaba-kubelet-nodename.service aws-kubelet-nodename.service
	aws-kubelet-providerid.service aws-update-dns.service azure-update-dns.service corosync.service
	gcp-hostname.service gcp-routes.service gcp-update-dns.service ha-00-directories.service
	ha-01-enable-services.service nodeip-configuration-vsphere-upi.service openshift-alibabacloud-routes.path
	openshift-alibabacloud-routes.service openshift-azure-routes.path openshift-azure-routes.service
	openshift-gcp-routes.service openstack-hostname.service openstack-kubelet-nodename.service
	powervs-hostname.service taint-node@.service untaint-node@.service vsphere-hostname.service
`)

// templateFilesAmongUnits are the drop-ins that the MCO declares as plain files.
var templateFilesAmongUnits = []string{
	unitDir + "kubelet.service.d/20-logging.conf",
	unitDir + "kubelet.service.d/40-kubelet-crio-image-credential-provider.conf",
}

// pullPaths are globs of what a new node may need to pull the image. It boots the
// stock image first, with only what the MCO has rendered.
var pullPaths = strings.Fields(`
	/etc/NetworkManager/**
	/etc/containers/{certs.d,registries.conf.d,registries.d}/**
	/etc/docker/certs.d/**
	/etc/{hosts,resolv.conf}
	/etc/nmstate/**
	/etc/pki/ca-trust/source/**
	/etc/sysconfig/network-scripts/**
	/etc/systemd/network/**
	/etc/systemd/system/{NetworkManager*,machine-config-daemon-*,nmstate*,rpm-ostreed}.service.d/*
	/etc/udev/rules.d/*-net*.rules
`)

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// canonical spells a path as configs usually do, through the links that CoreOS has into /var.
func canonical(name string) string {
	for _, link := range [][2]string{{"/var/usrlocal/", "/usr/local/"}, {"/var/opt/", "/opt/"}, {"/var/home/", "/home/"}, {"/var/roothome/", "/root/"}} {
		if rest, ok := strings.CutPrefix(name, link[0]); ok {
			return link[1] + rest
		}
	}
	return name
}

// unitOf returns the unit whose text or drop-in a path is, or "".
func unitOf(name string) (unit, dropIn string) {
	rest, ok := strings.CutPrefix(name, unitDir)
	unit, dropIn, below := strings.Cut(rest, ".d/")
	if !ok || strings.Contains(unit+dropIn, "/") || below && !strings.HasSuffix(dropIn, ".conf") {
		return "", ""
	}
	return unit, dropIn
}
