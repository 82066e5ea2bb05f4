package cache

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestAPublishedApplierIsMountedAndNotPacked(t *testing.T) {
	var server testkit.Repositories
	host := testkit.Registry(t, server.Wrap)
	repo, err := NewRepo(host+"/cache", options(t))
	testkit.Must(t, err)
	pack := func(program string) *ApplierLayer {
		a, err := NewApplier([]tarball.File{tarball.Regular("/applier", 0o755, []byte(program))}, Dir{}, repo)
		testkit.Must(t, err)
		testkit.Must(t, a.Pack(t.Context()))
		return a
	}
	first := pack("program")
	testkit.Must(t, first.Publish(t.Context()))
	fresh := pack("program")
	if !fresh.inRepo || fresh.Layer.Blob != first.Layer.Blob {
		t.Fatalf("fresh %+v, first %+v", fresh.Layer.Blob, first.Layer.Blob)
	}

	img, err := image.Holder(fresh.Layer, nil)
	testkit.Must(t, err)
	server.Take()
	for _, name := range []string{host + "/os:1", "oci:" + t.TempDir()} {
		to, err := registry.Parse(name)
		testkit.Must(t, err)
		testkit.Must(t, publish.Push(t.Context(), img, to, options(t)))
		written, err := registry.Open(t.Context(), to, options(t))
		testkit.Must(t, err)
		testkit.Must(t, errors.Join(written.ReadLayer(t.Context(), 0, func(io.Reader) error { return nil }), written.Close()))
	}
	if seen, blob := server.Take(), fresh.Layer.Digest.String(); !slices.Contains(seen, "mount "+blob) || slices.Contains(seen, "upload "+blob) {
		t.Errorf("the applier layer was not just mounted: %q", seen)
	}

	testkit.Must(t, repo.PutLayer(t.Context(), Applier, first.name, pack("another").Layer))
	if got := pack("program"); got.inRepo || got.Layer.Blob != first.Layer.Blob {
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
		repo, err := NewRepo(host+"/cache", options(t))
		testkit.Must(t, err)
		p := NewPackages(layers.RolePackages, "v1-sha256-aa", Dir{}, repo)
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

func TestApplierCache(t *testing.T) {
	disk := Dir{Path: t.TempDir()}
	files := []tarball.File{tarball.Regular("/applier", 0o755, []byte("program"))}
	pack := func(files []tarball.File) *ApplierLayer {
		a, err := NewApplier(files, disk, nil)
		testkit.Must(t, err)
		testkit.Must(t, a.Pack(t.Context()))
		return a
	}
	cold := pack(files)
	if left, _ := os.ReadDir(disk.Path); len(left) > 0 || cold.CacheNeed().Bytes < cold.Layer.Size {
		t.Fatalf("before Save: %v, need %v", left, cold.CacheNeed())
	}
	testkit.Must(t, cold.Save())
	if warm := pack(files); !warm.onDisk || warm.Layer.Blob != cold.Layer.Blob {
		t.Fatalf("warm %+v, cold %+v", warm.Layer.Blob, cold.Layer.Blob)
	}
	for _, other := range []tarball.File{tarball.Regular("/applier", 0o755, []byte("progran")), tarball.Regular("/applier", 0o700, []byte("program"))} {
		if pack([]tarball.File{other}).Layer.Digest == cold.Layer.Digest {
			t.Errorf("%+v came from the cache", other)
		}
	}

	entries, err := filepath.Glob(disk.Path + "/applier/*")
	testkit.Must(t, err)
	if len(entries) != 2 {
		t.Fatalf("the cache holds %v", entries)
	}
	for _, entry := range entries {
		testkit.Must(t, cold.Save())
		data, err := os.ReadFile(entry)
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(entry, slices.Insert(data, bytes.Index(data, []byte(`"size":`))+7, '9'), 0o600))
		after := pack(files)
		blob, err := after.Layer.Load()
		if err != nil || after.Layer.Blob != cold.Layer.Blob || digest.FromBytes(blob) != cold.Layer.Digest {
			t.Errorf("with %s damaged: %+v, %v", entry, after.Layer.Blob, err)
		}
	}
}

func options(t *testing.T) registry.Options {
	return registry.Options{Insecure: true, Root: t.TempDir()}
}

func TestBothStoresKeepIndexesAndLayers(t *testing.T) {
	repo, err := NewRepo(testkit.Registry(t)+"/cache", options(t))
	testkit.Must(t, err)
	packed, err := image.Pack([]image.Tree{{Role: layers.RolePackages, Files: []tarball.File{tarball.Regular("/f", 0o644, []byte("text"))}}})
	testkit.Must(t, err)
	layer := packed[0]
	layer.Needs = layers.LayerNeeds{}
	const name = "v1-sha256-aa"
	for _, store := range []Store{Dir{Path: t.TempDir()}, repo} {
		_, noIndex := store.GetIndex(t.Context(), name, 5)
		_, noLayer := store.GetLayer(t.Context(), Packages, name)
		if !errors.Is(noIndex, fs.ErrNotExist) || !errors.Is(noLayer, fs.ErrNotExist) || store.Has(t.Context(), Index, name) || store.Has(t.Context(), Packages, name) {
			t.Errorf("an empty %T: %v, %v", store, noIndex, noLayer)
		}
		testkit.Must(t, errors.Join(store.PutIndex(t.Context(), name, []byte("index")), store.PutLayer(t.Context(), Packages, name, layer)))
		if index, err := store.GetIndex(t.Context(), name, 5); string(index) != "index" || !store.Has(t.Context(), Index, name) {
			t.Errorf("%T gives the index %q, %v", store, index, err)
		}
		if _, err := store.GetIndex(t.Context(), name, 4); err == nil {
			t.Errorf("%T gives an index that is too large", store)
		}
		entry, err := store.GetLayer(t.Context(), Packages, name)
		testkit.Must(t, err)
		if data, err := entry.Load(); digest.FromBytes(data) != layer.Digest || entry.Blob != layer.Blob || !entry.valid() || !store.Has(t.Context(), Packages, name) {
			t.Errorf("%T gives the layer %+v, %v", store, entry, err)
		}
	}
}
