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
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// checkBootable refuses an unpacked image that a native host could not start.
func checkBootable(image tree.FS) error {
	if !hasProgram(image, "/usr/lib/systemd/systemd") && !hasProgram(image, "/lib/systemd/systemd") {
		return errors.New("it has no init, since there is no program /usr/lib/systemd/systemd: build it on a base that has systemd")
	}
	config, _ := tree.Read(image, "/etc/selinux/config")
	for line := range strings.Lines(string(config)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "SELINUX" && strings.EqualFold(strings.Trim(value, "\"' \t\r\n"), "enforcing") {
			return errors.New("its /etc/selinux/config says enforcing, and a native host has no SELinux labels: run this image on a bootc or rpm-ostree host")
		}
	}
	return nil
}

func hasProgram(image tree.FS, name string) bool {
	_, node, ok := tree.Stat(image, name)
	return ok && node.Type == layers.TypeFile && node.Mode&0o100 != 0
}

func findKernel(image *layerfs.Stack) (bootloader.Kernel, bool) {
	found, ok := kernel.Find(image)
	var files bootloader.Kernel
	if ok {
		files.Image, _ = image.Locate(found.Image)
	}
	if found.Initramfs != "" {
		files.Initramfs, _ = image.Locate(found.Initramfs)
	}
	return files, ok
}

// sharedKernel returns the name of a kernel that was copied from the same files
// of the same layers, or "". It spares most updates the hashing of both.
func (s *state) sharedKernel(files bootloader.Kernel) string {
	for _, slot := range []*slot{s.booted, s.staged, s.rollback} {
		if slot == nil || slot.Kernel == "" || !s.partition.HasKernel(slot.Kernel) {
			continue
		}
		if theirs, _ := findKernel(layerfs.Image(s.root, slot.Deployment)); theirs == files {
			return slot.Kernel
		}
	}
	return ""
}

// localLayer returns the running applier as a layer that fits on top of image.
func (h *Host) localLayer(image tree.FS) (store.Layer, error) {
	programs, err := h.Programs()
	if err != nil {
		return store.Layer{}, fmt.Errorf("the image has no applier, and the running one cannot stand in: %w: put hostlayer-init beside hostlayer-applier", err)
	}
	files, err := programs.Files(image)
	if err != nil {
		return store.Layer{}, err
	}
	return layerOf(files)
}

// layerOf returns a layer that is made on the host.
func layerOf(files []tarball.File) (store.Layer, error) {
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
	return store.Layer{DiffID: sum.Digest(), Needs: needs, Limit: backend.DeclaredLimit(needs), Read: read}, err
}
