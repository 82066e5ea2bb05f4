package e2e_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const shippedUnits = "/usr/lib/systemd/system/"

func TestEveryImageGatesItsBootOnTheHealthCheck(t *testing.T) {
	t.Parallel()
	host := rig.Installed(t, role(rig.NewPipeline(t).Light(), "first"))
	for _, dir := range []string{"sysinit.target.wants", "boot-complete.target.requires"} {
		host.Root.WantLink(shippedUnits+dir+"/hostlayer-health.service", "../hostlayer-health.service")
	}
	host.Run("health").Want(t, 2, "leave out --sysroot")
}

// The unit's shell commands run here on an offline host, and its reboot is left out.
func TestACrashedHealthCheckFallsBackOnlyFromATrial(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := rig.Installed(t, role(pipeline, "first"))
	update := role(pipeline, "second")
	host.Pull("apply", update).Want(t, 0)
	unit := host.Root.Read(shippedUnits + "hostlayer-health-lost.service")
	host.Shutdown()

	passes := func(key string) bool {
		script := regexp.MustCompile(key + `=-?/bin/sh -c '(.*)'`).FindStringSubmatch(unit)[1]
		script = strings.NewReplacer("$$", "$", `\\`, `\`, "/sysroot/", host.Sysroot+"/", "/sys/firmware/efi/efivars/", host.Sysroot+"/").Replace(script)
		return testkit.RunCommand(t, exec.Command("/bin/sh", "-c", script)).Code == 0
	}
	boot := func(deployment, count string) {
		link := host.Disk().Path("/hostlayer/booted")
		testkit.Must(t, os.Remove(link))
		testkit.Must(t, os.Symlink(deployment, link))
		name := `\loader\entries\hostlayer-2-2` + count + ".conf\x00"
		host.Disk().Write("/LoaderBootCountPath-test", "\x06\x00\x00\x00"+strings.Join(strings.Split(name, ""), "\x00"))
	}
	for _, c := range []struct {
		deployment, count string
		reboots           bool
	}{{"1", "+2-1", false}, {"2", "", false}, {"2", "+0-4", false}, {"2", "+0-3", true}, {"2", "+2-1", true}} {
		if boot(c.deployment, c.count); passes("ExecCondition") != c.reboots {
			t.Errorf("want %+v", c)
		}
	}
	if !passes("ExecStart") {
		t.Fatal("the cause was not recorded")
	}
	boot("1", "")
	host.UseUpTries()
	if status := host.Status(); status.Reason != "RolledBack" || status.Failed.ID() != update.Digest || !strings.Contains(status.Message, "health check crashed") {
		t.Errorf("status after the fallback: %+v", status)
	}
}
