package layerfs

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
)

// source is a real directory. One update takes a dozen views of the same layers,
// so what was read of a directory is shared among Stacks for as long as its ctime stands.
type source struct {
	path   string
	opaque bool
	mu     sync.Mutex
	names  []string
}

type sourceKey struct {
	path     string
	dev, ino uint64
	ctime    unix.Timespec
}

var (
	sharedMu sync.Mutex
	shared   = map[sourceKey]*source{}
)

const (
	// settled is the age from which a further change must give another ctime, on the coarsest filesystem.
	settled = 2 * time.Second
	// maxShared bounds the memory of a walk over a whole image.
	maxShared = 4096
)

// openSource returns the source for a directory that has just been seen as stat.
func openSource(dir string, stat *unix.Stat_t) (*source, error) {
	key := sourceKey{dir, stat.Dev, stat.Ino, stat.Ctim}
	sharedMu.Lock()
	defer sharedMu.Unlock()
	if known := shared[key]; known != nil {
		return known, nil
	}
	opaque, err := isOpaque(dir)
	s := &source{path: dir, opaque: opaque}
	if err == nil && time.Since(time.Unix(stat.Ctim.Unix())) >= settled {
		if len(shared) >= maxShared {
			clear(shared)
		}
		shared[key] = s
	}
	return s, err
}

// openTop returns the source for a directory that was named, and not found in another.
// It leaves what is wrong with that for list to report.
func openTop(dir string) *source {
	var stat unix.Stat_t
	if lstat(dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		if s, err := openSource(dir, &stat); err == nil {
			return s
		}
	}
	return &source{path: dir}
}

func (s *source) list() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names != nil {
		return s.names, nil
	}
	dir, err := longpath.Call(func(name string) (*os.File, error) {
		// With O_NONBLOCK, Go spares the four calls that would set and clear it.
		return os.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NONBLOCK, 0)
	}, s.path)
	if err != nil {
		return nil, err
	}
	names, err := dir.Readdirnames(0)
	if err = errors.Join(err, dir.Close()); err == nil {
		s.names = names
	}
	return names, err
}
