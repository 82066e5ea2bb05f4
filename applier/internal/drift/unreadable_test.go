package drift_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/tree/treetest"
	"github.com/hostlayer/hostlayer/layers"
)

func TestAReadErrorIsNoDriftAndLosesNoFile(t *testing.T) {
	const name = "/etc/app/conf"
	holding := func(text string) string {
		dir := t.TempDir()
		testkit.Must(t, os.MkdirAll(filepath.Dir(dir+name), 0o755))
		testkit.Must(t, os.WriteFile(dir+name, []byte(text), 0o644))
		return dir
	}
	image := safefs.Dir(holding("image"))
	contents := &layers.Contents{
		Records: []layers.Record{{Paths: []layers.Entry{{Path: name, Type: layers.TypeFile}}}},
		Summary: layers.Summary{Units: []layers.Unit{{Name: "a.service", Enabled: new(false), Masked: new(false)}}},
	}
	treetest.EachRead(t, func(f *treetest.Fault) error {
		top := holding("local")
		host := &drift.Host{
			State: &statefiles.Job{Image: f.Wrap(image), Contents: contents, Dest: safefs.Dir(top), Log: notice.New(io.Discard)},
			Etc:   safefs.Dir(top + "/etc"), View: func() tree.FS { return f.Wrap(safefs.Dir(top)) },
		}
		findings, err := host.Check()
		if err == nil {
			err = host.Restore(findings)
		}
		now, _ := os.ReadFile(top + name)
		saved, _ := os.ReadFile(top + backup.Dir + name)
		restored := string(now) == "image" && string(saved) == "local"
		if !restored && (err == nil || string(now) != "local") {
			t.Errorf("after %v the file holds %q, and the copy %q", err, now, saved)
		}
		return err
	})
}
