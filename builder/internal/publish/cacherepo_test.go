package publish

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestAPublishedApplierIsMountedAndNotPacked(t *testing.T) {
	var server repositories
	host := testkit.Registry(t, server.wrap)
	repo, err := NewCacheRepo(host+"/cache", options(t))
	testkit.Must(t, err)
	pack := func(program string) *Applier {
		a, err := PackApplier(t.Context(), []tarball.File{tarball.Regular("/applier", 0o755, []byte(program))}, cache.Dir{}, repo)
		testkit.Must(t, err)
		return a
	}
	first := pack("program")
	testkit.Must(t, first.Publish(t.Context()))
	fresh := pack("program")
	if !fresh.fromRepo || fresh.Layer.Blob != first.Layer.Blob {
		t.Fatalf("fresh %+v, first %+v", fresh.Layer.Blob, first.Layer.Blob)
	}

	base, err := Strip(open(t, newBase(t)))
	testkit.Must(t, err)
	last, err := Pack([]Tree{{Role: layers.RoleSummary}})
	testkit.Must(t, err)
	img, err := Assemble(base, []Layer{fresh.Layer, last[0]}, layers.Needs{Layers: make([]layers.LayerNeeds, 1)}, Provenance{})
	testkit.Must(t, err)
	server.take()
	for _, to := range []string{host + "/os:1", "oci:" + t.TempDir()} {
		testkit.Must(t, img.Push(t.Context(), parse(t, to), options(t)))
		verified(t, to)
	}
	if seen, blob := server.take(), fresh.Layer.Digest.String(); !slices.Contains(seen, "mount "+blob) || slices.Contains(seen, "upload "+blob) {
		t.Errorf("the applier layer was not just mounted: %q", seen)
	}

	testkit.Must(t, repo.put(t.Context(), first.tag(), pack("another").Layer))
	if got := pack("program"); got.fromRepo || got.Layer.Blob != first.Layer.Blob {
		t.Errorf("an entry of another program gave %+v", got.Layer.Blob)
	}
}

func TestOnlyADamagedPackagesEntryIsReplaced(t *testing.T) {
	var blobStatus atomic.Int32
	host := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if status := blobStatus.Load(); status != 0 && r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
				w.WriteHeader(int(status))
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	// run is a fresh runner, which installs text if it finds nothing.
	run := func(status int32, text string) digest.Digest {
		repo, err := NewCacheRepo(host+"/cache", options(t))
		testkit.Must(t, err)
		p := NewPackages("v1-sha256-aa", cache.Dir{}, repo)
		blobStatus.Store(status)
		if !p.Find(t.Context()) {
			packed, err := tarball.Pack([]tarball.File{tarball.Regular("/package", 0o644, []byte(text))})
			testkit.Must(t, err)
			p.Set(packed, false)
		}
		if err := p.Publish(t.Context()); (err != nil) != (status == http.StatusServiceUnavailable) {
			t.Errorf("with blobs answering %d, publishing gives %v", status, err)
		}
		return p.Layer.Digest
	}
	first := run(0, "first")
	run(http.StatusServiceUnavailable, "while the registry is down")
	if got := run(0, "unused"); got != first {
		t.Errorf("an outage replaced %s with %s", first, got)
	}
	second := run(http.StatusNotFound, "second")
	if got := run(0, "unused"); got != second || got == first {
		t.Errorf("after a lost blob, runners get %s, want %s", got, second)
	}
}
