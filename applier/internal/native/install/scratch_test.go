package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestOnlyWhatAKilledInstallLeftIsSwept(t *testing.T) {
	testkit.NeedRealRoot(t)
	parent := t.TempDir()
	killed, running := scratchPrefix+newLayout(512).rootID, scratchPrefix+newLayout(512).rootID
	remove, err := makeScratch(filepath.Join(parent, running))
	testkit.Must(t, err)
	defer remove()
	stays := map[string]bool{killed: false, running: true, scratchPrefix + "test": true}
	for name := range stays {
		testkit.Must(t, os.MkdirAll(filepath.Join(parent, name, rootDir), 0o755))
	}
	sweepScratch(parent)
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(parent, name)); (err == nil) != want {
			t.Errorf("%s should stay: %t; got %v", name, want, err)
		}
	}
}
