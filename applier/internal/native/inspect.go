package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// checkBootable says why a native host could not start an unpacked image.
func checkBootable(image tree.FS) (problem, err error) {
	if found, err := hasProgram(image, "/usr/lib/systemd/systemd", "/lib/systemd/systemd"); !found {
		return errors.New("it has no init, since there is no program /usr/lib/systemd/systemd: build it on a base that has systemd"), err
	}
	config, err := tree.Read(image, "/etc/selinux/config")
	for line := range strings.Lines(string(config)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "SELINUX" && strings.EqualFold(strings.Trim(value, "\"' \t\r\n"), "enforcing") {
			return errors.New("its /etc/selinux/config says enforcing, and a native host has no SELinux labels: run this image on a bootc or rpm-ostree host"), nil
		}
	}
	return nil, tree.IgnoreMissing(err)
}

// hasProgram reports whether one of names is a program.
func hasProgram(image tree.FS, names ...string) (bool, error) {
	for _, name := range names {
		if _, node, err := tree.Stat(image, name); err != nil || node.Type == layers.TypeFile && node.Mode&0o100 != 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// findKernel leaves Image empty where there is no kernel.
func findKernel(image *layerfs.Stack) (files bootloader.Kernel, err error) {
	found, err := kernel.Find(image)
	if err == nil && found.Image != "" {
		files.Image, err = image.Locate(found.Image)
	}
	if err == nil && found.Initramfs != "" {
		files.Initramfs, err = image.Locate(found.Initramfs)
	}
	return files, err
}

// sharedKernel returns the name of a kernel that was copied from the same files
// of the same layers, or "". It spares most updates the hashing of both.
func (s *state) sharedKernel(files bootloader.Kernel) string {
	for _, slot := range []*slot{s.booted, s.staged, s.rollback} {
		if slot == nil || slot.Kernel == "" || !s.partition.HasKernel(slot.Kernel) {
			continue
		}
		if theirs, err := findKernel(layerfs.Image(s.root, slot.Deployment)); err == nil && theirs == files {
			return slot.Kernel
		}
	}
	return ""
}

// localLayer returns the running applier as a layer that fits on top of image.
func (h *Host) localLayer(image tree.FS) (backend.Layer, error) {
	programs, err := h.Programs()
	if err != nil {
		return backend.Layer{}, fmt.Errorf("the image has no applier, and the running one cannot stand in: %w: put hostlayer-init beside hostlayer-applier", err)
	}
	files, err := programs.Files(image)
	if err != nil {
		return backend.Layer{}, err
	}
	return layerOf(files)
}

// layerOf returns a layer that is made on the host.
func layerOf(files []tarball.File) (backend.Layer, error) {
	sum := digest.SHA256.Digester()
	needs, err := tarball.Write(sum.Hash(), files)
	read := func(_ context.Context, use func(io.Reader) error) error {
		tar, w := io.Pipe()
		go func() {
			_, err := tarball.Write(w, files)
			w.CloseWithError(err)
		}()
		return errors.Join(use(tar), tar.Close())
	}
	return backend.Layer{DiffID: sum.Digest(), Needs: needs, Limit: backend.DeclaredLimit(needs), Read: read}, err
}
