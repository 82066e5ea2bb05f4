package imagetest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/containers/image/v5/manifest"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/registry"
)

// layout is an OCI layout in the scratch folder. The applier and the guest get
// their images from it, so neither needs a login or a way out.
type layout struct {
	dir       string
	manifests []v1.Descriptor
}

func blobPath(sum digest.Digest) string {
	return path.Join(v1.ImageBlobsDir, sum.Algorithm().String(), sum.Encoded())
}

func (l *layout) write(name string, from io.Reader) error {
	name = filepath.Join(l.dir, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Close())
}

// add copies img, and returns its digest. It leaves out the layers whose diff
// IDs are in present, since a host does not pull those. added lists the new files.
func (l *layout) add(ctx context.Context, img *registry.Image, present []digest.Digest) (sum digest.Digest, added []string, err error) {
	stored, err := manifestOf(ctx, img)
	if err != nil {
		return "", nil, err
	}
	sum = digest.FromBytes(stored)
	l.manifests = append(l.manifests, v1.Descriptor{MediaType: manifest.GuessMIMEType(stored), Digest: sum, Size: int64(len(stored))})
	index, err := json.Marshal(v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: l.manifests})
	if err != nil {
		return "", nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	add := func(name string, read func(use func(io.Reader) error) error) {
		if !slices.Contains(added, name) {
			added = append(added, name)
			group.Go(func() error { return read(func(from io.Reader) error { return l.write(name, from) }) })
		}
	}
	for name, data := range map[string][]byte{
		v1.ImageLayoutFile: []byte(`{"imageLayoutVersion": "1.0.0"}`), v1.ImageIndexFile: index, blobPath(sum): stored,
	} {
		add(name, func(use func(io.Reader) error) error { return use(bytes.NewReader(data)) })
	}
	add(blobPath(img.Manifest.Config.Digest), func(use func(io.Reader) error) error { return img.ReadStored(ctx, img.Manifest.Config, use) })
	for i, layer := range img.Manifest.Layers {
		if !slices.Contains(present, img.Config.RootFS.DiffIDs[i]) {
			add(blobPath(layer.Digest), func(use func(io.Reader) error) error { return img.ReadBlob(ctx, i, use) })
		}
	}
	return sum, added, group.Wait()
}

// manifestOf keeps the image's digest where it can. A container store no longer
// has the blobs that the image's own manifest names.
func manifestOf(ctx context.Context, img *registry.Image) ([]byte, error) {
	if img.Ref.Transport != registry.Storage {
		// An index whose other images are absent is still good for this one.
		all, _ := img.Manifests(ctx)
		if i := slices.IndexFunc(all, func(m registry.Stored) bool { return m.Digest == img.Digest }); i >= 0 {
			return all[i].Data, nil
		}
	}
	return json.Marshal(img.Manifest)
}

// ServeHTTP is as much of a registry as a pull by digest takes.
func (l *layout) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/v2/" {
		return
	}
	sum, err := digest.Parse(path.Base(r.URL.Path))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if i := slices.IndexFunc(l.manifests, func(d v1.Descriptor) bool { return d.Digest == sum }); i >= 0 {
		w.Header().Set("Content-Type", l.manifests[i].MediaType)
	}
	http.ServeFile(w, r, filepath.Join(l.dir, blobPath(sum)))
}
