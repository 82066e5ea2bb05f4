package pivot

import (
	"os"
	"slices"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// twoDeployments returns a host that has deployments 1 and 2.
func twoDeployments(t *testing.T) *sysroot.Root {
	root := sysroot.Offline(t.TempDir())
	for n := 1; n <= 2; n++ {
		testkit.Must(t, os.MkdirAll(root.DeploymentPath(n), 0o700))
		testkit.Must(t, os.WriteFile(root.DeploymentPath(n, sysroot.InitFile), nil, 0o700))
	}
	return root
}

func TestGiveWay(t *testing.T) {
	for name, c := range map[string]struct {
		before, after []string
		other         bool
	}{
		"an update":          {[]string{"1-1", "2-2+2-1"}, []string{"1-1", "2-2+0-1"}, true},
		"a blessed entry":    {[]string{"1-1", "2-2"}, []string{"1-1", "2-2+0-0"}, true},
		"the only one":       {[]string{"2-2"}, []string{"2-2"}, false},
		"the other is bad":   {[]string{"1-1+0-1", "2-2"}, []string{"1-1+0-1", "2-2"}, false},
		"the other is gone":  {[]string{"1-7", "2-2"}, []string{"1-7", "2-2"}, false},
		"two entries of one": {[]string{"1-2", "2-2"}, []string{"1-2", "2-2"}, false},
	} {
		root := twoDeployments(t)
		dir := root.Boot + "/loader/entries/"
		testkit.Must(t, os.MkdirAll(dir, 0o700))
		for _, entry := range c.before {
			testkit.Must(t, os.WriteFile(dir+"hostlayer-"+entry+".conf", nil, 0o600))
		}
		other, err := markBad(root, bootloader.Partition{Dir: root.Boot}, 2)
		testkit.Must(t, err)
		if other != c.other || slices.ContainsFunc(c.after, func(entry string) bool { return !exists(dir + "hostlayer-" + entry + ".conf") }) {
			left, _ := os.ReadDir(dir)
			t.Errorf("%s: got %v and %v, want %v and %v", name, other, left, c.other, c.after)
		}
	}
}

func TestRebootsEnd(t *testing.T) {
	root := twoDeployments(t)
	for try := 1; try <= bootloader.Tries+2; try++ {
		if got := countReboot(root, 2); got != (try <= bootloader.Tries) {
			t.Errorf("failure %d: reboot is %v", try, got)
		}
	}
}

func TestOnlyAnUpdateIsOnTrial(t *testing.T) {
	root := twoDeployments(t)
	if isOnTrial(root, 2) {
		t.Error("on trial with nothing healthy")
	}
	testkit.Must(t, root.SetHealthy(1))
	if isOnTrial(root, 1) || !isOnTrial(root, 2) {
		t.Error("want deployment 2 on trial, and 1 not")
	}
}
