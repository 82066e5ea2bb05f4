package native

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/layers"
)

// foreignKernel is assumed for a kernel and initramfs of unknown size.
const foreignKernel = 128 << 20

// plan works out what staging src takes, and refuses it if there is no room. It writes nothing.
func (h *Host) plan(s *state, src *backend.Candidate, installing bool) (*backend.Plan, error) {
	plan := &backend.Plan{Layers: len(src.Layers), Estimated: src.Needs == nil}
	for _, layer := range h.store().Missing(src.Layers) {
		plan.Missing++
		plan.Download += src.Stored[layer.DiffID]
	}
	onRoot, err := h.rootNeeds(s, src, installing)
	if err != nil {
		return nil, err
	}
	onBoot := layers.Usage{Bytes: 4 * block, Inodes: 4}
	if !s.settings.NoBootloader {
		onBoot = s.partition.Needs(s.newKernelSize(src), runtime.GOARCH)
	}
	plan.Space = space.Measure([]space.Need{{Dir: h.Root.Dir, Usage: onRoot}, {Dir: s.partition.Dir, Usage: onBoot}}, src.Request.MinFree)

	// A real run has collected its garbage by now, and a dry one counts it as gone.
	g, err := s.garbage(sweep{spare: src.Layers})
	if err != nil {
		return nil, err
	}
	freedOnRoot, freedOnBoot := s.weigh(g)
	// An install has made hostlayer's directory for its lock, and its needs count that.
	if home := new(unix.Stat_t); installing && unix.Lstat(h.Root.Path(), home) == nil {
		freedOnRoot = freedOnRoot.Plus(layers.Usage{Bytes: home.Blocks * 512, Inodes: 1})
	}
	credit(plan.Space, h.Root.Dir, freedOnRoot)
	credit(plan.Space, s.partition.Dir, freedOnBoot)
	if err := plan.Space.Err(); err != nil {
		return nil, s.advise(err, g)
	}
	return plan, nil
}

// newKernelSize returns the bytes of the image's kernel and initramfs, or 0 if
// the boot partition seems to have them. Staging checks again with the real files.
func (s *state) newKernelSize(src *backend.Candidate) int64 {
	var size int64
	if n := src.Needs; n == nil {
		for _, layer := range src.Layers {
			size = min(size+layer.Needs.Bytes/4, foreignKernel)
		}
	} else if size = n.Kernel.Size + n.Initramfs.Size; n.Kernel.SHA256 != "" && (n.Initramfs.SHA256 != "" || n.Initramfs.Size == 0) {
		if s.partition.HasKernel(bootloader.KernelName(n.Kernel.SHA256, n.Initramfs.SHA256)) {
			return 0
		}
		return size
	}
	if files, err := findKernel(s.partialImage(src)); err == nil && files.Image != "" && s.sharedKernel(files) != "" && (src.Needs == nil || files.Size() == size) {
		return 0
	}
	return size
}

// partialImage shows those layers of src that are on the host already.
func (s *state) partialImage(src *backend.Candidate) *layerfs.Stack {
	dirs := make([]string, len(src.Layers))
	for i, layer := range src.Layers {
		dirs[i] = s.root.Path(store.Locate(layer.DiffID).Dir)
	}
	return layerfs.View(dirs...)
}

func credit(plan space.Plan, dir string, freed layers.Usage) {
	for _, fs := range plan {
		if !sameFilesystem(fs.Dir, dir) {
			continue
		}
		if fs.FreeBytes != nil {
			*fs.FreeBytes += freed.Bytes
		}
		if fs.FreeInodes != nil {
			*fs.FreeInodes += freed.Inodes
		}
	}
}

// advise adds to a refusal what would help, beyond the garbage that is counted already.
func (s *state) advise(refusal error, counted garbage) error {
	const cure = "free some space, or lower the reserve with --min-free"
	if len(s.entries) == 0 {
		return fmt.Errorf("%w\n%s", refusal, cure)
	}
	countedOnRoot, countedOnBoot := s.weigh(counted)
	win := func(plan sweep) string {
		g, _ := s.garbage(plan)
		onRoot, onBoot := s.weigh(g)
		bytes, bootBytes := onRoot.Bytes-countedOnRoot.Bytes, onBoot.Bytes-countedOnBoot.Bytes
		if bytes <= 0 && bootBytes <= 0 {
			return "nothing"
		}
		return fmt.Sprintf("%s and %d inodes in %s and %s in %s",
			space.Format(bytes), onRoot.Inodes-countedOnRoot.Inodes, s.root.Dir, space.Format(bootBytes), s.partition.Dir)
	}
	return fmt.Errorf("%w\n`hostlayer-applier gc` would win %s\n`hostlayer-applier gc --rollback` would win %s\n%s",
		refusal, win(sweep{}), win(sweep{dropRollback: s.checkDropRollback() == nil}), cure)
}
