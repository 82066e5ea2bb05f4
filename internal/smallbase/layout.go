package smallbase

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Write packs each list of files as a layer, adding missing parents, and writes
// them as the only image of an OCI layout. It returns the image's reference.
func Write(dir string, trees ...[]tarball.File) (string, error) {
	packed := make([]tarball.Layer, len(trees))
	for i, files := range trees {
		var err error
		if packed[i], err = tarball.Pack(tarball.WithParents(files, nil)); err != nil {
			return "", err
		}
	}
	return Image{Layers: packed}.Write(dir)
}

// Image is an image of ready layers, for what Write cannot express.
type Image struct {
	Layers []tarball.Layer
	// Architecture defaults to this machine's.
	Architecture string
	Labels       map[string]string
	Annotations  map[string]string
}

// Write stores the image as `latest` in an OCI layout, and returns its reference.
func (img Image) Write(dir string) (string, error) {
	out := layout{dir: dir, err: os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o755)}
	config := v1.Image{
		Platform: v1.Platform{OS: "linux", Architecture: img.Architecture},
		Config:   v1.ImageConfig{Labels: img.Labels},
		RootFS:   v1.RootFS{Type: "layers"},
	}
	if config.Architecture == "" {
		config.Architecture = runtime.GOARCH
	}
	version := specs.Versioned{SchemaVersion: 2}
	manifest := v1.Manifest{Versioned: version, MediaType: v1.MediaTypeImageManifest, Annotations: img.Annotations}
	for _, layer := range img.Layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.DiffID)
		manifest.Layers = append(manifest.Layers, out.blob(v1.MediaTypeImageLayerGzip, layer.Blob))
	}
	manifest.Config = out.blob(v1.MediaTypeImageConfig, out.json(config))
	top := out.blob(v1.MediaTypeImageManifest, out.json(manifest))
	top.Annotations = map[string]string{v1.AnnotationRefName: "latest"}
	out.file(v1.ImageIndexFile, out.json(v1.Index{Versioned: version, Manifests: []v1.Descriptor{top}}))
	out.file(v1.ImageLayoutFile, out.json(v1.ImageLayout{Version: v1.ImageLayoutVersion}))
	return "oci:" + dir + ":latest", out.err
}

// layout keeps its errors, so that a run of writes is checked once.
type layout struct {
	dir string
	err error
}

func (l *layout) json(document any) []byte {
	data, err := json.Marshal(document)
	l.err = errors.Join(l.err, err)
	return data
}

func (l *layout) file(name string, data []byte) {
	l.err = errors.Join(l.err, os.WriteFile(filepath.Join(l.dir, name), data, 0o644))
}

func (l *layout) blob(mediaType string, data []byte) v1.Descriptor {
	sum := digest.FromBytes(data)
	l.file("blobs/sha256/"+sum.Encoded(), data)
	return v1.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}
