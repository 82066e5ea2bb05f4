package rig

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// UploadSmallBase puts the small base in a testkit.Registry as NAME:TAG, with no
// outside program, and returns its reference there.
func UploadSmallBase(t testing.TB, registry, name, tag string) string {
	t.Helper()
	dir, _, _ := strings.Cut(strings.TrimPrefix(SmallBase(t), "oci:"), ":")
	layout := TreeAt(t, dir)
	send := func(method, target string, blob v1.Descriptor) {
		body := layout.Read("blobs/sha256/" + blob.Digest.Encoded())
		request, err := http.NewRequest(method, fmt.Sprintf("http://%s/v2/%s/%s", registry, name, target), strings.NewReader(body))
		testkit.Must(t, err)
		request.Header.Set("Content-Type", blob.MediaType)
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		testkit.Must(t, response.Body.Close())
		if response.StatusCode != http.StatusCreated {
			t.Fatalf("%s: %s", request.URL, response.Status)
		}
	}
	top := Decode[v1.Index](t, layout.Read(v1.ImageIndexFile)).Manifests[0]
	manifest := Decode[v1.Manifest](t, layout.Read("blobs/sha256/"+top.Digest.Encoded()))
	for _, blob := range append(manifest.Layers, manifest.Config) {
		send(http.MethodPost, "blobs/uploads/?digest="+blob.Digest.String(), blob)
	}
	send(http.MethodPut, "manifests/"+tag, top)
	return registry + "/" + name + ":" + tag
}
