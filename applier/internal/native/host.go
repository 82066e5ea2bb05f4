package native

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Host is a native host. The program must have called store.Init.
type Host struct {
	Root *sysroot.Root
	Log  *notice.Log
	// Programs finds what to stack on an image that has no applier.
	Programs func() (hostfiles.Programs, error)
}

func (h *Host) store() *store.Store { return store.New(h.Root) }

// Paths implements backend.Backend.
func (h *Host) Paths() *host.Root { return &h.Root.Root }

// Lock implements backend.Backend. The lock is on hostlayer's directory itself,
// which only root can open, so it takes no space.
func (h *Host) Lock(ctx context.Context) (unlock func(), err error) {
	if _, err := h.settings(); err != nil && !host.IsDamaged(err) {
		return nil, err
	}
	return h.lock(ctx)
}

func (h *Host) lock(ctx context.Context) (unlock func(), err error) {
	if err := store.CheckWritable(h.Root.Path()); err != nil {
		return nil, err
	}
	return host.Lock(ctx, h.Root.Path(), h.Log)
}

// Files implements backend.Backend.
func (h *Host) Files() (tree.FS, error) {
	if h.Root.Live {
		return safefs.Dir(h.Root.Top), nil
	}
	booted, err := h.Root.Booted()
	if booted == nil {
		return layerfs.View(), host.AsRoot(err)
	}
	return layerfs.Host(h.Root, booted), nil
}

// Open implements backend.Backend.
func (h *Host) Open(ctx context.Context, request backend.Request) (*backend.Candidate, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	return h.open(ctx, s, request)
}

// registryDirs hold a host's signature policy, logins, mirrors and certificates.
var registryDirs = []string{"/etc/containers", "/etc/docker/certs.d", "/etc/hostlayer", "/etc/ostree"}

func (h *Host) open(ctx context.Context, s *state, request backend.Request) (*backend.Candidate, error) {
	return backend.Open(ctx, request, backend.Site{Live: h.Root.Live, NeedsKernel: s.loader.StartsKernel(), Settings: s.registrySettings, Log: h.Log})
}

// registrySettings returns a root under which an offline host's registry settings
// are found. They are inside its layers, and its policy must hold there too,
// so links to them are gathered in a temporary folder.
func (s *state) registrySettings() (root string, remove func(), err error) {
	current := cmp.Or(s.booted, s.staged)
	if current == nil {
		return s.root.Dir, func() {}, nil
	}
	view, physical := layerfs.Host(s.root, current.Deployment), layerfs.View(s.root.Dir)
	own, err := locateFiles(view)
	if err != nil || len(own) == 0 {
		return s.root.Dir, func() {}, err
	}
	files, err := locateFiles(physical)
	if err != nil {
		return "", nil, err
	}
	maps.Copy(files, own)
	if root, err = os.MkdirTemp("", "hostlayer-settings-"); err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.RemoveAll(root) }
	for name, file := range files {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(root+name), 0o700), os.Symlink(file, root+name))
	}
	if err != nil {
		remove()
	}
	return root, remove, err
}

// locateFiles maps each file below registryDirs to the real file that holds it.
func locateFiles(stack *layerfs.Stack) (map[string]string, error) {
	files := map[string]string{}
	for _, dir := range registryDirs {
		top, node, err := tree.Stat(stack, dir)
		if node.Exists() {
			err = tree.Walk(stack, top, func(name string, _ tree.Node) error {
				resolved, node, err := tree.Stat(stack, name)
				if node.Type == layers.TypeFile {
					files[filepath.Join(dir, name[len(top):])], err = stack.Locate(resolved)
				}
				return err
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
