package image

import (
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func newBase() *registry.Image {
	layer := digest.FromString("layer")
	return &registry.Image{
		Digest:   digest.FromString("base"),
		Manifest: v1.Manifest{Layers: []v1.Descriptor{{MediaType: v1.MediaTypeImageLayer, Digest: layer, Size: 5}}},
		Config:   v1.Image{RootFS: v1.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer}}},
	}
}

// assemble adds a config's layer for each text, and returns the image as a reader would get it.
func assemble(t *testing.T, from *registry.Image, provenance Provenance, texts ...string) *registry.Image {
	t.Helper()
	base, err := Strip(from)
	testkit.Must(t, err)
	var trees []Tree
	for _, text := range texts {
		trees = append(trees, Tree{layers.RoleConfig, []string{text}, []tarball.File{tarball.Regular("/"+text, 0o644, nil)}})
	}
	added, err := Pack(append(trees, Tree{Role: layers.RoleSummary}))
	testkit.Must(t, err)
	img, err := Assemble(base, added, layers.Needs{Layers: make([]layers.LayerNeeds, 1)}, provenance)
	testkit.Must(t, err)
	manifest, config, err := img.Documents()
	testkit.Must(t, err)
	return &registry.Image{Digest: img.Digest, Manifest: manifest, Config: config}
}

func TestARebuildOnOurOwnImageEqualsOneOnItsBase(t *testing.T) {
	base := newBase()
	base.Config.Config.Labels = map[string]string{"vendor": "theirs", "kept": "yes"}
	stamped := Provenance{BaseName: "r.example/base:1", Source: "https://git.example/os", Revision: "abc", Labels: map[string]string{"vendor": "ours", "new": ""},
		Created: new(time.Unix(1e9, 0).UTC())}
	built := assemble(t, base, stamped, "one", "two")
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
	img := assemble(t, newBase(), Provenance{}, "one")
	img.Manifest.Layers = append(img.Manifest.Layers, v1.Descriptor{Digest: digest.FromString("foreign")})
	img.Config.RootFS.DiffIDs = append(img.Config.RootFS.DiffIDs, digest.FromString("foreign"))
	if _, err := Strip(img); errdefs.KindOf(err) != errdefs.BadInput {
		t.Fatal(err)
	}
}
