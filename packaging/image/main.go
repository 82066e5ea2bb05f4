// Command image writes the operator's container image as an OCI archive, with no
// daemon. The same programs give the same bytes.
//
//	image ARCHIVE VERSION ARCH=PROGRAM...
package main

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

const entrypoint = "/usr/bin/hostlayer-operator"

var schema = specs.Versioned{SchemaVersion: 2}

func main() {
	if len(os.Args) < 4 {
		fmt.Fprintln(os.Stderr, "usage: image ARCHIVE VERSION ARCH=PROGRAM...")
		os.Exit(2)
	}
	if err := write(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(name, version string, programs []string) error {
	var out layout
	index := v1.Index{Versioned: schema, MediaType: v1.MediaTypeImageIndex}
	for _, pair := range programs {
		arch, program, _ := strings.Cut(pair, "=")
		image, err := out.image(v1.Platform{OS: "linux", Architecture: arch}, program, version)
		if err != nil {
			return fmt.Errorf("%s: %w", pair, err)
		}
		index.Manifests = append(index.Manifests, image)
	}
	top := out.blob(index.MediaType, encode(index))
	top.Annotations = map[string]string{v1.AnnotationRefName: version}
	out = append(out,
		tarball.Regular("/"+v1.ImageIndexFile, 0o644, encode(v1.Index{Versioned: schema, Manifests: []v1.Descriptor{top}})),
		tarball.Regular("/"+v1.ImageLayoutFile, 0o644, encode(v1.ImageLayout{Version: v1.ImageLayoutVersion})))
	archive, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = tarball.Write(archive, tarball.WithParents(out, nil))
	return errors.Join(err, archive.Close())
}

// layout holds the files of an OCI layout.
type layout []tarball.File

func (l *layout) blob(mediaType string, data []byte) v1.Descriptor {
	sum := digest.FromBytes(data)
	*l = append(*l, tarball.Regular("/blobs/sha256/"+sum.Encoded(), 0o644, data))
	return v1.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

func (l *layout) image(platform v1.Platform, program, version string) (v1.Descriptor, error) {
	data, err := os.ReadFile(program)
	if err != nil {
		return v1.Descriptor{}, err
	}
	layer, err := tarball.Pack(tarball.WithParents([]tarball.File{
		tarball.Regular(entrypoint, 0o755, data),
		tarball.Regular("/etc/ssl/certs/ca-certificates.crt", 0o644, authorities()),
	}, nil))
	if err != nil {
		return v1.Descriptor{}, err
	}
	config := v1.Image{
		Platform: platform,
		Config: v1.ImageConfig{
			Entrypoint: []string{entrypoint}, User: "65532:65532", Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: map[string]string{v1.AnnotationTitle: "hostlayer-operator", v1.AnnotationVersion: version, v1.AnnotationLicenses: "Apache-2.0"},
		},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.DiffID}},
	}
	image := l.blob(v1.MediaTypeImageManifest, encode(v1.Manifest{
		Versioned: schema, MediaType: v1.MediaTypeImageManifest,
		Config: l.blob(v1.MediaTypeImageConfig, encode(config)),
		Layers: []v1.Descriptor{l.blob(v1.MediaTypeImageLayerGzip, layer.Blob)},
	}))
	image.Platform = &platform
	return image, nil
}

// authorities returns Mozilla's roots as go.mod pins them. The build machine's
// bundle would differ between machines, and may hold private ones.
func authorities() (text []byte) {
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only in part.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

func encode[T v1.Index | v1.Manifest | v1.Image | v1.ImageLayout](document T) []byte {
	// Structs of strings and numbers always marshal.
	data, _ := json.Marshal(document)
	return data
}
