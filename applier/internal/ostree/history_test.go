package ostree

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestWhatBecameOfAnUpdate(t *testing.T) {
	for name, c := range map[string]struct {
		booted        string
		begun         bool
		trial, failed bool
	}{
		"it booted":                            {booted: "new", trial: true},
		"the tool reports its index":           {booted: "index", trial: true},
		"the old image booted":                 {booted: "old", failed: true},
		"its pull was cut off":                 {booted: "old", begun: true},
		"another program has updated the host": {booted: "other"},
	} {
		h := &Host{Root: host.Running(t.TempDir())}
		s := &state{State: &tool.State{Booted: &tool.Deployment{Digest: c.booted}}, history: &history{
			Images: []*image{{Digest: "new", IndexDigest: "index"}},
			Update: &update{From: "old", To: "new", Boot: "an earlier one", Begun: c.begun},
		}}
		if h.observe(s); h.onTrial(s) != c.trial || (s.Failed == "new") != c.failed {
			t.Errorf("%s: the update is %+v, and %q failed", name, s.Update, s.Failed)
		}
	}
}

func TestADamagedHistoryIsDroppedAndANewerOneRefused(t *testing.T) {
	h := &Host{Root: host.Running(t.TempDir())}
	testkit.Must(t, os.MkdirAll(filepath.Dir(h.path(historyPath)), 0o755))
	testkit.Must(t, os.WriteFile(h.path(historyPath), []byte(`{"format": 1, "failed": "a", "images": 3}`), 0o600))
	if past, err := h.readHistory(); err != nil || past.Failed != "" {
		t.Errorf("a damaged history gives %+v (%v)", past, err)
	}
	testkit.Must(t, os.WriteFile(h.path(historyPath), []byte(`{"format": 99}`), 0o600))
	if _, err := h.readHistory(); err == nil || !strings.Contains(err.Error(), "newer hostlayer-applier") {
		t.Errorf("a newer history gives %v", err)
	}
}
