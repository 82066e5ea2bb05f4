package health_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// tree makes files, and links of those whose text starts with a slash.
func tree(t *testing.T, files map[string]string) safefs.Dir {
	t.Helper()
	top := t.TempDir()
	for name, text := range files {
		testkit.Must(t, os.MkdirAll(filepath.Dir(top+name), 0o755))
		if strings.HasPrefix(text, "/") {
			testkit.Must(t, os.Symlink(text, top+name))
		} else {
			testkit.Must(t, os.WriteFile(top+name, []byte(text), 0o644))
		}
	}
	return safefs.Dir(top)
}

func TestChangedUnits(t *testing.T) {
	const etc, usr = "/etc/systemd/system/", "/usr/lib/systemd/system/"
	changes, err := health.Changed(tree(t, map[string]string{
		usr + "same.service": "a", usr + "edited.service": "a", usr + "enabled.service": "a",
		usr + "tpl@.service": "a", etc + "lost.service.d/a.conf": "a",
	}), tree(t, map[string]string{
		usr + "same.service": "a", usr + "edited.service": "b", usr + "enabled.service": "a",
		usr + "tpl@.service": "b", etc + "new.timer": "a", etc + "pre-.service.d/a.conf": "a",
		etc + "multi-user.target.wants/enabled.service": usr + "enabled.service",
		etc + "same.service.d/README":                   "no drop-in",
	}))
	testkit.Must(t, err)
	for unit, want := range map[string]bool{
		"edited.service": true, "enabled.service": true, "tpl@one.service": true, "lost.service": true, "new.timer": true, "pre-fix.service": true,
		"same.service": false, "prefix.service": false, "new.service": false, "multi-user.target": false,
	} {
		if changes.Has(unit) != want {
			t.Errorf("%s: changed is %v", unit, !want)
		}
	}
}
