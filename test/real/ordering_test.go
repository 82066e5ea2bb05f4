//go:build real

package real_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/units/unitstest"
	"github.com/hostlayer/hostlayer/layers"
)

// Systemd breaks an ordering cycle by dropping a job, which could be the health check's.
func TestHostUnitsMakeNoOrderingCycle(t *testing.T) {
	analyze, dir := testkit.NeedProgram(t, "systemd-analyze"), t.TempDir()
	testkit.Run(t, testkit.NeedProgram(t, "tar"), "-xf", testkit.DebianTar(t), "-C", dir, "./usr/lib/systemd/system", "./etc/systemd").Want(t, 0)
	root := unitstest.Root(dir)
	files, err := hostfiles.Programs{}.Files(root)
	testkit.Must(t, err)
	for _, file := range files {
		switch file.Type {
		case layers.TypeFile:
			root.Put(t, file.Path, string(file.Data))
		case layers.TypeSymlink:
			testkit.Must(t, os.MkdirAll(filepath.Dir(dir+file.Path), 0o755))
			testkit.Must(t, os.Symlink(file.Target, dir+file.Path))
		}
	}
	// Other complaints are about the programs that this tree lacks.
	cycle := func(order string) string {
		root.Put(t, "/etc/systemd/system/multi-user.target.d/app.conf", "[Unit]\nWants=app.service\n")
		root.Put(t, "/etc/systemd/system/app.service", "[Unit]\n"+order+"\n[Service]\nExecStart=/bin/true\n")
		output, _ := exec.Command(analyze, "verify", "--man=no", "--root", dir, "multi-user.target").CombinedOutput()
		return strings.Join(regexp.MustCompile(`.*(ordering cycle|Found dependency).*`).FindAllString(string(output), -1), "\n")
	}
	for _, order := range []string{"", "Requires=boot-complete.target\nAfter=boot-complete.target", "Before=boot-complete.target", "After=multi-user.target\nBefore=hostlayer-firstboot.service"} {
		if found := cycle(order); found != "" {
			t.Errorf("a unit with %q leads to a cycle:\n%s", order, found)
		}
	}
	if cycle("After=boot-complete.target\nBefore=hostlayer-health.service") == "" {
		t.Error("systemd-analyze missed a cycle, so its silence proves nothing")
	}
}
