// Package install installs a new host on a whole disk or into a disk image. The host
// is made in a scratch folder first, so the disk is untouched until the image is
// pulled and checked, and no filesystem of the disk is ever mounted.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// The refusals that the command line has advice for.
var (
	ErrNoBootloader = errdefs.Errorf(errdefs.BadInput, "a disk is made to boot")
	ErrNotRealRoot  = errors.New("keeps the owners of the image's files, which only the real root may do: run it with sudo")
	ErrOwnArgument  = errors.New("a kernel argument that the disk sets")
	ErrNoProgram    = errors.New("a missing program")
	ErrNoPath       = errdefs.Errorf(errdefs.BadInput, "name a file or a device")
	ErrNotADisk     = errors.New("neither a file nor a device")
	ErrPartition    = errors.New("a partition")
	ErrDeviceSize   = errors.New("a size for a device")
	ErrTooSmall     = errors.New("a size that is too small")
	ErrInUse        = errors.New("a device in use")
	ErrHoldsData    = errors.New("a disk that holds data")
	ErrHalfWritten  = errors.New("a device that is half written")
)

// Options say which disk to make.
type Options struct {
	// Path is a block device, or a file that need not exist.
	Path string
	// Size is a file's. Nil chooses one.
	Size *int64
	// Wipe allows destroying what the disk holds.
	Wipe bool
}

// Install makes a bootable disk. It uses host for its log and its programs. Only
// an image's files tell whether it boots, so a dry run too puts the host together.
func Install(ctx context.Context, host native.Host, opts Options, install native.InstallOptions) (*backend.Result, error) {
	if err := checkSettings(install.Settings); err != nil {
		return nil, err
	}
	dryRun := install.DryRun
	if !dryRun && !isRealRoot() {
		return nil, ErrNotRealRoot
	}
	to, err := openTarget(opts)
	if err != nil {
		return nil, err
	}
	defer to.close()
	tools, err := findTools()
	if err != nil {
		return nil, err
	}
	parent, err := scratchParent()
	if err != nil {
		return nil, err
	}
	plan := newLayout(to.sector)
	install.Settings.KernelArguments = slices.Concat(plan.kernelArguments(), install.Settings.KernelArguments)
	// Any disk may be copied before it boots.
	install.Seed.Generic = true
	scratch := filepath.Join(parent, scratchPrefix+plan.rootID)
	host.Root = sysroot.Offline(filepath.Join(scratch, rootDir))
	host.Root.Boot, host.Root.Run = filepath.Join(scratch, bootDir), filepath.Join(scratch, runDir)

	if !isRealRoot() {
		host.Log.Infof("notice: without root the image is not unpacked, so this does not tell whether it would boot")
		return preview(ctx, host, install, to, plan)
	}
	if err := errors.Join(store.CheckWritable(parent), to.checkWritable()); err != nil {
		return nil, err
	}
	// What killed installs have left may be what fills the folder.
	sweepScratch(parent)
	// The install repeats every notice.
	quiet := host
	quiet.Log = nil
	planned, err := preview(ctx, quiet, install, to, plan)
	if err != nil {
		return nil, err
	}
	remove, err := makeScratch(scratch)
	if err != nil {
		return nil, err
	}
	defer remove()
	install.DryRun, install.ExpectDigest = false, cmp.Or(install.ExpectDigest, digest.Digest(planned.Digest))
	result, err := host.Install(ctx, install)
	if err != nil {
		return nil, err
	}
	result.DryRun, result.Plan.Space = dryRun, planned.Plan.Space
	contents, err := finish(host.Root)
	if err == nil {
		err = errors.Join(plan.fit(to, contents.onRoot, contents.onBoot.Bytes), tools.needFor(contents))
	}
	if err != nil || dryRun {
		return result, err
	}
	host.Log.Infof("writing %s: %s, with a boot partition of %s", opts.Path, space.Format(plan.size), space.Format(plan.bootSize))
	return result, to.write(plan.size, func(name string) error { return tools.format(ctx, name, plan, contents) })
}

// contents is a host that is ready to be copied to a disk.
type contents struct {
	// scratch holds rootDir and bootDir.
	scratch        string
	onRoot, onBoot layers.Usage
	// labels are attributes of this machine, which the files cannot shed here.
	labels []string
}

func finish(root *sysroot.Root) (*contents, error) {
	c := &contents{scratch: filepath.Dir(root.Dir)}
	// On XFS the layer store keeps a node of the device that it is on, and makes it again when it is opened.
	errDevice := tree.IgnoreMissing(os.Remove(root.Path("storage/overlay/backingFsBlockDev")))
	var errRoot, errBoot, errLabels error
	c.onRoot, errRoot = diskUsage(root.Dir)
	c.onBoot, errBoot = diskUsage(root.Boot)
	c.labels, errLabels = labels(root.Dir)
	return c, errors.Join(errDevice, errRoot, errBoot, errLabels)
}

// preview is the space check before the pull: of the disk, the scratch folder and a file's filesystem.
func preview(ctx context.Context, host native.Host, install native.InstallOptions, to *target, plan *layout) (*backend.Result, error) {
	install.DryRun = true
	const fix = "the host is put together in the scratch folder first: set TMPDIR to move that"
	result, err := host.Install(ctx, install)
	if errdefs.KindOf(err) == errdefs.NoSpace {
		return nil, fmt.Errorf("%w\n%s", err, fix)
	}
	if err != nil {
		return nil, err
	}
	var total layers.Usage
	for _, fs := range result.Plan.Space {
		total = total.Plus(fs.Needed)
	}
	// Declared sizes bound the true ones, so the size that a refusal asks for is enough. A guess does not.
	if onBoot := result.Plan.OnBoot.Bytes; !result.Plan.Estimated || !isRealRoot() {
		if err := plan.fit(to, layers.Usage{Bytes: total.Bytes - onBoot, Inodes: total.Inodes}, onBoot); err != nil {
			return nil, err
		}
	}
	needs := []space.Need{{Dir: filepath.Dir(filepath.Dir(host.Root.Dir)), Usage: total}}
	if to.device == nil {
		needs = append(needs, space.Need{Dir: filepath.Dir(to.path), Usage: layers.Usage{Bytes: total.Bytes + metadataSize, Inodes: 1}})
	}
	result.Plan.Space = space.Measure(needs, install.MinFree)
	if err := result.Plan.Space.Err(); err != nil {
		return nil, fmt.Errorf("%w; %s", backend.NoSpace(err), fix)
	}
	return result, nil
}

func checkSettings(settings sysroot.Settings) error {
	if settings.NoBootloader {
		return ErrNoBootloader
	}
	for _, key := range []string{"root", "rootfstype", sysroot.BootArgument} {
		if _, found := kargs.Lookup(settings.KernelArguments, key); found {
			return refuse(ErrOwnArgument, "sets the kernel argument %s= itself", key)
		}
	}
	return nil
}

// isRealRoot is false in a user namespace too, where layers get xattrs that a boot would ignore.
func isRealRoot() bool { return os.Geteuid() == 0 && !activate.InUserNamespace() }
