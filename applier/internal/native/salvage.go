package native

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/layers"
)

// This file works out what a lost record or entry said from what is left, so
// that no command stops at it, and no collection takes its deployment for garbage.

// unknown stands for the name or the digest of an image that nothing tells any more.
const unknown = "unknown"

// salvageSettings takes the host's kernel arguments from a command line that has them.
func (h *Host) salvageSettings(cause error) (settings sysroot.Settings, err error) {
	settings.NoBootloader, _ = host.Exists(bootloader.Of(h.Root, sysroot.Settings{NoBootloader: true}).Partition().Dir)
	partition := bootloader.Of(h.Root, settings).Partition()
	entries, _ := partition.Entries()
	var lines [][]string
	// An entry that is on trial may have arguments that are not yet the host's.
	for _, counted := range []bool{false, true} {
		for _, entry := range entries {
			if entry.Counted == counted {
				lines = append(lines, kargs.Split(partition.ReadEntry(entry)["options"]))
			}
		}
	}
	if running, err := host.CommandLine(h.Root.Top); h.Root.Live && err == nil {
		lines = append(lines, slices.DeleteFunc(running, func(arg string) bool { return strings.HasPrefix(arg, "initrd=") }))
	}
	numbers, _ := h.Root.DeploymentNumbers()
	for _, args := range lines {
		for _, number := range numbers {
			end := slices.Index(args, "init="+sysroot.InitArgument(number))
			if d, err := h.Root.Deployment(number); err == nil && end >= len(d.KernelArguments) {
				settings.KernelArguments = args[:end-len(d.KernelArguments)]
				return settings, nil
			}
		}
	}
	return settings, host.DamageAt(h.Root.SettingsPath(), cause)
}

// salvageDeployment goes by the links to the layers, and by the entry. It fails with fs.ErrNotExist where no link is left.
func (s *state) salvageDeployment(entry bootloader.Entry) (*sysroot.Deployment, error) {
	d := &sysroot.Deployment{Number: entry.Deployment, Image: unknown, Digest: unknown}
	for i := 0; ; i++ {
		target, err := os.Readlink(s.root.DeploymentPath(d.Number, sysroot.LayerLink(i)))
		if err != nil && (i == 0 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		} else if err != nil {
			break
		}
		layer := store.Locate(digest.NewDigestFromEncoded(digest.SHA256, path.Base(path.Dir(target))))
		if layer.LinkTarget() != target {
			layer = d.OwnLayer(path.Base(target))
		}
		d.Layers = append(d.Layers, layer)
	}
	values := s.partition.ReadEntry(entry)
	if _, name, found := strings.Cut(values["title"], " ("); found {
		d.Image = strings.TrimSuffix(name, ")")
	}
	if _, sum, found := strings.Cut(d.Image, "@"); found {
		d.Digest = sum
	}
	image := layerfs.Image(s.root, d)
	if contents, err := layers.ReadContents(image.ReadFile); err == nil {
		d.KernelArguments, _ = kargsd.Read(image, runtime.GOARCH, contents.Summary.KernelArguments)
	}
	if values["linux"] != "" {
		d.Kernel = path.Base(path.Dir(values["linux"]))
	} else if files, _ := findKernel(image); s.loader.StartsKernel() && files.Image != "" {
		d.Kernel, _ = files.Name()
	}
	return d, nil
}

// readLostSlots adds the deployments that should have an entry and have none. One
// that is known to have failed keeps no tries, so that nothing brings it back.
func (s *state) readLostSlots() error {
	numbers, err := s.root.DeploymentNumbers()
	booted, _, errBooted := s.root.BootedNumber()
	var known failures
	_ = host.ReadWithCopy(s.root.Path(failuresFile), &known)
	for _, number := range numbers {
		note, noted := s.root.EntryNote(number)
		// Release 0.1 left no notes. On a blank partition, its deployments are in the order of their numbers.
		if healthy, _ := s.root.Healthy(number); !noted && len(s.entries) == 0 && (healthy || number == booted) {
			note, noted = sysroot.EntryNote{Version: number, Healthy: healthy}, true
		}
		if !noted || s.slot(number) != nil {
			continue
		}
		found, errSlot := s.readSlot(bootloader.Entry{Version: note.Version, Deployment: number})
		if errSlot != nil {
			continue
		}
		if !found.healthy && booted > 0 && len(numbers) > 1 {
			found.entry.Counted, found.entry.Left = true, bootloader.Tries
		}
		ran, _ := host.Exists(layerfs.Upper(s.root, found.Deployment))
		if number != booted && (!found.healthy && (ran || s.root.Failure(number) != "") || slices.ContainsFunc(known.List, func(f failure) bool { return f.Number == number })) {
			continue
		}
		found.lost = true
		s.slots = append(s.slots, found)
	}
	if running := s.slot(booted); running != nil && running.lost {
		if _, noted := s.root.EntryNote(booted); !noted {
			running.entry.Version = s.nextVersion()
		}
	}
	slices.SortStableFunc(s.slots, func(a, b *slot) int { return b.entry.Version - a.entry.Version })
	return cmp.Or(err, errBooted)
}

// noteEntry may fail, as on a full disk: only a repair wants the note.
func (s *state) noteEntry(entry bootloader.Entry, healthy bool) {
	_ = s.root.SetEntryNote(entry.Deployment, sysroot.EntryNote{Version: entry.Version, Healthy: healthy})
}

// refreshCopies makes the notes and copies that release 0.1, a full disk or a crash has left out.
func (s *state) refreshCopies(except []int) {
	_ = host.RefreshCopy(s.root.SettingsPath())
	for _, name := range []string{failuresFile, host.BaselineFile, host.HistoryFile, host.LastUpgradeFile} {
		_ = host.RefreshCopy(s.root.Path(name))
	}
	for _, slot := range s.slots {
		if !slices.Contains(except, slot.Number) && !slot.lost {
			for _, name := range []string{s.root.RecordPath(slot.Number), s.root.DeploymentPath(slot.Number, kargsFile), s.root.DeploymentPath(slot.Number, ownFilesFile)} {
				_ = host.RefreshCopy(name)
			}
			s.noteEntry(slot.entry, slot.healthy)
		}
	}
}

// prepareForRepair records what a repair will want to know of d, which has just proved healthy.
func (h *Host) prepareForRepair(s *state, d slot) {
	// A bad entry may be the only trace of a failure.
	_ = s.failures.save(h.Root)
	_ = s.listOwnFiles(d.Deployment)
	if listed := s.slot(d.Number); listed != nil {
		listed.healthy = true
	}
	s.refreshCopies(nil)
}
