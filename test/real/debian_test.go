//go:build real

// Package real_test runs the built programs on a Debian base, beside the tools
// that users already trust.
package real_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var corpusFiles = []string{
	"ComplianceAsCode+content/accounts_umask_etc_profile.yml",
	"ComplianceAsCode+content/coreos_audit_backlog_limit_kernel_argument.yml",
	"ComplianceAsCode+content/disable_ctrlaltdel_reboot.yml",
	"ComplianceAsCode+content/no_direct_root_logins.yml",
	"cgwalters+coreos-cloud-instance-store-provisioner/50-worker-coreos-cloud-instance-store-provisione.yaml",
	"openshift-kni+cnf-features-deploy/01-disk-encryption-pcr-rebind-worker.yaml",
	"openshift-kni+cnf-features-deploy/04-accelerated-container-startup-worker.yaml",
	"openshift-kni+cnf-features-deploy/06-kdump-worker.yaml",
	"openshift-kni+cnf-features-deploy/99-sync-time-once-worker.yaml",
	"openshift-kni+cnf-features-deploy/mc-wa-bz1929160-worker.yaml",
	"openshift-kni+telco-reference/mc_rootless_pods_selinux.yaml",
	"openshift-metal3+dev-scripts/99_worker-coredns.yaml",
	"rh-ecosystem-edge+openshift-dpf/99-short-worker-hostnames.yaml",
}

// corpusStates is what those files ask of units that exist.
var corpusStates = map[string]string{
	"accelerated-container-shutdown.service":          "enabled",
	"accelerated-container-startup.service":           "enabled",
	"sync-time-once.service":                          "enabled",
	"coredns.service":                                 "enabled",
	"coreos-cloud-instance-store-provisioner.service": "enabled",
	"ctrl-alt-del.target":                             "masked",
	"localhost-wa.service":                            "enabled",
	"set-worker-hostname.service":                     "enabled",
	"pcr-disable-shutdown.service":                    "enabled",
	"pcr-rebind-boot.service":                         "enabled",
	"setsebool.service":                               "enabled",
}

var baseUnitsConfig = rig.Config("90-base-units", "3.4.0", `
	storage:
	  files: [{path: /lib/udev/rules.d/99-local.rules, contents: {source: "data:,%23"}}]
	systemd:
	  units:
	    - {name: ssh.service, enabled: false}
	    - {name: systemd-networkd.service, enabled: true}
	    - {name: serial-getty@ttyS1.service, enabled: true}
`)

func wantStates(t *testing.T, root string, states map[string]string) {
	t.Helper()
	for unit, want := range states {
		result := testkit.Run(t, testkit.NeedProgram(t, "systemctl"), "--root", root, "is-enabled", unit)
		if got := strings.TrimSpace(result.Stdout); got != want {
			t.Errorf("systemctl says that %s is %q (%s), want %s", unit, got, result.Stderr, want)
		}
	}
}

func TestRealConfigsOnDebian(t *testing.T) {
	testkit.NeedRoot(t)
	registry := rig.DockerRegistry(t)
	pipeline := rig.PipelineOn(t, rig.DebianBase(t, registry), registry+"/node:latest")
	var paths []string
	for _, name := range corpusFiles {
		paths = append(paths, testkit.Shared(t, "corpus/"+name))
	}
	first := rig.Built(t, pipeline.Try(paths...))
	second := rig.Built(t, pipeline.Try(append(paths, rig.Folder(t, baseUnitsConfig))...))
	if len(first.Layers) != len(corpusFiles) {
		t.Errorf("%d configs gave %d layers", len(corpusFiles), len(first.Layers))
	}
	before := map[string]string{"ssh.service": "enabled", "systemd-networkd.service": "disabled", "serial-getty@ttyS1.service": "disabled"}
	after := map[string]string{"ssh.service": "disabled", "systemd-networkd.service": "enabled", "serial-getty@ttyS1.service": "enabled"}

	scratch := t.TempDir()
	layout, bundle := filepath.Join(scratch, "copy")+":node", filepath.Join(scratch, "bundle")
	rig.Copy(t, "docker://"+pipeline.To, "oci:"+layout)
	testkit.Run(t, testkit.NeedProgram(t, "umoci"), "unpack", "--image", layout, bundle).Want(t, 0)
	unpacked := rig.TreeAt(t, filepath.Join(bundle, "rootfs"))
	wantStates(t, unpacked.Dir, corpusStates)
	wantStates(t, unpacked.Dir, after)
	unpacked.WantLink("/lib", "usr/lib")
	unpacked.WantFile("/usr/lib/udev/rules.d/99-local.rules", "#")

	host := rig.Installed(t, first)
	wantStates(t, host.Root.Dir, corpusStates)
	wantStates(t, host.Root.Dir, before)
	testkit.Run(t, "chroot", host.Root.Dir, "/usr/bin/hostlayer-applier", "--version").Want(t, 0, "hostlayer-applier")

	host.Update(second)
	wantStates(t, host.Root.Dir, corpusStates)
	wantStates(t, host.Root.Dir, after)
	host.Run("verify").Want(t, 0)
	// The applier's mount and umoci's tree are two readings of one image.
	for _, dir := range []string{"/usr", "/etc/systemd"} {
		testkit.Run(t, "diff", "-r", "--no-dereference", unpacked.Path(dir), host.Root.Path(dir)).Want(t, 0)
	}

	host.Run("rollback").Want(t, 0)
	host.Boot()
	wantStates(t, host.Root.Dir, before)
	host.Root.WantAbsent("/usr/lib/udev/rules.d/99-local.rules")
	if status := host.Status(); status.State != "Done" || status.Booted.ID() != first.Digest {
		t.Errorf("after the rollback the host is %s on %s, want Done on %s", status.State, status.Booted.ID(), first.Digest)
	}
}
