// Package bootloader keeps Boot Loader Specification entries, their kernels and the
// loader on the boot partition, which may be FAT. Init uses it, so it stays clear
// of the containers libraries.
package bootloader

import (
	"path/filepath"
	"runtime"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Loader starts a native host's deployments. Every loader keeps its entries in
// a Partition, so for each of them a rename is the commit.
type Loader interface {
	Partition() Partition
	// StartsKernel reports whether an image needs a kernel.
	StartsKernel() bool
	// Needs returns what one more entry takes, with a kernel of kernelSize bytes that is not there yet.
	Needs(kernelSize int64) layers.Usage
	// FollowEntries sees to it that the loader goes by the order of the entries.
	FollowEntries(log *notice.Log) error
	// Install places the kernel under name and, from image, the loader itself.
	Install(name string, kernel Kernel, image tree.FS, log *notice.Log) error
}

// Of returns the loader of a host.
func Of(root *sysroot.Root, settings sysroot.Settings) Loader {
	if settings.NoBootloader {
		return none{Partition{root.Path("no-bootloader")}}
	}
	loader := systemdBoot{partition: Partition{root.Boot}, arch: runtime.GOARCH}
	if root.Live {
		loader.variables = filepath.Join(root.Top, efiVariables)
	}
	return loader
}

// none is the loader of a host that something else starts. Its entries are in hostlayer's own directory.
type none struct{ partition Partition }

func (n none) Partition() Partition                             { return n.partition }
func (none) StartsKernel() bool                                 { return false }
func (none) Needs(int64) layers.Usage                           { return host.BlockNeeds(4) }
func (none) FollowEntries(*notice.Log) error                    { return nil }
func (none) Install(string, Kernel, tree.FS, *notice.Log) error { return nil }
