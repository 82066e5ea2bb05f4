package registry_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/containers/image/v5/manifest"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestParse(t *testing.T) {
	sum := digest.FromString("image")
	at := "@" + sum.String()
	for text, want := range map[string][2]string{
		"debian":                        {"docker.io/library/debian:latest", "docker.io/library/debian" + at},
		"docker://localhost:5000/os:1":  {"localhost:5000/os:1", "localhost:5000/os" + at},
		"r.example/os:1" + at:           {"r.example/os:1" + at, "r.example/os" + at},
		"oci:/a/b:tag":                  {"oci:/a/b:tag", "oci:/a/b" + at},
		"oci-archive:a.tar:tag":         {"oci-archive:a.tar:tag", "oci-archive:a.tar:tag" + at},
		"dir:a:b" + at:                  {"dir:a:b" + at, "dir:a:b" + at},
		"containers-storage:[vfs@/s]os": {"containers-storage:[vfs@/s]os", "containers-storage:[vfs@/s]os" + at},
	} {
		ref, err := registry.Parse(text)
		if got := [2]string{ref.String(), ref.Pinned(sum)}; err != nil || got != want {
			t.Errorf("%s: %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "oci:", "r.example/UPPER", "https://r.example/os", "docker-daemon:os:1", "oci:a@sha256:short"} {
		if _, err := registry.Parse(text); errdefs.KindOf(err) != errdefs.BadInput {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestFormats(t *testing.T) {
	layer, tar := sample(t)
	encoder, err := zstd.NewWriter(nil)
	testkit.Must(t, err)
	host := testkit.Registry(t)
	schema2 := formats{manifest.DockerV2Schema2MediaType, manifest.DockerV2Schema2ConfigMediaType, manifest.DockerV2Schema2LayerMediaType}
	for tag, c := range map[string]struct {
		as   formats
		blob []byte
		want string
	}{
		"gzip":    {ociGzip, layer.Blob, v1.MediaTypeImageLayerGzip},
		"schema2": {schema2, layer.Blob, v1.MediaTypeImageLayerGzip},
		"zstd":    {formats{ociGzip.manifest, ociGzip.config, v1.MediaTypeImageLayerZstd}, encoder.EncodeAll(tar, nil), v1.MediaTypeImageLayerZstd},
		"plain":   {formats{ociGzip.manifest, ociGzip.config, v1.MediaTypeImageLayer}, tar, v1.MediaTypeImageLayer},
	} {
		top := repo{t, host}.image(tag, "amd64", c.as, c.blob, layer.DiffID)
		img, err := open(t, host+"/os:"+tag, options(t))
		testkit.Must(t, err)
		m := img.Manifest
		if img.Digest != top.Digest || m.MediaType != ociGzip.manifest || m.Config.MediaType != ociGzip.config ||
			m.Layers[0].MediaType != c.want || m.Layers[0].Digest != digest.FromBytes(c.blob) {
			t.Errorf("%s: %s: %+v", tag, img.Digest, m)
		}
		if got, err := pull(t, host+"/os:"+tag, options(t)); err != nil || !bytes.Equal(got, tar) {
			t.Errorf("%s: %d of %d bytes: %v", tag, len(got), len(tar), err)
		}
	}
}

func TestPlatform(t *testing.T) {
	layer, _ := sample(t)
	host := testkit.Registry(t)
	r := repo{t, host}
	images := []v1.Descriptor{r.image("a", "amd64", ociGzip, layer.Blob, layer.DiffID), r.image("b", "arm64", ociGzip, layer.Blob, layer.DiffID)}
	index := r.manifest("all", v1.MediaTypeImageIndex, v1.Index{Versioned: versioned, MediaType: v1.MediaTypeImageIndex, Manifests: images})
	opts := options(t)
	for _, want := range images {
		opts.Platform = "linux/" + want.Platform.Architecture
		img, err := open(t, host+"/os@"+index.Digest.String(), opts)
		testkit.Must(t, err)
		if img.Digest != want.Digest || img.IndexDigest != index.Digest {
			t.Errorf("%s: got %s of %s", opts.Platform, img.Digest, img.IndexDigest)
		}
	}
	for platform, tag := range map[string]string{"linux/s390x": "all", "linux/arm64": "a", "arm64": "all"} {
		opts.Platform = platform
		if _, err := open(t, host+"/os:"+tag, opts); errdefs.KindOf(err) != errdefs.BadInput {
			t.Errorf("%s of %s: %v", platform, tag, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	host, dir := testkit.Registry(t), t.TempDir()
	local, err := smallbase.Write(dir, smallbase.Files())
	testkit.Must(t, err)
	opts := options(t)
	for _, absent := range []string{host + "/os:1", "oci:" + dir + ":other", "oci:" + dir + "/no", "dir:" + dir + "/no", "oci-archive:" + dir + "/no"} {
		if _, err := open(t, absent, opts); errdefs.KindOf(err) != errdefs.BadInput {
			t.Errorf("%s: %v", absent, err)
		}
	}
	if _, err := open(t, local+"@"+digest.FromString("another").String(), opts); !errors.Is(err, registry.ErrWrongBytes) {
		t.Errorf("another digest: %v", err)
	}
	opts.Insecure = false
	if _, err := open(t, host+"/os:1", opts); !errors.Is(err, registry.ErrPlainHTTP) {
		t.Errorf("plain http: %v", err)
	}
	opts.Offline = true
	if _, err := open(t, host+"/os:1", opts); errdefs.KindOf(err) != errdefs.BadInput || !errors.Is(err, registry.ErrOffline) {
		t.Errorf("offline: %v", err)
	}
	_, err = pull(t, local, opts)
	testkit.Must(t, err)
}

func TestLogin(t *testing.T) {
	layer, _ := sample(t)
	host := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); user != "ci" || password != "secret" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				http.Error(w, `{"errors":[{"code":"UNAUTHORIZED"}]}`, http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID)
	login := func(file, password string) string {
		return writeFile(t, file, fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte("ci:"+password))))
	}
	opts := options(t)
	opts.AuthFile = login(filepath.Join(t.TempDir(), "auth.json"), "wrong")
	if _, err := pull(t, host+"/os:1", opts); !errors.Is(err, registry.ErrLoginRefused) || errors.As(err, new(*registry.TryLaterError)) {
		t.Errorf("a wrong password: %v", err)
	}
	login(opts.AuthFile, "secret")
	_, err := pull(t, host+"/os:1", opts)
	testkit.Must(t, err)

	t.Setenv("REGISTRY_AUTH_FILE", "")
	opts.AuthFile = ""
	login(filepath.Join(opts.Root, "etc/hostlayer/auth.json"), "secret")
	_, err = pull(t, host+"/os:1", opts)
	testkit.Must(t, err)
}

func TestMirror(t *testing.T) {
	layer, _ := sample(t)
	empty, mirror := testkit.Registry(t), testkit.Registry(t)
	repo{t, mirror}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID)
	t.Setenv("HOME", t.TempDir())
	opts := options(t)
	writeFile(t, filepath.Join(opts.Root, "etc/containers/registries.conf"),
		fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\n", empty, mirror))
	_, err := pull(t, empty+"/os:1", opts)
	testkit.Must(t, err)
}
