package publish

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestARebuildOnOurOwnImageEqualsOneOnItsBase(t *testing.T) {
	base, first := open(t, newBase(t)), "oci:"+t.TempDir()
	stamped := Provenance{BaseName: "r.example/base:1", Source: "https://git.example/os", Revision: "abc", Created: new(time.Unix(1e9, 0).UTC())}
	testkit.Must(t, assemble(t, base, stamped, "one", "two").Push(t.Context(), parse(t, first), options(t)))

	built := verified(t, first)
	for key, want := range map[string]string{
		v1.AnnotationBaseImageName: stamped.BaseName, v1.AnnotationBaseImageDigest: base.Digest.String(),
		v1.AnnotationSource: stamped.Source, v1.AnnotationRevision: "abc", v1.AnnotationCreated: "2001-09-09T01:46:40Z",
	} {
		if got := built.Manifest.Annotations[key]; got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
	needs, err := layers.ReadNeeds(built.Manifest.Annotations, 4)
	if err != nil || needs == nil || len(layerSteps(built.Config.History)) != 4 {
		t.Errorf("needs %v (%v), history %v", needs, err, built.Config.History)
	}

	want := assemble(t, base, Provenance{}, "three").Digest
	if got := assemble(t, built, Provenance{}, "three").Digest; got != want {
		t.Errorf("on our own image %s, on its base %s", got, want)
	}
	for i := range built.Manifest.Layers {
		built.Manifest.Layers[i].Annotations = nil
	}
	if got := assemble(t, built, Provenance{}, "three").Digest; got != want {
		t.Errorf("with the layers' annotations lost %s, on its base %s", got, want)
	}
}

func TestBuriedLayersAreRefused(t *testing.T) {
	out := "oci:" + t.TempDir()
	build(t, newBase(t), out, "one")
	img := open(t, out)
	img.Manifest.Layers = append(img.Manifest.Layers, v1.Descriptor{Digest: digest.FromString("foreign")})
	img.Config.RootFS.DiffIDs = append(img.Config.RootFS.DiffIDs, digest.FromString("foreign"))
	if _, err := Strip(img); errdefs.KindOf(err) != errdefs.BadInput {
		t.Fatal(err)
	}
}

func TestApplierCache(t *testing.T) {
	disk := cache.Dir{Path: t.TempDir()}
	files := []tarball.File{tarball.Regular("/applier", 0o755, []byte("program"))}
	pack := func(files []tarball.File) *Applier {
		a, err := PackApplier(t.Context(), files, disk, nil)
		testkit.Must(t, err)
		return a
	}
	cold := pack(files)
	if left, _ := os.ReadDir(disk.Path); len(left) > 0 || cold.CacheNeed().Bytes < cold.Layer.Size {
		t.Fatalf("before Save: %v, need %v", left, cold.CacheNeed())
	}
	testkit.Must(t, cold.Save())
	if warm := pack(files); !warm.fromDisk || warm.Layer.Blob != cold.Layer.Blob {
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
		blob, err := after.Layer.load()
		if err != nil || after.Layer.Blob != cold.Layer.Blob || digest.FromBytes(blob) != cold.Layer.Digest {
			t.Errorf("with %s damaged: %+v, %v", entry, after.Layer.Blob, err)
		}
	}
}
