package sysroot

import (
	"bytes"
	"os"
	"strconv"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/layers"
)

// The reserve is room that is set aside for a full disk, on which even removing
// a layer has to write. It is many files, since inodes run out too.
const (
	reserveDir      = "reserve"
	reserveFiles    = 32
	reserveFileSize = 32 << 10
)

func (r *Root) missingReserve() []string {
	var missing []string
	for i := range reserveFiles {
		name := r.Path(reserveDir, strconv.Itoa(i))
		if info, err := os.Lstat(name); err != nil || info.Size() != reserveFileSize {
			missing = append(missing, name)
		}
	}
	return missing
}

// ReserveNeeds returns what KeepReserve would write.
func (r *Root) ReserveNeeds() layers.Usage {
	files := int64(len(r.missingReserve()))
	return layers.Usage{Bytes: files * reserveFileSize, Inodes: files}
}

// KeepReserve makes the reserve whole.
func (r *Root) KeepReserve() error {
	if err := os.MkdirAll(r.Path(reserveDir), 0o700); err != nil {
		return err
	}
	for _, name := range r.missingReserve() {
		// Zeros would become holes in a copy, such as mkfs makes for a disk.
		if err := os.WriteFile(name, bytes.Repeat([]byte{0xff}, reserveFileSize), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// HasReserve reports whether FreeReserve has anything to give.
func (r *Root) HasReserve() bool {
	_, err := os.Lstat(r.Path(reserveDir))
	return err == nil
}

// FreeReserve gives the reserve back to the filesystem.
func (r *Root) FreeReserve() error { return os.RemoveAll(r.Path(reserveDir)) }

// EvenIfFull runs a step that must work on a full disk. If it has to, it gives
// up the reserve and runs the step again.
func (r *Root) EvenIfFull(step func() error) error {
	err := step()
	if errdefs.KindOf(err) != errdefs.NoSpace || r.FreeReserve() != nil {
		return err
	}
	return step()
}
