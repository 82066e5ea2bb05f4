package registry_test

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// options keeps this machine's settings out, and the waits short.
func options(t *testing.T) registry.Options {
	return registry.Options{Insecure: true, Root: t.TempDir(), Attempts: 3, Backoff: time.Millisecond}
}

// sample returns a layer of several chunks, and its plain tar.
func sample(t *testing.T) (tarball.Layer, []byte) {
	data := make([]byte, 600<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	files := []tarball.File{tarball.Regular("/data", 0o644, data)}
	layer, err := tarball.Pack(files)
	testkit.Must(t, err)
	var tar bytes.Buffer
	_, err = tarball.Write(&tar, files)
	testkit.Must(t, err)
	return layer, tar.Bytes()
}

// repo uploads to the repository "os" of a registry, past the code under test.
type repo struct {
	t    *testing.T
	host string
}

func (r repo) send(method, path, mediaType string, data []byte) v1.Descriptor {
	r.t.Helper()
	request, err := http.NewRequest(method, "http://"+r.host+"/v2/os/"+path, bytes.NewReader(data))
	testkit.Must(r.t, err)
	request.Header.Set("Content-Type", mediaType)
	request.SetBasicAuth("ci", "secret")
	response, err := http.DefaultClient.Do(request)
	testkit.Must(r.t, err)
	testkit.Must(r.t, response.Body.Close())
	if response.StatusCode != http.StatusCreated {
		r.t.Fatalf("%s %s: %s", method, path, response.Status)
	}
	return v1.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}

func (r repo) blob(mediaType string, data []byte) v1.Descriptor {
	return r.send(http.MethodPost, "blobs/uploads/?digest="+digest.FromBytes(data).String(), mediaType, data)
}

func (r repo) manifest(tag, mediaType string, document any) v1.Descriptor {
	return r.send(http.MethodPut, "manifests/"+tag, mediaType, marshal(r.t, document))
}

type formats struct{ manifest, config, layer string }

var (
	ociGzip   = formats{v1.MediaTypeImageManifest, v1.MediaTypeImageConfig, v1.MediaTypeImageLayerGzip}
	versioned = specs.Versioned{SchemaVersion: 2}
)

func (r repo) image(tag, arch string, as formats, blob []byte, diffID digest.Digest) v1.Descriptor {
	platform := v1.Platform{OS: "linux", Architecture: arch}
	config := v1.Image{Platform: platform, RootFS: v1.RootFS{Type: "layers", DiffIDs: []digest.Digest{diffID}}}
	top := r.manifest(tag, as.manifest, v1.Manifest{
		Versioned: versioned, MediaType: as.manifest,
		Config: r.blob(as.config, marshal(r.t, config)), Layers: []v1.Descriptor{r.blob(as.layer, blob)},
	})
	top.Platform = &platform
	return top
}

func marshal(t *testing.T, document any) []byte {
	data, err := json.Marshal(document)
	testkit.Must(t, err)
	return data
}

func writeFile(t *testing.T, name, text string) string {
	testkit.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testkit.Must(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func open(t *testing.T, text string, opts registry.Options) (*registry.Image, error) {
	ref, err := registry.Parse(text)
	testkit.Must(t, err)
	img, err := registry.Open(t.Context(), ref, opts)
	if err == nil {
		t.Cleanup(func() { testkit.Must(t, img.Close()) })
	}
	return img, err
}

// pull returns the tar of the image's first layer.
func pull(t *testing.T, text string, opts registry.Options) (tar []byte, err error) {
	img, err := open(t, text, opts)
	if err != nil {
		return nil, err
	}
	err = img.ReadLayer(t.Context(), 0, func(r io.Reader) (err error) {
		tar, err = io.ReadAll(r)
		return err
	})
	return tar, err
}
