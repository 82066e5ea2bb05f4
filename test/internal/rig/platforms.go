package rig

import (
	"encoding/json"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// MultiBase writes an index of the small base for each architecture, which that
// base names in /usr/lib/arch. As in real ones, an attestation comes last.
func MultiBase(t testing.TB, architectures ...string) string {
	t.Helper()
	layout := TreeAt(t, t.TempDir())
	var index v1.Index
	var listed []v1.Descriptor
	for _, arch := range architectures {
		files := append(smallbase.Files(), tarball.Regular("/usr/lib/arch", 0o644, []byte(arch)))
		layer, err := tarball.Pack(tarball.WithParents(files, nil))
		testkit.Must(t, err)
		_, err = smallbase.Image{Layers: []tarball.Layer{layer}, Architecture: arch}.Write(layout.Dir)
		testkit.Must(t, err)
		index = Decode[v1.Index](t, layout.Read(v1.ImageIndexFile))
		image := index.Manifests[0]
		image.Annotations, image.Platform = nil, &v1.Platform{OS: "linux", Architecture: arch}
		listed = append(listed, image)
	}
	attestation := listed[0]
	attestation.Platform = &v1.Platform{OS: "unknown", Architecture: "unknown"}
	inner := encode(t, v1.Index{Versioned: index.Versioned, MediaType: v1.MediaTypeImageIndex, Manifests: append(listed, attestation)})
	top := &index.Manifests[0]
	top.MediaType, top.Digest, top.Size = v1.MediaTypeImageIndex, digest.FromString(inner), int64(len(inner))
	layout.Write("blobs/sha256/"+top.Digest.Encoded(), inner)
	layout.Write(v1.ImageIndexFile, encode(t, index))
	return "oci:" + layout.Dir + ":latest"
}

func encode(t testing.TB, index v1.Index) string {
	data, err := json.Marshal(index)
	testkit.Must(t, err)
	return string(data)
}
