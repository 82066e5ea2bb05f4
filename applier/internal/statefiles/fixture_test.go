package statefiles_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// files describes a tree: "dir", "-> symlink's target", "= hard link's target", or a file's text.
type files map[string]string

type host struct {
	t   *testing.T
	dir string
	log bytes.Buffer
}

func newHost(t *testing.T) *host { return &host{t: t, dir: testkit.Scratch(t)} }

func write(t *testing.T, name, text string) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testkit.Must(t, os.WriteFile(name, []byte(text), 0o644))
}

func (h *host) write(name, text string) { write(h.t, h.dir+name, text) }

func (h *host) job(deployment string, image files) *statefiles.Job {
	dir, record := h.t.TempDir(), layers.Record{Config: "test"}
	for name, text := range image {
		e := layers.Entry{Path: name, Type: layers.TypeFile, Mode: 0o644, UID: os.Geteuid(), GID: os.Getegid()}
		if target, ok := strings.CutPrefix(text, "= "); ok {
			e.Type, e.Target, text = layers.TypeHardlink, target, image[target]
		}
		if target, ok := strings.CutPrefix(text, "-> "); ok {
			e.Type, e.Target = layers.TypeSymlink, target
		} else if text == "dir" {
			e.Type, e.Mode = layers.TypeDir, 0o750
		} else {
			e.Size, e.SHA256 = int64(len(text)), fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
			write(h.t, dir+e.ShipPath(), text)
		}
		record.Paths = append(record.Paths, e)
		// The base has these, so that they are the test's own when it runs without root.
		testkit.Must(h.t, os.MkdirAll(filepath.Dir(dir+name), 0o755))
	}
	return &statefiles.Job{
		Image: safefs.Dir(dir), Contents: &layers.Contents{Records: []layers.Record{record}}, Deployment: deployment,
		Host: safefs.Dir(h.dir), Dest: safefs.Dir(h.dir), Log: notice.New(&h.log),
	}
}

func (h *host) sync(deployment string, image files) {
	h.t.Helper()
	testkit.Must(h.t, h.job(deployment, image).Sync())
}

// read describes what is below dir.
func (h *host) read(dir string) files {
	all, fsys := files{}, safefs.Dir(h.dir)
	testkit.Must(h.t, tree.Walk(fsys, dir, func(name string, node tree.Node) error {
		data, _ := fsys.ReadFile(name)
		all[name] = map[layers.Type]string{layers.TypeDir: "dir", layers.TypeSymlink: "-> " + node.Target, layers.TypeFile: string(data)}[node.Type]
		return nil
	}))
	return all
}

func (h *host) expect(dir string, want files) {
	h.t.Helper()
	if got := h.read(dir); !maps.Equal(got, want) {
		h.t.Fatalf("%s holds\n%q, want\n%q\n%s", dir, got, want, &h.log)
	}
}

// savedTexts returns the sorted texts of the saved files.
func (h *host) savedTexts() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Values(h.read(backup.Dir))), func(text string) bool { return text == "dir" })
}

func (h *host) expectSaved(want ...string) {
	h.t.Helper()
	if got := h.savedTexts(); !slices.Equal(got, want) {
		h.t.Fatalf("saved %q, want %q", got, want)
	}
}
