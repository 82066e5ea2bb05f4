package sysroot

import (
	"os"
	"time"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// NextStamp returns the time for files that are about to replace others: the
// present, but at least a second after the last stamp, since many programs
// compare whole seconds, and a clock may go back. The caller syncs.
func (r *Root) NextStamp() (time.Time, error) {
	// The file is empty, and its time is the record, which needs no room on a full disk.
	name, stamp := r.Path("stamp"), time.Now()
	last, err := os.Lstat(name)
	switch {
	case err == nil && stamp.Before(last.ModTime().Add(time.Second)):
		stamp = last.ModTime().Add(time.Second)
	case err != nil && tree.IgnoreMissing(err) == nil:
		err = os.WriteFile(name, nil, 0o600)
	}
	if err != nil {
		return stamp, err
	}
	return stamp, os.Chtimes(name, stamp, stamp)
}
