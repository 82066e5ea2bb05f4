package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// An unpacked root is a folder with these two in it.
	filesDir = "files"
	mountDir = "mount"
	// rootPrefix starts the name of a finished root, and partPrefix of one that is being made or removed.
	rootPrefix = "v1-"
	partPrefix = "part-"
	// keptRoots is enough for a pipeline that is moving to a new base.
	keptRoots = 2
	// topDir holds the top layers as plain tars, each until it has been unused for keptFor.
	topDir  = "layers"
	keptFor = 24 * time.Hour
	// maxTopBytes bounds an image's top layers, which are unpacked in memory.
	maxTopBytes = 1 << 30
)

// Root is an image that is ready to be entered. Its lower layers are unpacked
// into one folder, which later images on the same base share. The top ones are
// applied at each entry.
type Root struct {
	// dir holds a shared lock, which keeps other jobs from removing it.
	dir *os.File
	top []*os.File
	// scratch is removed in the end. It stands in for a cache that cannot be had.
	scratch string
}

// Open reads img, and unpacks its first lower layers below cacheDir unless they are there.
func Open(ctx context.Context, img *registry.Image, lower int, cacheDir string, log *notice.Log) (_ *Root, err error) {
	r := &Root{}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if cacheDir == "" || os.MkdirAll(cacheDir, 0o700) != nil || unix.Access(cacheDir, unix.W_OK) != nil {
		if r.scratch, err = os.MkdirTemp("", "hostlayer-test-"); err != nil {
			return nil, err
		}
		log.Infof("notice: no cache folder can be written, so the base is unpacked anew each time")
		cacheDir = r.scratch
	}
	chain := cmp.Or(identity.ChainID(slices.Clone(img.Config.RootFS.DiffIDs[:lower])), "sha256:empty")
	name := filepath.Join(cacheDir, fmt.Sprintf("%s%d-%s", rootPrefix, outerIDs().uid, chain.Encoded()))
	if r.dir, err = openRoot(name); err != nil {
		log.Infof("unpacking the base, %s", notice.Count(lower, "layer"))
		if r.dir, err = unpackRoot(ctx, img, lower, name); err != nil {
			return nil, err
		}
	}
	_ = os.Chtimes(name, time.Time{}, time.Now())
	return r, r.openTop(ctx, img, lower, filepath.Join(cacheDir, topDir))
}

// Close frees the root.
func (r *Root) Close() {
	for _, file := range append(r.top, r.dir) {
		_ = file.Close()
	}
	if r.scratch != "" {
		_ = os.RemoveAll(r.scratch)
	}
}

// openRoot takes no root whose owners were lost, as in a cache that a CI service has restored.
func openRoot(name string) (*os.File, error) {
	dir, err := lock(name, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	var files unix.Stat_t
	if err := unix.Fstatat(int(dir.Fd()), filesDir, &files, 0); err != nil || int(files.Uid) != outerIDs().uid {
		_ = dir.Close()
		discard(name)
		return nil, fs.ErrNotExist
	}
	return dir, nil
}

func lock(name string, how int) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

var unpacker = define("unpack", func(p process, _ struct{}, _ func(struct{})) error {
	if err := errors.Join(os.MkdirAll(mountDir, 0o755), os.MkdirAll(filesDir, 0o755), unix.Chroot(filesDir), os.Chdir("/")); err != nil {
		return refused("change the root in the user namespace", err)
	}
	for _, layer := range p.files {
		if err := p.unpack(layer); err != nil {
			return err
		}
	}
	return nil
})

// unpackRoot lets the root appear at name only when it is whole and synced.
func unpackRoot(ctx context.Context, img *registry.Image, lower int, name string) (*os.File, error) {
	cacheDir := filepath.Dir(name)
	trim(cacheDir, keptRoots-1)
	needs, err := layers.ReadNeeds(img.Manifest.Annotations, len(img.Manifest.Layers))
	if err == nil && needs != nil {
		err = checkSpace(cacheDir, needs.Layers[:lower])
	}
	if err != nil {
		return nil, err
	}
	part, err := os.MkdirTemp(cacheDir, partPrefix)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(part) }()
	dir, err := lock(part, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer dir.Close() //nolint:errcheck // only read
	if err := dir.Chown(outerIDs().uid, outerIDs().gid); err != nil {
		return nil, fmt.Errorf("give the unpacked base its owner: %w", err)
	}
	// With no layer, this finds a missing namespace before a download does.
	if err := unpacker.run(ctx, dir, nil, struct{}{}, nil); err != nil {
		return nil, err
	}
	for i := range lower {
		if err := unpackLayer(ctx, img, i, dir); err != nil {
			return nil, err
		}
	}
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return nil, err
	}
	// Another job may have been quicker.
	if err := os.Rename(part, name); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return openRoot(name)
}

func checkSpace(dir string, needs []layers.LayerNeeds) error {
	var total layers.Usage
	var largest int64
	for _, layer := range needs {
		total, largest = total.Plus(layer.Usage), max(largest, layer.Tar)
	}
	total.Bytes += largest
	return space.Measure([]space.Need{{Dir: dir, Usage: total}}, new(int64)).Err()
}

// unpackLayer spools the layer first, so that only checked bytes are unpacked.
func unpackLayer(ctx context.Context, img *registry.Image, i int, dir *os.File) error {
	spool, err := os.CreateTemp(dir.Name(), "layer")
	if err != nil {
		return err
	}
	defer spool.Close() //nolint:errcheck // it has no name
	if err := errors.Join(os.Remove(spool.Name()), readLayer(ctx, img, i, spool, spool)); err != nil {
		return err
	}
	return unpacker.run(ctx, dir, []*os.File{spool}, struct{}{}, nil)
}

// readLayer fills file through to, and rewinds it.
func readLayer(ctx context.Context, img *registry.Image, i int, file *os.File, to io.Writer) error {
	rewind := func() error {
		_, err := file.Seek(0, io.SeekStart)
		return err
	}
	return errors.Join(img.ReadLayer(ctx, i, func(tar io.Reader) error {
		if err := errors.Join(file.Truncate(0), rewind()); err != nil {
			return err
		}
		_, err := io.Copy(to, tar)
		return err
	}), rewind())
}

func (r *Root) openTop(ctx context.Context, img *registry.Image, lower int, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	r.top = make([]*os.File, len(img.Manifest.Layers)-lower)
	var total atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, diffID := range img.Config.RootFS.DiffIDs[lower:] {
		group.Go(func() (err error) {
			name := filepath.Join(dir, diffID.Encoded())
			if r.top[i] = openCached(name, diffID); r.top[i] != nil {
				return nil
			}
			if r.top[i], err = os.CreateTemp(dir, partPrefix); err != nil {
				return err
			}
			if err := readLayer(ctx, img, lower+i, r.top[i], counted{r.top[i], &total}); err != nil {
				return errors.Join(err, os.Remove(r.top[i].Name()))
			}
			return os.Rename(r.top[i].Name(), name)
		})
	}
	err := group.Wait()
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keptFor {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return err
}

// openCached returns nil unless the file has the layer's bytes, since it was not synced.
func openCached(name string, diffID digest.Digest) *os.File {
	file, err := os.Open(name)
	if err != nil {
		return nil
	}
	if sum, _ := diffID.Algorithm().FromReader(io.NewSectionReader(file, 0, maxTopBytes)); sum != diffID {
		_ = file.Close()
		return nil
	}
	_ = os.Chtimes(name, time.Time{}, time.Now())
	return file
}

type counted struct {
	io.Writer
	total *atomic.Int64
}

func (c counted) Write(p []byte) (int, error) {
	if c.total.Add(int64(len(p))) > maxTopBytes {
		return 0, errdefs.Errorf(errdefs.BadInput, "the configs' layers hold more than %s: move the large files to the base", space.Format(maxTopBytes))
	}
	return c.Writer.Write(p)
}

// trim keeps the roots that were used last, and removes what killed jobs have left.
func trim(cacheDir string, keep int) {
	entries, _ := os.ReadDir(cacheDir)
	var roots []fs.FileInfo
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case err != nil:
		case strings.HasPrefix(entry.Name(), rootPrefix):
			roots = append(roots, info)
		// A job locks its folder just after making it.
		case strings.HasPrefix(entry.Name(), partPrefix) && time.Since(info.ModTime()) > time.Minute:
			discard(filepath.Join(cacheDir, entry.Name()))
		}
	}
	slices.SortFunc(roots, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range roots[min(keep, len(roots)):] {
		discard(filepath.Join(cacheDir, old.Name()))
	}
}

// discard removes a folder that no job uses. It loses its name first, so a crash leaves no half of a root.
func discard(name string) {
	if dir, err := lock(name, unix.LOCK_EX|unix.LOCK_NB); err == nil {
		defer dir.Close() //nolint:errcheck // only read
		part := filepath.Join(filepath.Dir(name), partPrefix+filepath.Base(name))
		if os.Rename(name, part) == nil {
			_ = os.RemoveAll(part)
		}
	}
}
