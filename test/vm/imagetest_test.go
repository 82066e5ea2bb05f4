//go:build vm

package vm_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const networkFile = "/etc/systemd/network/10-wired.network"

var dhcpConfig = rig.FileConfig("20-wired", networkFile, "[Match]\nType=ether\n[Network]\nDHCP=yes\n")

// stockPipeline builds on Debian as users would, with no agent and no unit masked.
func stockPipeline(t *testing.T, wrap ...func(http.Handler) http.Handler) *rig.Pipeline {
	testkit.NeedRealRoot(t)
	needQEMU(t)
	return rig.PipelineOn(t, rig.DebianLayout(t), testkit.Registry(t, wrap...)+"/node:latest")
}

func TestBootOfAnImage(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	image := stockPipeline(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reached.CompareAndSwap(false, r.URL.Path == "/from-the-guest")
			next.ServeHTTP(w, r)
		})
	}).Build(networkConfig, dhcpConfig)
	host, _, _ := strings.Cut(fromGuest(image.Image), "/")
	unaltered := rig.File(t, "#!/bin/sh -e\nhostlayer-applier verify\nhostlayer-applier status --json\nsystemctl is-active ssh.service\n")
	// On a guest with a way out, this reaches the test's registry.
	outside := rig.File(t, fmt.Sprintf("#!/bin/bash -e\nip -o address\nexec 3<>/dev/tcp/%s\nprintf 'GET /from-the-guest HTTP/1.0\\r\\n\\r\\n' >&3\ncat <&3\n", strings.Replace(host, ":", "/", 1)))
	powerOff := rig.File(t, "systemctl poweroff; sleep 1000")

	report := rig.Tested(t, rig.ImageTest(t, "--boot", image.Image, "--run", unaltered, "--run", outside, "--run", powerOff), 1)
	report.Want("boot", "passed")
	report.Want(unaltered, "passed", image.Digest, `"Done"`)
	report.Want(outside, "failed", "10.0.2.15", "Connection refused", "exit status 1")
	report.Want(powerOff, "failed")
	if reached.Load() {
		t.Error("the guest reached a server of this machine")
	}
}

func TestBootOfAnUpdate(t *testing.T) {
	t.Parallel()
	pipeline := stockPipeline(t)
	production := pipeline.Build(networkConfig, dhcpConfig)

	t.Run("a good one passes", func(t *testing.T) {
		update := pipeline.Build(networkConfig, dhcpConfig, rig.UnitConfig("50-app", "app.service", service("ExecStart=/bin/sleep infinity")))
		script := rig.File(t, "systemctl is-active app.service && hostlayer-applier status --json")
		report := rig.Tested(t, rig.ImageTest(t, "--boot", "--from", production.Image, update.Image, "--run", script), 0)
		report.Want(script, "passed", update.Digest, production.Digest)
		for _, result := range report.Results {
			report.Want(result.Name, "passed")
		}
	})
	t.Run("one that breaks sshd and the network fails with the cause", func(t *testing.T) {
		update := pipeline.Build(networkConfig,
			rig.FileConfig("20-wired", networkFile, "[Match]\nName=nothing0\n[Network]\nDHCP=yes\n"),
			rig.FileConfig("50-ssh", "/etc/ssh/sshd_config.d/10-root.conf", "PermitRootLogn no\n"))
		report := rig.Tested(t, rig.ImageTest(t, "--boot", "--from", production.Image, update.Image), 1)
		report.Want("update", "passed")
		t.Log(report.Want("boot", "failed", "failed its health check", "ssh.service has failed:", "Bad configuration option: PermitRootLogn").Output)
	})
}

// The fleet's image is quick to boot, has no network, and masks the generators that could add a unit.
func TestBootOfAnUpdateWithNoNetwork(t *testing.T) {
	t.Parallel()
	needQEMU(t)
	quick := newFleet(t).pipeline(noInitramfs(t))
	production := quick.Build(plainConfig)
	update := quick.Build(plainConfig, rig.Config("70-systemd", "3.4.0", `
		storage:
		  files: [{path: /usr/lib/systemd/systemd, mode: 0755, contents: {source: "data:,no%20program"}}]
	`))
	report := rig.Tested(t, rig.ImageTest(t, "--boot", "--from", production.Image, update.Image), 1)
	report.Want("network", "skipped", "no address in QEMU's network")
	report.Want("update", "passed")
	report.Want("boot", "failed", "the console's last lines", "exec format error")
}
