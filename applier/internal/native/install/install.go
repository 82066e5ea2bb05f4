// Package install installs a new host on a whole disk or into a disk image. The host
// is made in a scratch folder first, so the disk is untouched until the image is
// pulled and checked, and no filesystem of the disk is ever mounted.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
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

// Install makes a bootable disk. It uses host for its log and its programs.
func Install(ctx context.Context, host native.Host, opts Options, install native.InstallOptions) (*backend.Result, error) {
	if err := checkSettings(install.Settings); err != nil {
		return nil, err
	}
	if !install.DryRun && !isRealRoot() {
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
	plan := newLayout(to.sector)
	install.Settings.KernelArguments = slices.Concat(plan.kernelArguments(), install.Settings.KernelArguments)
	// Any disk may be copied before it boots.
	install.Seed.Generic = true
	scratch := filepath.Join(scratchParent(), "hostlayer-disk-"+plan.rootID)
	host.Root = sysroot.Offline(filepath.Join(scratch, "root"))
	host.Root.Boot = filepath.Join(scratch, "boot")

	planned, err := dryRun(ctx, host, install, to, plan)
	if err != nil || install.DryRun {
		return planned, err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if install.ExpectDigest == "" {
		install.ExpectDigest = digest.Digest(planned.Digest)
	}
	result, err := host.Install(ctx, install)
	if err != nil {
		return nil, err
	}
	result.Plan.Space = planned.Plan.Space
	if err := plan.fit(to, diskUsage(host.Root.Dir), diskUsage(host.Root.Boot).Bytes); err != nil {
		return nil, err
	}
	// This becomes the mode of the root directory, whatever the umask is.
	if err := os.Chmod(host.Root.Dir, 0o755); err != nil {
		return nil, err
	}
	host.Log.Infof("writing %s: %s, with a boot partition of %s", opts.Path, space.Format(plan.size), space.Format(plan.bootSize))
	return result, to.write(plan.size, func(name string) error { return tools.format(ctx, name, plan, host.Root) })
}

// dryRun is the space check: of the disk, the scratch folder and a file's filesystem.
func dryRun(ctx context.Context, host native.Host, install native.InstallOptions, to *target, plan *layout) (*backend.Result, error) {
	if !install.DryRun {
		// The real run repeats every notice.
		host.Log, install.DryRun = nil, true
	}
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
	if err := plan.fit(to, total, 0); err != nil {
		return nil, err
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

// scratchParent passes over an overlay, as a container or a live system has, since that cannot hold layers.
func scratchParent() string {
	if dir, err := filepath.Abs(os.Getenv("TMPDIR")); err == nil && os.Getenv("TMPDIR") != "" {
		return dir
	}
	for _, dir := range []string{"/var/tmp", "/tmp", "/dev/shm"} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Type != unix.OVERLAYFS_SUPER_MAGIC {
			return dir
		}
	}
	return "/var/tmp"
}

// diskUsage estimates from above what a copy of dir takes.
func diskUsage(dir string) (total layers.Usage) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil {
			total = total.Plus(layers.Usage{Bytes: tarball.Blocks(info.Size()), Inodes: 1})
		}
		return nil
	})
	return total
}
