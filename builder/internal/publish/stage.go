package publish

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// stageName is the folder, inside the destination's, in which the library writes.
const stageName = ".hostlayer-staging"

const dirManifest = "manifest.json"

// stage keeps a layout, dir or archive whole until the new image is complete.
// The library would empty a dir first, and write an index or an archive in place.
type stage struct {
	// ref is where the library writes in place of to.
	to, ref registry.Ref
	// home is the destination's folder, and dir the staging folder in it.
	home, dir string
	// temp is the layout from which an archive is packed.
	temp string
	// made lists the folders that did not exist, deepest first.
	made []string
	lock *os.File
}

// openStage waits for other builds that write to the same folder.
func openStage(ctx context.Context, to registry.Ref, opts registry.Options) (*stage, error) {
	s := &stage{to: to, ref: to, home: to.Name}
	if to.Transport == registry.Archive {
		s.home = filepath.Dir(to.Name)
	}
	s.dir = filepath.Join(s.home, stageName)
	s.ref.Name = s.dir
	if to.Transport != registry.Dir {
		s.ref.Tag = cmp.Or(to.Tag, registry.DefaultTag)
	}
	for dir := filepath.Clean(s.home); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		s.made = append(s.made, dir)
	}
	err := s.prepare(ctx)
	if err == nil && to.Transport == registry.Archive {
		s.ref.Transport = registry.Layout
		s.temp, err = os.MkdirTemp(opts.TempDir, "hostlayer-archive-")
		s.ref.Name = s.temp
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stage) prepare(ctx context.Context) (err error) {
	if err := os.MkdirAll(s.home, 0o755); err != nil {
		return err
	}
	if s.lock, err = os.Open(s.home); err != nil {
		return err
	}
	// Some network filesystems cannot lock a folder, and one build at a time works there too.
	for errors.Is(unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			// The staging folder is the other build's.
			_ = s.lock.Close()
			s.lock = nil
			return ctx.Err()
		}
	}
	// A killed build may have left one.
	if err := os.RemoveAll(s.dir); err != nil {
		return err
	}
	if err := os.Mkdir(s.dir, 0o700); err != nil || s.to.Transport != registry.Layout {
		return err
	}
	index, err := os.ReadFile(filepath.Join(s.home, v1.ImageIndexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, v1.ImageIndexFile), index, 0o644)
}

// commit moves the staged files into place, and last the one that names the image.
func (s *stage) commit(r *image.Release) error {
	switch s.to.Transport {
	case registry.Archive:
		packed := filepath.Join(s.dir, "image.tar")
		if err := writeArchive(packed, s.temp, s.to); err != nil {
			return err
		}
		return renameSynced(packed, s.to.Name)
	case registry.Layout:
		return s.moveAll(v1.ImageIndexFile)
	}
	staged, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	if err := s.moveAll(dirManifest); err != nil {
		return err
	}
	return s.removeFormer(r, staged)
}

func (s *stage) moveAll(last string) error {
	err := fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil, name == last:
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(s.home, name), 0o755)
		}
		return os.Rename(filepath.Join(s.dir, name), filepath.Join(s.home, name))
	})
	if err != nil {
		return err
	}
	return renameSynced(filepath.Join(s.dir, last), filepath.Join(s.home, last))
}

func renameSynced(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return durable.Rename(from, to)
}

// removeFormer drops the blobs and signatures of the image that a dir held before.
func (s *stage) removeFormer(r *image.Release, staged []fs.DirEntry) error {
	used := map[string]bool{}
	for _, file := range staged {
		used[file.Name()] = true
	}
	for _, blob := range r.Contents {
		used[blob.Digest.Encoded()] = true
	}
	entries, err := os.ReadDir(s.home)
	for _, entry := range entries {
		if dirFile.MatchString(entry.Name()) && !used[entry.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(s.home, entry.Name())))
		}
	}
	return err
}

// close removes the staging folder, and the folders made for it if they are empty.
func (s *stage) close() {
	_ = os.RemoveAll(s.temp)
	if s.lock != nil {
		_ = os.RemoveAll(s.dir)
		defer s.lock.Close() //nolint:errcheck // only a lock
	}
	for _, dir := range s.made {
		_ = os.Remove(dir)
	}
}
