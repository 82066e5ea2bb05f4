package ostree

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	repository = "/sysroot/ostree/repo"
	// layerRefs has a file for each layer that the tools have imported.
	layerRefs = repository + "/refs/heads/ostree/container/blob"
	// A checkout is hard links, but for its directories and symlinks: about one entry in this many.
	entriesPerInode = 4
	// bootSlack is what ostree wants in /boot beyond the files.
	bootSlack = 1 << 20
)

// plan works out what staging img takes, and refuses it if there is no room. The
// tools count only compressed bytes, and learn of a full /boot at shutdown.
func (h *Host) plan(img *backend.Candidate) (*backend.Plan, error) {
	plan := &backend.Plan{Estimated: img.Needs == nil}
	onRoot, counted := h.etcUsage(), map[string]bool{}
	for i, layer := range img.Manifest.Layers {
		ref := strings.Replace(layer.Digest.String(), ":", "_3A_", 1)
		if counted[ref] {
			continue
		}
		counted[ref] = true
		plan.Layers++
		unpacked := img.Unpacked(img.Config.RootFS.DiffIDs[i])
		own := unpacked.Entries/entriesPerInode + 1
		onRoot = onRoot.Plus(host.BlockNeeds(own))
		if _, err := os.Lstat(h.path(layerRefs + "/" + ref)); err != nil {
			plan.Missing++
			plan.Download += layer.Size
			onRoot = onRoot.Plus(unpacked.Usage)
		}
	}
	onRoot.Bytes += onRoot.Inodes * space.InodeBytes(h.Root.Dir)
	onVar := host.BlockNeeds(4)
	if plan.Estimated {
		h.Log.Warnf("%s does not declare its sizes, so the space check goes by an estimate", img.Ref)
	} else {
		onVar = onVar.Plus(img.Needs.StateFiles)
	}
	plan.Space = space.Measure([]space.Need{
		{Dir: h.Root.Dir, Usage: onRoot},
		{Dir: h.Root.Boot, Usage: layers.Usage{Bytes: h.newKernelSize(img.Needs) + bootSlack, Inodes: 8}},
		{Dir: h.path("var"), Usage: onVar},
	}, img.Request.MinFree)
	// Ostree stops a pull part way at a reserve of its own, which no request can lower.
	reserve := h.repositoryReserve()
	plan.Space[0].Reserve = max(plan.Space[0].Reserve, reserve)
	for _, unknown := range plan.Space.Unknown() {
		h.Log.Warnf("%s cannot report its free space, so it is not checked", unknown.Dir)
	}
	if err := plan.Space.Err(); err != nil {
		full := backend.NoSpace(err)
		full.OwnReserve = fmt.Sprintf("ostree's own is %s, set in %s/config", space.Format(reserve), repository)
		return nil, full
	}
	return plan, nil
}

// etcUsage stands for the new deployment's /etc, which is a copy.
func (h *Host) etcUsage() (usage layers.Usage) {
	if err := tree.Walk(safefs.Dir(h.Root.Top), "/etc", func(_ string, node tree.Node) error {
		usage = usage.Plus(tarball.FileUsage(max(node.Size, 1)))
		return nil
	}); err != nil {
		h.Log.Warnf("the size of /etc is not known in full: %v", err)
	}
	return usage
}

// newKernelSize is 0 where the booted deployment has the same kernel and
// initramfs, which ostree shares. Those of a foreign image are taken to be as large as the booted ones.
func (h *Host) newKernelSize(needs *layers.Needs) int64 {
	booted := adopt.Image(h.Root.Top)
	found, _ := kernel.Find(booted)
	if needs == nil {
		image, _ := booted.Lstat(found.Image)
		initramfs, _ := booted.Lstat(found.Initramfs)
		return image.Size + initramfs.Size
	}
	same := func(name string, want layers.BootFile) bool {
		if node, _ := booted.Lstat(name); node.Size != want.Size || want.Size == 0 {
			return node.Size == want.Size
		}
		sum, err := safefs.Sum(booted, name)
		return err == nil && sum == want.SHA256
	}
	if same(found.Image, needs.Kernel) && same(found.Initramfs, needs.Initramfs) {
		return 0
	}
	return needs.Kernel.Size + needs.Initramfs.Size
}

func (h *Host) repositoryReserve() int64 {
	config, _ := os.ReadFile(h.path(repository + "/config"))
	var stat unix.Statfs_t
	_ = unix.Statfs(h.Root.Dir, &stat) // An unknown size has no reserve.
	return reserveOf(string(config), int64(stat.Blocks)*stat.Bsize)
}

// reserveOf reads a repository's config. A size that is not zero outranks the percentage of total.
func reserveOf(config string, total int64) int64 {
	if size := regexp.MustCompile(`(?m)^\s*min-free-space-size\s*=\s*0*([1-9]\d{0,6})([MGT])B`).FindStringSubmatch(config); size != nil {
		count, _ := strconv.ParseInt(size[1], 10, 64)
		return count << (20 + 10*strings.Index("MGT", size[2]))
	}
	percent := int64(3)
	if given := regexp.MustCompile(`(?m)^\s*min-free-space-percent\s*=\s*(\d\d?)\s*$`).FindStringSubmatch(config); given != nil {
		percent, _ = strconv.ParseInt(given[1], 10, 64)
	}
	return total / 100 * percent
}
