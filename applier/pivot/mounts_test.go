package pivot

import (
	"os"
	"path"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestSystemdMounts(t *testing.T) {
	dir := t.TempDir()
	for name, target := range map[string]string{
		"/etc/systemd/system/local-fs.target.requires/var.mount":   "../var.mount",
		"/etc/systemd/system/multi-user.target.wants/d.automount":  "../d.automount",
		"/usr/lib/systemd/system/local-fs.target.wants/tmp.mount":  "../tmp.mount",
		"/usr/lib/systemd/system/local-fs.target.wants/mask.mount": "../mask.mount",
		"/etc/systemd/system/mask.mount":                           "/dev/null",
		"/etc/systemd/system/disabled.mount":                       "/elsewhere",
	} {
		testkit.Must(t, os.MkdirAll(path.Dir(dir+name), 0o755))
		testkit.Must(t, os.Symlink(target, dir+name))
	}
	testkit.Must(t, os.WriteFile(dir+"/etc/fstab", []byte(`
LABEL=a	/home/ xfs
#LABEL=b /srv xfs defaults
LABEL=c /mnt xfs ro,noauto
LABEL=d /auto xfs noauto,x-systemd.automount
LABEL=e /root/below xfs defaults`), 0o644))
	for point, want := range map[string]bool{
		"/var": true, "/d": true, "/tmp": true, "/home": true, "/auto": true,
		"/mask": false, "/disabled": false, "/srv": false, "/mnt": false, "/root": false,
	} {
		if got, err := systemdMounts(layerfs.View(dir), []string{point}); err != nil || got[point] != want {
			t.Errorf("%s: got %v, want %v", point, got, want)
		}
	}
}
