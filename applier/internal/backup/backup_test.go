package backup_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree/treetest"
)

func TestNoCopyIsLostOrMadeTwice(t *testing.T) {
	host, long := t.TempDir(), strings.Repeat("n", 255)
	for _, step := range []struct{ file, text, keep, want string }{
		{"/etc/x", "one", "/etc/x", "/etc/x"},
		{"/etc/x", "one", "/etc/x", "/etc/x"},
		{"/etc/x", "two", "/etc/x", "/etc/x.1"},
		{"/etc/x", "one", "/etc/x", "/etc/x"},
		{"/etc/x/below", "three", "/etc/x", "/etc/x.2"},
		{"/etc/x/below", "three", "/etc/x", "/etc/x.2"},
		{"/etc/x/below", "four", "/etc/x/below", "/etc/x.2/below.1"},
		{"/" + long, "one", "/" + long, "/" + long},
		{"/" + long, "two", "/" + long, "/" + long[:240] + ".1"},
	} {
		local := t.TempDir()
		testkit.Must(t, os.MkdirAll(filepath.Dir(local+step.file), 0o755))
		testkit.Must(t, os.WriteFile(local+step.file, []byte(step.text), 0o644))
		kept, err := backup.Keep(host+"/var", step.keep, safefs.Dir(local))
		testkit.Must(t, err)
		data, _ := os.ReadFile(host + kept + strings.TrimPrefix(step.file, step.keep))
		if kept != backup.Dir+step.want || string(data) != step.text {
			t.Errorf("%+v: kept %q at %s", step, data, kept)
		}
	}
	if node, _ := safefs.Dir(host).Lstat(backup.Dir); node.Mode != 0o700 {
		t.Errorf("the directory has mode %o", node.Mode)
	}
}

func TestASavedSymlinkIsNeverFollowed(t *testing.T) {
	host, local, outside := t.TempDir(), t.TempDir(), t.TempDir()
	testkit.Must(t, os.Symlink(outside, local+"/x"))
	_, err := backup.Keep(host+"/var", "/x", safefs.Dir(local))
	testkit.Must(t, err)
	testkit.Must(t, os.Remove(local+"/x"))
	testkit.Must(t, os.MkdirAll(local+"/x/y", 0o755))
	kept, err := backup.Keep(host+"/var", "/x/y", safefs.Dir(local))
	testkit.Must(t, err)
	target, _ := os.Readlink(host + backup.Dir + "/x")
	leaked, _ := os.ReadDir(outside)
	if kept != backup.Dir+"/x.1/y" || target != outside || len(leaked) > 0 {
		t.Errorf("kept at %s, beside a link to %q", kept, target)
	}
}

func TestAnUnreadableFileIsNotPassedOver(t *testing.T) {
	local := t.TempDir()
	testkit.Must(t, os.MkdirAll(local+"/etc/x/sub", 0o755))
	testkit.Must(t, os.WriteFile(local+"/etc/x/sub/key", []byte("secret"), 0o600))
	treetest.EachRead(t, func(f *treetest.Fault) error {
		host := t.TempDir()
		_, err := backup.Keep(host+"/var", "/etc/x", f.Wrap(safefs.Dir(local)))
		if _, missing := os.Stat(host + backup.Dir + "/etc/x"); f.Hit() != (missing != nil) {
			t.Errorf("after %v, the copy: %v", err, missing)
		}
		return err
	})
}
