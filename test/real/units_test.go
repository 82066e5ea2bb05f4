//go:build real

package real_test

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/internal/units/unitstest"
)

// debianJudge unpacks the base, and runs its own systemctl in a chroot.
func debianJudge(t *testing.T) unitstest.Judge {
	archive, dir := testkit.DebianTar(t), t.TempDir()
	testkit.NeedRoot(t)
	unpack := exec.Command(testkit.NeedProgram(t, "tar"), "-xf", archive, "-C", dir, "--exclude=./dev/*",
		"--exclude=./usr/share", "--exclude=./usr/lib/modules", "--exclude=./boot", "--exclude=./var/*")
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	// systemctl would hand units with an init script to update-rc.d as well.
	testkit.Must(t, os.RemoveAll(dir+"/etc/init.d"))
	return unitstest.Judge{Root: unitstest.Root(dir), Systemctl: func(args ...string) (string, error) {
		cmd := exec.Command("/usr/bin/systemctl", append([]string{"--root=/"}, args...)...)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: dir}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}}
}

func TestUnitsAgreeWithDebiansSystemctl(t *testing.T) {
	judge := debianJudge(t)
	root := judge.Root
	// The base has no unit with UpheldBy=, which older systemctls ignore.
	root.Put(t, "/usr/lib/systemd/system/upheld@.service", "[Install]\nUpheldBy=a.target b@%i.target\nDefaultInstance=one\n")
	var names []string
	for _, name := range slices.Concat(root.Names("/usr/lib/systemd/system"), root.Names(units.Dir)) {
		if units.CheckName(name) != nil {
			continue
		}
		names = append(names, name)
		if units.IsTemplate(name) {
			at := slices.Index([]byte(name), '@') + 1
			names = append(names, name[:at]+"one"+name[at:])
		}
	}
	pristine, made, removed := root.Links(), 0, 0
	for _, unit := range names {
		removed += judge.Disable(t, unit)
		if plan := judge.Enable(t, unit); len(plan.Links) > 0 {
			made += len(plan.Links)
			removed += judge.Disable(t, unit)
		}
		root.SetLinks(t, pristine)
		judge.Mask(t, unit)
		root.SetLinks(t, pristine)
	}
	t.Logf("%d units, %d links made, %d removed", len(names), made, removed)
	if len(names) < 100 || made == 0 || removed == 0 {
		t.Error("the base has too few units to tell")
	}
	if repairs, err := units.Dangling(root, nil); err != nil || repairs != nil {
		t.Errorf("a fresh base has links to repair: %+v, %v", repairs, err)
	}
}
