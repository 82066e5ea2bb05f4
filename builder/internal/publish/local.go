package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	storagetypes "github.com/containers/storage/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// stageName is the folder, inside the destination's, in which the library writes.
const stageName = ".hostlayer-staging"

const dirManifest = "manifest.json"

// dirFile matches what the dir transport keeps besides its manifest and version.
var dirFile = regexp.MustCompile(`^([0-9a-f]{64}(\.manifest\.json)?|([0-9a-f]{64}\.)?signature-\d+)$`)

// checkDestination refuses, before any work, a place that cannot take an image.
func checkDestination(to registry.Ref, opts registry.Options) error {
	if _, err := opts.System(to); err != nil {
		return err
	}
	if to.Digest != "" {
		return errdefs.Errorf(errdefs.BadInput, "the destination %s has a digest, which only the image decides: give a tag", to)
	}
	if to.Remote() || to.Transport == registry.Storage {
		return nil
	}
	info, err := os.Stat(to.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return errdefs.Errorf(errdefs.BadInput, "the destination %s: %w", to, err)
	case to.Transport == registry.Archive && !info.Mode().IsRegular():
		return errdefs.Errorf(errdefs.BadInput, "the destination %s is not a regular file: name one, or use oci: for a folder", to)
	case to.Transport != registry.Archive && !info.IsDir():
		return errdefs.Errorf(errdefs.BadInput, "the destination %s is not a folder: name one, or use oci-archive: for a file", to)
	case to.Transport == registry.Archive:
		kept, err := openKept(to)
		kept.close()
		return err
	case to.Transport == registry.Layout && holdsOtherIndex(to.Name):
		return errdefs.Errorf(errdefs.BadInput, "the destination %s has an %s that belongs to no OCI layout: name a new or empty folder", to, v1.ImageIndexFile)
	case to.Transport == registry.Dir && holdsOtherFiles(to.Name):
		return errdefs.Errorf(errdefs.BadInput, "the destination %s holds files that are no image: name a new or empty folder", to)
	}
	return nil
}

func holdsOtherIndex(dir string) bool {
	_, noIndex := os.Lstat(filepath.Join(dir, v1.ImageIndexFile))
	_, noLayout := os.Lstat(filepath.Join(dir, v1.ImageLayoutFile))
	return noIndex == nil && errors.Is(noLayout, fs.ErrNotExist)
}

func holdsOtherFiles(dir string) bool {
	if version, _ := os.ReadFile(filepath.Join(dir, "version")); strings.HasPrefix(string(version), "Directory Transport Version") {
		return false
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name != stageName && name != "lost+found" && !dirFile.MatchString(name) {
			return true
		}
	}
	return false
}

// holds reports whether a layout or dir has the blob already, undamaged. It reads each file once.
func (d *destination) holds(blob v1.Descriptor) bool {
	var name string
	switch to := d.to; to.Transport {
	case registry.Layout:
		name = filepath.Join(to.Name, v1.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded())
	case registry.Dir:
		name = filepath.Join(to.Name, blob.Digest.Encoded())
	default:
		return false
	}
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() != blob.Size {
		return false
	}
	if before := d.sound[blob.Digest]; before != nil && os.SameFile(before, info) && before.ModTime().Equal(info.ModTime()) {
		return true
	}
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // only read
	if sum, err := blob.Digest.Algorithm().FromReader(file); err != nil || sum != blob.Digest {
		return false
	}
	if d.sound == nil {
		d.sound = map[digest.Digest]fs.FileInfo{}
	}
	d.sound[blob.Digest] = info
	return true
}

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

// What a layout holds besides blobs, while it is written: its folders and their
// staged twins, and its index and version files.
const (
	layoutDirs  = 6
	layoutFiles = 2
)

// Needs returns what pushing r will write on this machine.
func (t *Targets) Needs(r *image.Release) (needs []space.Need) {
	for _, d := range t.all {
		needs = append(needs, d.needs(r)...)
	}
	return needs
}

func (d *destination) needs(r *image.Release) []space.Need {
	to, opts := d.to, d.opts
	if to.Remote() {
		return nil
	}
	temp := cmp.Or(opts.TempDir, os.TempDir())
	files := tarball.FileUsage(int64(len(r.Data))).Plus(tarball.DirUsage(layoutDirs + layoutFiles + int64(len(d.signatures))))
	for _, instance := range r.Instances {
		files = files.Plus(tarball.FileUsage(int64(len(instance.Data))))
	}
	for _, blob := range r.Contents {
		if !d.holds(blob.Descriptor) {
			files = files.Plus(tarball.FileUsage(blob.Size))
		}
	}
	switch to.Transport {
	case registry.Archive:
		// Each file has a tar header, which is smaller than a block.
		archive := layers.Usage{Bytes: files.Bytes + tarball.Blocks(files.Inodes*512), Inodes: 2}
		// An archive that cannot be read is reported when it is written.
		if kept, err := openKept(to); err == nil {
			for _, file := range kept.blobs {
				archive.Bytes += tarball.Blocks(file.Size() + 512)
			}
			kept.close()
		}
		return []space.Need{{Dir: temp, Usage: files}, {Dir: filepath.Dir(to.Name), Usage: archive}}
	case registry.Storage:
		var unpacked layers.Usage
		for _, layer := range r.Unpacked {
			unpacked = unpacked.Plus(layer.Usage).Plus(tarball.DirUsage(layoutDirs))
		}
		return []space.Need{{Dir: temp, Usage: files}, {Dir: storeRoot(to.Name), Usage: unpacked}}
	}
	if index, err := os.Stat(filepath.Join(to.Name, "index.json")); err == nil {
		files = files.Plus(tarball.FileUsage(index.Size()))
	}
	return []space.Need{{Dir: to.Name, Usage: files.Plus(deltaNeeds(r))}}
}

// storeRoot finds a store's folder without opening it, which would write there.
// A name may start with [DRIVER@ROOT+RUNROOT:OPTIONS].
func storeRoot(name string) string {
	if spec, ok := strings.CutPrefix(name, "["); ok {
		spec = spec[strings.IndexAny(spec+"/", "/"):]
		return spec[:strings.IndexAny(spec+"]", "+:]")]
	}
	// Settings that cannot be read are reported when the store is opened.
	defaults, _ := storagetypes.DefaultStoreOptions()
	return defaults.GraphRoot
}

// CheckUnpackSpace covers the one write that precedes the check of what is written: an
// archive is unpacked to be read.
func CheckUnpackSpace(ref registry.Ref, opts registry.Options, minFree *int64) error {
	if ref.Transport != registry.Archive {
		return nil
	}
	// Opening reports a file that is not there.
	var size int64
	if info, err := os.Stat(ref.Name); err == nil {
		size = info.Size()
	}
	need := space.Need{Dir: cmp.Or(opts.TempDir, os.TempDir()), Usage: layers.Usage{Bytes: size, Inodes: 1}}
	if err := space.Measure([]space.Need{need}, minFree).Err(); err != nil {
		return fmt.Errorf("%w\nthe archive is unpacked there: free some space, or point TMPDIR elsewhere", err)
	}
	return nil
}
