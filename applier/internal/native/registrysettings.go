package native

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// registryDirs hold a host's signature policy, logins, mirrors and certificates.
var registryDirs = []string{"/etc/containers", "/etc/docker/certs.d", "/etc/hostlayer", "/etc/ostree"}

func (h *Host) open(ctx context.Context, s *state, request backend.Request) (*backend.Candidate, error) {
	return backend.Open(ctx, request, backend.Site{Live: h.Root.Live, NeedsKernel: !s.settings.NoBootloader, Settings: s.registrySettings, Log: h.Log})
}

// registrySettings returns a root under which an offline host's registry settings
// are found. They are inside its layers, and its policy must hold there too,
// so links to them are gathered in a temporary folder.
func (s *state) registrySettings() (root string, remove func(), err error) {
	current := s.booted
	if current == nil {
		current = s.staged
	}
	if current == nil {
		return s.root.Dir, func() {}, nil
	}
	host, physical := layerfs.Host(s.root, current.Deployment), layerfs.View(s.root.Dir)
	own, err := locateFiles(host)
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
