package native

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/live"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// move returns the booted deployment and the next to boot.
func (h *Host) move() (*live.Move, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	m := &live.Move{Root: h.Root, From: s.booted.Deployment, To: cmp.Or(s.staged, s.booted).Deployment, Log: h.Log}
	m.Top, err = mountedAt(h.Root, m.From)
	return m, err
}

// Compare implements backend.Switcher.
func (h *Host) Compare(context.Context) (*backend.Difference, error) {
	m, err := h.move()
	if err != nil {
		return nil, err
	}
	difference, err := m.Compare()
	if err != nil {
		return nil, err
	}
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	other, err := s.otherArguments(m.To.Number)
	if other {
		difference.NoSoftReboot = "the host's own kernel arguments change"
	}
	return difference, err
}

// CompareImage implements backend.Switcher.
func (h *Host) CompareImage(_ context.Context, src *backend.Candidate) (*backend.Difference, error) {
	m, err := h.move()
	if err != nil {
		return nil, err
	}
	m.To = &sysroot.Deployment{DiffIDs: src.DiffIDs()}
	for _, layer := range src.Layers {
		if !h.store().Has(layer.DiffID) {
			return nil, nil
		}
		m.To.Layers = append(m.To.Layers, store.Locate(layer.DiffID))
	}
	image := layerfs.Image(h.Root, m.To)
	contents, err := tree.ReadContents(image)
	if err == nil {
		m.To.KernelArguments, err = kargsd.Read(image, src.Config.Architecture, contents.Summary.KernelArguments)
	}
	if err != nil {
		return nil, err
	}
	return m.Compare()
}

// BeginSwitch implements backend.Switcher.
func (h *Host) BeginSwitch(ctx context.Context, difference *backend.Difference) (backend.Switch, error) {
	m, err := h.move()
	if err != nil {
		return nil, err
	}
	return m, m.Begin(ctx, difference.Changes)
}

// PrepareSoftReboot implements backend.Switcher. hostlayer-next-root.service mounts the root, once all else has stopped.
func (h *Host) PrepareSoftReboot(d *backend.Deployment) (undo func(), err error) {
	note := h.Root.RunPath(sysroot.NextRootFile)
	if err = os.MkdirAll(filepath.Dir(note), 0o700); err == nil {
		err = host.WriteDocument(note, &sysroot.NextRoot{Format: host.FormatVersion, Number: d.Number, Digest: d.Digest})
	}
	return func() { _ = os.Remove(note) }, err
}
