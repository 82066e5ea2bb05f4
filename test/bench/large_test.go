//go:build bench

package bench_test

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// The large base is the Debian tree, and nine copies of it that fill the other layers.
const (
	largeLayers = 60
	largeCopies = 9
)

// largeLayout returns the large base that is made of a tar, and kept beside it.
func largeLayout(t *testing.T, source string) string {
	info, err := os.Stat(source)
	testkit.Must(t, err)
	dir := source + ".large"
	// The manifest is written last.
	if made, err := os.Stat(dir + "/manifest.json"); err == nil && made.ModTime().After(info.ModTime()) {
		return "dir:" + dir
	}
	testkit.Must(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)))

	parts := []part{{to: info.Size()}}
	for i := range largeCopies {
		count := int64((largeLayers - 1 + i) / largeCopies)
		for j := range count {
			parts = append(parts, part{fmt.Sprint("usr/lib/copy-", i), info.Size() * j / count, info.Size() * (j + 1) / count})
		}
	}
	config := v1.Image{Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}
	config.RootFS = v1.RootFS{Type: "layers", DiffIDs: make([]digest.Digest, len(parts))}
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Layers: make([]v1.Descriptor, len(parts))}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range parts {
		group.Go(func() (err error) {
			diffID := digest.Canonical.Digester()
			manifest.Layers[i], err = writeBlob(dir, v1.MediaTypeImageLayerGzip, func(w io.Writer) error {
				packed := gzip.NewWriter(w)
				return errors.Join(p.write(io.MultiWriter(packed, diffID.Hash()), source), packed.Close())
			})
			config.RootFS.DiffIDs[i] = diffID.Digest()
			return err
		})
	}
	testkit.Must(t, group.Wait())
	manifest.Config, err = writeBlob(dir, v1.MediaTypeImageConfig, func(w io.Writer) error { return json.NewEncoder(w).Encode(config) })
	testkit.Must(t, err)
	text, err := json.Marshal(manifest)
	testkit.Must(t, errors.Join(err, os.WriteFile(dir+"/manifest.json", text, 0o644)))
	return "dir:" + dir
}

func writeBlob(dir, mediaType string, fill func(io.Writer) error) (v1.Descriptor, error) {
	file, err := os.CreateTemp(dir, "blob")
	if err != nil {
		return v1.Descriptor{}, err
	}
	sum := digest.Canonical.Digester()
	out := bufio.NewWriterSize(io.MultiWriter(file, sum.Hash()), 1<<20)
	err = errors.Join(fill(out), out.Flush())
	size, seekErr := file.Seek(0, io.SeekCurrent)
	err = errors.Join(err, seekErr, file.Close(), os.Rename(file.Name(), filepath.Join(dir, sum.Digest().Encoded())))
	return v1.Descriptor{MediaType: mediaType, Digest: sum.Digest(), Size: size}, err
}

// part is the entries of a tar whose contents start in a range of offsets, moved below a folder.
type part struct {
	below    string
	from, to int64
}

func (p part) write(w io.Writer, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // only read
	in, out := tar.NewReader(file), tar.NewWriter(w)
	for {
		head, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		offset, seekErr := file.Seek(0, io.SeekCurrent)
		if err := errors.Join(err, seekErr); err != nil {
			return err
		}
		if offset < p.from || offset >= p.to {
			continue
		}
		head.Name, head.Format = path.Join(p.below, head.Name), tar.FormatPAX
		// A hard link cannot reach into another layer.
		if head.Typeflag == tar.TypeLink && p.below != "" {
			head.Typeflag, head.Linkname = tar.TypeSymlink, path.Join("/", p.below, head.Linkname)
		}
		if err := out.WriteHeader(head); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
