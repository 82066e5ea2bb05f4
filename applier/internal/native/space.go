package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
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
	onBoot := s.loader.Needs(s.newKernelSize(src))
	plan.OnBoot = onBoot
	plan.Space = space.Measure([]space.Need{{Dir: h.Root.Dir, Usage: onRoot}, {Dir: s.partition.Dir, Usage: onBoot}}, src.Request.MinFree)

	// A real run has collected its garbage by now, and a dry one counts it as gone.
	g, err := s.garbage(sweep{spare: src.Layers})
	if err != nil {
		return nil, err
	}
	freedOnRoot, freedOnBoot := s.diskUsage(g)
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

// advise adds to a refusal what a collection would free, beyond the garbage that is counted already.
func (s *state) advise(refusal error, counted garbage) error {
	full := backend.NoSpace(refusal)
	countedOnRoot, countedOnBoot := s.diskUsage(counted)
	frees := func(plan sweep) string {
		g, _ := s.garbage(plan)
		onRoot, onBoot := s.diskUsage(g)
		bytes, bootBytes := onRoot.Bytes-countedOnRoot.Bytes, onBoot.Bytes-countedOnBoot.Bytes
		if bytes <= 0 && bootBytes <= 0 {
			return "nothing"
		}
		return fmt.Sprintf("%s and %d inodes in %s and %s in %s",
			space.Format(bytes), onRoot.Inodes-countedOnRoot.Inodes, s.root.Dir, space.Format(bootBytes), s.partition.Dir)
	}
	if len(s.entries) > 0 {
		full.GCFrees, full.RollbackFrees = frees(sweep{}), frees(sweep{dropRollback: true})
	}
	for _, d := range s.slots {
		if d.pinned && d != s.booted && d != s.staged {
			full.Pinned, full.PinsFree = append(full.Pinned, d.Number), frees(sweep{dropPinned: true, dropRollback: s.rollback != nil && s.rollback.pinned})
		}
	}
	return full
}

func sameFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

const (
	// ownDirs counts a deployment's own directory, and five for mounting it.
	ownDirs = 6
	// documentBytes is the share of a layer in deployment.json, and of what else is there.
	documentBytes = 256
	// A new host has hostlayer's directories, mount points, state roots, hidden
	// host keys and the store's scratch files.
	installInodes = 48
)

// rootNeeds returns the most that staging src and its first activation take of the root filesystem.
func (h *Host) rootNeeds(s *state, src *backend.Candidate, installing bool) (layers.Usage, error) {
	wanted, image := src.Layers, s.partialImage(src)
	hasInit, _ := hasProgram(image, layers.InitPath)
	hasApplier, _ := hasProgram(image, layers.ApplierPath)
	if (src.Needs == nil || src.Needs.Init == 0) && (!hasInit || !hasApplier) {
		// If the programs are missing, staging says so once it is sure to need them.
		if local, err := h.localLayer(image); err == nil {
			wanted = append(slices.Clone(wanted), local)
		}
	}
	later, err := s.deploymentNeeds(src, image, len(wanted))
	if err != nil {
		return later, err
	}
	later = later.Plus(s.stateNeeds(src)).Plus(s.followNeeds(src))
	if s.booted != nil && len(src.Layers) > 0 {
		later = later.Plus(etcmerge.LikelyNeeds(s.root, s.booted.Deployment, s.booted.has(src.Layers[0])))
	}
	kept, scratch := h.store().Needs(wanted)
	// The store's scratch files are gone before the deployment is written.
	later.Bytes = max(later.Bytes, scratch)
	total := kept.Plus(later).Plus(h.Root.ReserveNeeds())
	if installing {
		total = total.Plus(host.BlockNeeds(installInodes))
	} else {
		total = total.Plus(h.Root.RecordNeeds())
	}
	if installing && src.Needs != nil {
		total = total.Plus(src.Needs.Seed)
	}
	total.Bytes += total.Inodes * space.InodeBytes(h.Root.Dir)
	return total, nil
}

// deploymentNeeds counts a deployment's directory, with the /etc that it gets at its first activation.
func (s *state) deploymentNeeds(src *backend.Candidate, image *layerfs.Stack, layerCount int) (layers.Usage, error) {
	need, err := etcmerge.Needs(s.root)
	if err != nil {
		return need, fmt.Errorf("measure the local changes in /etc: %w", err)
	}
	// Accounts come from the base and from the last layer.
	if last := len(src.Layers) - 1; s.booted != nil && last >= 0 && (!s.booted.has(src.Layers[0]) || !s.booted.has(src.Layers[last])) {
		need = need.Plus(etcmerge.AccountNeeds(s.root, s.booted.Deployment))
	}
	for _, dir := range slices.Concat(activate.APIDirs(), []string{"/sysroot", "/boot", "/tmp"}, layers.StateRoots()) {
		if _, err := image.Lstat(dir); err != nil {
			need = need.Plus(host.BlockNeeds(1))
		}
	}
	// Each layer has a link, which is too long for its inode. The record has a copy. The spare, the kept link and the note of the entry take no block.
	count := int64(layerCount)
	return need.Plus(host.BlockNeeds(ownDirs + count)).Plus(layers.Usage{Bytes: 2 * tarball.Blocks((count+4)*documentBytes), Inodes: 5}), nil
}

// followNeeds estimates derived files, and what is new in the base's state directories.
func (s *state) followNeeds(src *backend.Candidate) layers.Usage {
	seed := cmp.Or(src.Needs, &layers.Needs{}).Seed
	if s.booted == nil {
		return activate.FollowEstimate(s.root, nil, seed, true)
	}
	return activate.FollowEstimate(s.root, s.booted.Deployment, seed, len(src.Layers) > 0 && !s.booted.has(src.Layers[0]))
}

func (d *slot) has(layer backend.Layer) bool {
	return slices.Contains(d.Layers, store.Locate(layer.DiffID))
}

func (s *state) surveyState(d *sysroot.Deployment) (statefiles.Survey, error) {
	job, err := activate.StateFiles(s.root, d, s.root.StatePath("/"), nil)
	if err != nil {
		return statefiles.Survey{}, err
	}
	return job.Survey()
}

// stateNeeds counts the declared state files but those that are in place from a
// layer that stays, and the copies that are saved of changed ones.
func (s *state) stateNeeds(src *backend.Candidate) (need layers.Usage) {
	if src.Needs != nil {
		need = src.Needs.StateFiles
	}
	paths := need.Inodes
	if s.booted != nil && statefiles.HasLedger(s.root.StatePath("/")) {
		// An image that cannot be read leaves the declared figure, and may not stand in the way of the one that fixes it.
		survey, _ := s.surveyState(s.booted.Deployment)
		booted, next := layerfs.Image(s.root, s.booted.Deployment), s.partialImage(src)
		for _, entry := range survey.Placed {
			file, _ := booted.Locate(entry.ShipPath())
			same, err := next.Locate(entry.ShipPath())
			if cost := statefiles.Cost(entry); err == nil && (same == file || entry.Type == layers.TypeDir) {
				need = layers.Usage{Bytes: max(0, need.Bytes-cost.Bytes), Inodes: max(0, need.Inodes-1)}
			}
		}
		paths = max(paths, int64(len(survey.Placed))+survey.Missing.Inodes)
		need = need.Plus(survey.Saving)
	}
	if paths == 0 {
		return need
	}
	return need.Plus(statefiles.LedgerNeeds(s.root.StatePath("/"), paths))
}

// checkActivation measures again, now that the image tells which local files
// are in the way of its state files, and which of its paths need the host's IDs.
func (st *staging) checkActivation(context.Context) error {
	following, err := activate.FollowNeeds(st.Root, cmp.Or(st.s.booted, &slot{}).Deployment, st.d, st.contents)
	if err != nil {
		return fmt.Errorf("measure what the base adds: %w", err)
	}
	if st.seed != nil {
		return st.checkRoom(space.Need{Dir: st.Root.Dir, Usage: following.Plus(cmp.Or(st.src.Needs, &layers.Needs{}).Seed)})
	}
	copies, err := st.checkAccounts()
	if err != nil {
		return err
	}
	if copies = copies.Plus(following); copies.Inodes == 0 && st.src.Needs != nil && st.src.Needs.StateFiles.Inodes == 0 {
		return nil
	}
	survey, err := st.s.surveyState(st.d)
	if err != nil {
		return fmt.Errorf("measure the state files: %w", err)
	}
	need, err := st.s.deploymentNeeds(st.src, layerfs.Image(st.Root, st.d), len(st.d.Layers))
	if err != nil {
		return err
	}
	return st.checkRoom(space.Need{Dir: st.Root.Dir, Usage: need.Plus(copies).Plus(survey.Missing).Plus(survey.Saving)})
}

// checkRoom is a space check after the pull.
func (st *staging) checkRoom(need space.Need) error {
	if err := space.Measure([]space.Need{need}, st.src.Request.MinFree).Err(); err != nil {
		// The layers that were just pulled are about to go in any case.
		counted, _ := st.s.garbage(sweep{})
		return st.s.advise(err, counted)
	}
	return nil
}
