package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const lockInterval = 50 * time.Millisecond

// Lock waits for the lock on a directory, and says who holds it.
func Lock(ctx context.Context, name string, log *notice.Log) (unlock func(), err error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	fd := int(dir.Fd())
	unlock = func() {
		_ = unix.Flock(fd, unix.LOCK_UN)
		_ = dir.Close()
	}
	for said := false; ; said = true {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			if !said {
				log.Infof("waiting for %s, which holds the lock on %s", lockHolder(fd), dir.Name())
			}
			select {
			case <-time.After(lockInterval):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		unlock()
		return nil, fmt.Errorf("lock %s: %w", dir.Name(), err)
	}
}

// lockHolder asks the kernel who has locked the file that fd is open on.
func lockHolder(fd int) string {
	var stat unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err == nil && unix.Fstat(fd, &stat) == nil {
		file := fmt.Sprintf("%02x:%02x:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev), stat.Ino)
		for line := range strings.Lines(string(locks)) {
			// 1: FLOCK ADVISORY WRITE 4321 fe:01:5678 0 EOF
			if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && fields[5] == file {
				args, _ := os.ReadFile("/proc/" + fields[4] + "/cmdline")
				return "process " + fields[4] + " " + strconv.Quote(strings.TrimSpace(strings.ReplaceAll(string(args), "\x00", " ")))
			}
		}
	}
	return "another process"
}

// Hold marks a step as under way, by a lock on a file in /run that ends with the process.
func (r *Root) Hold(name string) (release func(), err error) {
	if err := r.WriteRun(name, ""); err != nil {
		return nil, err
	}
	marker, err := os.Open(r.RunPath(name))
	if err != nil {
		return nil, err
	}
	return func() { _ = marker.Close() }, unix.Flock(int(marker.Fd()), unix.LOCK_EX)
}

// Held reports whether Hold has made that file, and whether its process still holds it.
func (r *Root) Held(name string) (made, held bool, err error) {
	marker, err := os.Open(r.RunPath(name))
	if err != nil {
		return false, false, tree.IgnoreMissing(err)
	}
	defer func() { _ = marker.Close() }()
	return true, unix.Flock(int(marker.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil, nil
}
