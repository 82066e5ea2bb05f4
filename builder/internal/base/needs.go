package base

import (
	"archive/tar"

	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Needs returns the base's part of an image's needs: Layers, Kernel, Initramfs and Seed.
func (ix *Index) Needs() layers.Needs {
	needs := layers.Needs{Layers: make([]layers.LayerNeeds, len(ix.slots)), Seed: ix.seed()}
	for i, s := range ix.slots {
		needs.Layers[i] = s.index.needs
	}
	if found, ok := kernel.In(ix); ok {
		needs.Kernel = ix.bootFile(found.Image)
		if found.Initramfs != "" {
			needs.Initramfs = ix.bootFile(found.Initramfs)
		}
	}
	return needs
}

func (ix *Index) bootFile(name string) layers.BootFile {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	n := ix.root.find(name)
	return layers.BootFile{Size: n.size, SHA256: n.sum}
}

// seed counts each name of a hard link, since a copy need not keep them linked.
func (ix *Index) seed() layers.Usage {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if ix.seedUsage != nil {
		return *ix.seedUsage
	}
	var meter tarball.Meter
	count := func(name string, n tree.Node) {
		head := tar.Header{Typeflag: tar.TypeReg, Name: name, Size: n.Size, Linkname: n.Target}
		if n.Type == layers.TypeDir {
			head.Typeflag = tar.TypeDir
		}
		meter.Count(&head)
	}
	for _, dir := range layers.StateRoots() {
		if n, ok := ix.Node(dir); ok && n.Type == layers.TypeDir {
			count(dir, n)
			tree.Each(ix, dir, count)
		}
	}
	ix.seedUsage = new(meter.Needs().Usage)
	return *ix.seedUsage
}
