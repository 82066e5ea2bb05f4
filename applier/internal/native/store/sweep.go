package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
)

// Sweep deletes the scratch files that the library leaves when it is cut off,
// and that belong to no layer in List. It needs no free space.
func (s *Store) Sweep() error {
	always := func(string) bool { return true }
	return errors.Join(
		os.RemoveAll(s.path(repairDir)),
		s.sweep(driver, s.releaseProbe),
		s.sweep("", s.releaseProbe),
		s.sweep(indexDir+"/tmp", always),
		s.sweep(driver+"/tempdirs", always),
		s.sweep(indexDir, func(name string) bool {
			layer, headers := strings.CutSuffix(name, ".tar-split.gz")
			return strings.HasPrefix(name, ".tmp-") || strings.HasSuffix(name, durable.TempSuffix) ||
				headers && isGone(s.Dir(digest.NewDigestFromEncoded(digest.SHA256, layer)))
		}),
		s.sweep(driver+"/l", func(name string) bool { return isGone(s.path(driver, "l", name)) }),
	)
}

// isGone is false for a path that cannot be read.
func isGone(name string) bool {
	_, err := os.Stat(name)
	return errors.Is(err, fs.ErrNotExist)
}

// probe matches the places in which the library tries out the kernel's overlayfs.
var probe = regexp.MustCompile(`^(compat|[a-z-]+-check|fsutils-dummy)\d+$`)

// releaseProbe reports whether name is a probe's, and undoes the mounts that a kill left in it.
func (s *Store) releaseProbe(name string) bool {
	if !probe.MatchString(name) {
		return false
	}
	for _, dir := range []string{"merged", "lower-mapped"} {
		_ = unix.Unmount(s.path(driver, name, dir), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return true
}

func (s *Store) sweep(dir string, stale func(name string) bool) error {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if stale(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.path(dir), entry.Name())))
		}
	}
	return err
}
