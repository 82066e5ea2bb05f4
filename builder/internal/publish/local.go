package publish

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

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
		name = filepath.Join(to.Name, blobName(blob))
	case registry.Dir:
		name = filepath.Join(to.Name, blob.Digest.Encoded())
	default:
		return false
	}
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() != blob.Size {
		return false
	}
	if before := d.verified[blob.Digest]; before != nil && os.SameFile(before, info) && before.ModTime().Equal(info.ModTime()) {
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
	if d.verified == nil {
		d.verified = map[digest.Digest]fs.FileInfo{}
	}
	d.verified[blob.Digest] = info
	return true
}
