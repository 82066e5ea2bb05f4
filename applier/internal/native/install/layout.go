package install

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	mib = 1 << 20
	gib = 1 << 30
	// margin is left at each end of the disk, for the partition tables.
	margin = mib
	// kernelsKept is booted, rollback, staged, and the one that replaces the staged.
	kernelsKept = 4
	minBootSize = 512 * mib
	// metadataSize bounds what new filesystems write beyond their files.
	metadataSize     = 96 * mib
	minBytesPerInode = 4 << 10
)

// layout is a boot partition, and a root that takes the rest of the disk.
type layout struct {
	bootID, rootID string
	sector         int64
	size, bootSize int64
	bytesPerInode  int64
}

func newLayout(sector int64) *layout {
	return &layout{bootID: uuid.NewString(), rootID: uuid.NewString(), sector: sector}
}

func (l *layout) kernelArguments() []string {
	return []string{"root=PARTUUID=" + l.rootID, "rootfstype=ext4", sysroot.BootArgument + "=PARTUUID=" + l.bootID, sysroot.GrowArgument + "=yes"}
}

func (l *layout) rootStart() int64 { return margin + l.bootSize }
func (l *layout) rootSize() int64  { return l.size/mib*mib - margin - l.rootStart() }

// fit sizes the partitions for their contents, and refuses a disk that is too small.
func (l *layout) fit(to *target, onRoot layers.Usage, onBoot int64) error {
	l.bootSize = max(minBootSize, roundUp((kernelsKept+1)*onBoot, mib))
	// An inode costs at least a block of the filesystem's size, even for an empty file.
	files := max(onRoot.Bytes, onRoot.Inodes*minBytesPerInode)
	least := l.rootStart() + roundUp(files+files/8+metadataSize, mib) + margin
	if l.size = to.size; l.size == 0 || to.mayGrow && l.size < least {
		// A host holds up to three images.
		l.size = roundUp(least+2*files+gib, gib)
	}
	if l.size < least {
		// The first figure is exact, since people copy it.
		err := errdefs.Errorf(errdefs.NoSpace, "not enough space in %s: needed %d MiB, of which %s are the boot partition; it has %s",
			to.path, least/mib, space.Format(l.bootSize), space.Format(l.size))
		if to.device != nil {
			return fmt.Errorf("%w: use a larger disk", err)
		}
		return errdefs.Mark(ErrTooSmall, err)
	}
	l.bytesPerInode = min(16<<10, max(minBytesPerInode, l.rootSize()/(3*onRoot.Inodes+1)))
	return nil
}

// table returns the script for sfdisk.
func (l *layout) table() string {
	return fmt.Sprintf("label: gpt\nstart=%d, size=%d, type=U, uuid=%s, name=hostlayer-boot\nstart=%d, size=%d, type=L, uuid=%s, name=hostlayer-root\n",
		margin/l.sector, l.bootSize/l.sector, l.bootID, l.rootStart()/l.sector, l.rootSize()/l.sector, l.rootID)
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
