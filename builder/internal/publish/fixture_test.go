package publish

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/containers/storage/pkg/reexec"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestMain(m *testing.M) {
	if !reexec.Init() {
		os.Exit(m.Run())
	}
}

func options(t *testing.T) registry.Options {
	return registry.Options{Insecure: true, Root: t.TempDir(), Attempts: 3, Backoff: time.Millisecond}
}

func parse(t *testing.T, text string) registry.Ref {
	t.Helper()
	ref, err := registry.Parse(text)
	testkit.Must(t, err)
	return ref
}

func open(t *testing.T, text string) *registry.Image {
	t.Helper()
	img, err := registry.Open(t.Context(), parse(t, text), options(t))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, img.Close()) })
	return img
}

// verified opens an image and reads every layer against its digests.
func verified(t *testing.T, text string) *registry.Image {
	t.Helper()
	img := open(t, text)
	for i := range img.Manifest.Layers {
		testkit.Must(t, img.ReadLayer(t.Context(), i, func(io.Reader) error { return nil }))
	}
	return img
}

func newBase(t *testing.T) string {
	ref, err := smallbase.Write(t.TempDir(), smallbase.Files())
	testkit.Must(t, err)
	return ref
}

// assemble adds a config's layer for each text, and a last layer.
func assemble(t *testing.T, from *registry.Image, texts ...string) *image.Image {
	t.Helper()
	base, err := image.Strip(from)
	testkit.Must(t, err)
	var trees []image.Tree
	for i, text := range texts {
		name := string(rune('a' + i))
		trees = append(trees, image.Tree{Role: layers.RoleConfig, Configs: []string{name}, Files: []tarball.File{tarball.Regular("/"+name, 0o644, []byte(text))}})
	}
	added, err := image.Pack(append(trees, image.Tree{Role: layers.RoleSummary}))
	testkit.Must(t, err)
	img, err := image.Assemble(base, added, layers.Needs{Layers: make([]layers.LayerNeeds, len(base.Image.Manifest.Layers))}, image.Provenance{})
	testkit.Must(t, err)
	return img
}

func build(t *testing.T, base, to string, texts ...string) *image.Image {
	t.Helper()
	img := assemble(t, open(t, base), texts...)
	testkit.Must(t, checkDestination(parse(t, to), options(t)))
	testkit.Must(t, Push(t.Context(), img.Release(), parse(t, to), options(t)))
	return img
}
