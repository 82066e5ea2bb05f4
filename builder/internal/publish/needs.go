package publish

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	storagetypes "github.com/containers/storage/types"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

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
	if index, err := os.Stat(filepath.Join(to.Name, v1.ImageIndexFile)); err == nil {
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
