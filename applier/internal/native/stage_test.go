package native_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func absent(path string) tarball.File { return tarball.File{Path: path, Type: layers.TypeAbsent} }

func TestInstallFinishesWhenRepeated(t *testing.T) {
	h, a := newHost(t, "size=32m"), image(t, "a")
	testkit.Must(t, h.install(a))
	h.unchanged(func() {
		testkit.Must(t, h.install(a))
		wantError(t, h.install(image(t, "b")), errdefs.BadInput, "already installed")
	})

	// A cut just before the commit.
	entry := filepath.Join(h.Root.Boot, "loader/entries", h.entries()[0].FileName())
	testkit.Must(t, os.Rename(entry, strings.TrimSuffix(entry, "conf")+"temp"))
	wantError(t, h.try(a, false), errdefs.Failure, "no boot entry")
	testkit.Must(t, h.install(a))
	h.want("Working/Staged - a - -")
	if h.boot() != "a" || h.count("boot/loader/entries/*") != 1 || !h.log.has("no boot loader") {
		t.Errorf("the install did not finish:\n%s", &h.log.text)
	}
	wantError(t, h.install(a), errdefs.BadInput, "already installed")

	for _, program := range []string{h.Root.DeploymentPath(1, sysroot.InitFile), h.target + layers.InitPath} {
		if info, err := os.Stat(program); err != nil || info.Mode() != 0o755 || info.Size() != int64(len("init")) {
			t.Errorf("%s is %v (%v), want the running init", program, info, err)
		}
	}
}

func TestInstallLeavesAnotherSystemAlone(t *testing.T) {
	h := newHost(t, "size=32m")
	testkit.Must(t, os.MkdirAll(h.Root.Dir+"/usr/bin", 0o755))
	h.unchanged(func() { wantError(t, h.install(image(t, "a")), errdefs.BadInput, "another system") })
}

func TestUnusableImagesAreNotStaged(t *testing.T) {
	h := running(t, image(t, "a"))
	spoil := func(change func(*smallbase.Image)) backend.Request {
		img := draft(t, "b")
		change(&img)
		return publish(t, "b", img)
	}
	unexpected := image(t, "b")
	unexpected.ExpectDigest = digest.FromString("another")
	for phrase, request := range map[string]backend.Request{
		"architecture":   spoil(func(img *smallbase.Image) { img.Architecture = "mips" }),
		"format 2":       spoil(func(img *smallbase.Image) { img.Annotations[layers.AnnotationFormat] = "2" }),
		"has the digest": unexpected,
		"no init":        image(t, "b", absent("/usr/lib/systemd/systemd")),
		"SELinux":        image(t, "b", text("/etc/selinux/config", "# SELINUX=disabled\nSELINUX=enforcing\n")),
		"no kernel":      image(t, "b", absent("/usr/lib/modules")),
		"far more":       spoil(func(img *smallbase.Image) { img.Layers[1] = draft(t, "b", zeros("/usr/z", 8*mib)).Layers[1] }),
		"impossible size": spoil(func(img *smallbase.Image) {
			img.Annotations[layers.AnnotationNeeds] = strings.Replace(img.Annotations[layers.AnnotationNeeds], `"bytes":`, `"bytes":-`, 1)
		}),
	} {
		wantError(t, h.try(request, false), errdefs.BadInput, phrase)
		h.want("Done a - - -")
		if h.count(layerDirs) != 3 || h.count(deploymentDirs) != 1 {
			t.Errorf("%s: the refusal left something behind", phrase)
		}
	}
}

func TestHostWithoutBootLoader(t *testing.T) {
	h, noKernel := newHost(t, "size=32m"), absent("/usr/lib/modules")
	_, err := h.Install(t.Context(), native.InstallOptions{Request: image(t, "a", noKernel), Settings: sysroot.Settings{NoBootloader: true}})
	testkit.Must(t, err)
	h.boot()
	h.apply(image(t, "b", noKernel), backend.Staged)
	h.boot()
	h.rollback()
	if h.boot() != "a" || h.count("boot/*") != 0 {
		t.Error("the host did not roll back, or wrote to its boot partition")
	}
}

func TestForeignImageWithARepeatedLayer(t *testing.T) {
	img := draft(t, "a", text("/usr/x", "first"), text("/usr/x", "second"), text("/usr/x", "first"))
	img.Annotations = nil
	h := running(t, publish(t, "a", img))
	if x, _ := os.ReadFile(h.target + "/usr/x"); string(x) != "first" || !h.log.has("estimate") {
		t.Errorf("/usr/x holds %q, and the log is\n%s", x, &h.log.text)
	}
}

func TestBootedImagesPolicyHolds(t *testing.T) {
	h := running(t, image(t, "a", text("/etc/containers/policy.json", `{"default": [{"type": "reject"}]}`)))
	h.unchanged(func() { wantError(t, h.try(image(t, "b"), true), errdefs.Refused) })
}

func push(t *testing.T, server string, img smallbase.Image) backend.Request {
	t.Helper()
	local := publish(t, "image", img).Ref
	send := func(method, path, blob string) {
		data, err := os.ReadFile(filepath.Join(local.Name, "blobs/sha256", blob))
		testkit.Must(t, err)
		request, err := http.NewRequest(method, "http://"+server+"/v2/os/"+path, bytes.NewReader(data))
		testkit.Must(t, err)
		request.Header.Set("Content-Type", v1.MediaTypeImageManifest)
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		if testkit.Must(t, response.Body.Close()); response.StatusCode != http.StatusCreated {
			t.Fatalf("%s %s: %s", method, path, response.Status)
		}
	}
	blobs, err := os.ReadDir(filepath.Join(local.Name, "blobs/sha256"))
	testkit.Must(t, err)
	for _, blob := range blobs {
		send(http.MethodPost, "blobs/uploads/?digest=sha256:"+blob.Name(), blob.Name())
	}
	opened, err := registry.Open(t.Context(), local, registry.Options{})
	testkit.Must(t, err)
	testkit.Must(t, opened.Close())
	send(http.MethodPut, "manifests/latest", opened.Digest.Encoded())
	ref, err := registry.Parse(server + "/os:latest")
	testkit.Must(t, err)
	return backend.Request{Ref: ref, Registry: registry.Options{Insecure: true, Attempts: 1}}
}

func TestOnlyMissingLayersArePulled(t *testing.T) {
	var fetched, broken sync.Map
	server := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			blob := digest.Digest(filepath.Base(r.URL.Path))
			if _, down := broken.Load(blob); down {
				http.Error(w, "down", http.StatusServiceUnavailable)
				return
			}
			if r.Method == http.MethodGet {
				fetched.Store(blob, true)
			}
			next.ServeHTTP(w, r)
		})
	})
	upper := text("/usr/upper", "same")
	h := running(t, push(t, server, draft(t, "a", zeros("/usr/low", 5*mib), text("/usr/second", "1"), upper)))
	img := draft(t, "a", zeros("/usr/low", 6*mib), zeros("/usr/second", 6*mib), upper)
	request := push(t, server, img)
	wantFetched := func(want ...int) {
		t.Helper()
		for i, layer := range img.Layers {
			if _, got := fetched.LoadAndDelete(layer.Digest); got != slices.Contains(want, i) {
				t.Errorf("layer %d fetched: %t", i, got)
			}
		}
	}
	fetched.Clear()
	broken.Store(img.Layers[2].Digest, true)
	wantError(t, h.try(request, false), errdefs.Failure)
	wantFetched(1)
	broken.Clear()
	h.apply(request, backend.Staged)
	wantFetched(2)
}

func TestInstallRefusesARootWithACommaAndMakesNothing(t *testing.T) {
	h := newHost(t, "size=8m")
	h.Root = sysroot.Offline(h.Root.Dir + "/a,b")
	for _, dryRun := range []bool{true, false} {
		request := image(t, "a")
		request.DryRun = dryRun
		if err := h.install(request); errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), "has a comma") {
			t.Errorf("dry run %t: %v", dryRun, err)
		}
	}
	if _, err := os.Lstat(h.Root.Dir); err == nil {
		t.Error("the root was made")
	}
}
