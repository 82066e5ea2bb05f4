package e2e_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func packed(t *testing.T, files ...tarball.File) tarball.Layer {
	t.Helper()
	layer, err := tarball.Pack(tarball.WithParents(files, nil))
	testkit.Must(t, err)
	return layer
}

func rawFile(name string, size int64) tar.Header {
	return tar.Header{Name: name, Mode: 0o644, Size: size}
}

// rawLayer holds the entries as they are given, with zeros in its files. It declares no size.
func rawLayer(t *testing.T, entries ...tar.Header) tarball.Layer {
	t.Helper()
	var stream, blob bytes.Buffer
	out := tar.NewWriter(&stream)
	for _, entry := range entries {
		testkit.Must(t, out.WriteHeader(&entry))
		_, err := out.Write(make([]byte, entry.Size))
		testkit.Must(t, err)
	}
	testkit.Must(t, out.Close())
	zip := gzip.NewWriter(&blob)
	_, err := zip.Write(stream.Bytes())
	testkit.Must(t, errors.Join(err, zip.Close()))
	return tarball.Layer{DiffID: digest.FromBytes(stream.Bytes()), Blob: blob.Bytes()}
}

// foreignImage writes an image that hostlayer did not build.
func foreignImage(t *testing.T, image smallbase.Image, stack ...tarball.Layer) string {
	t.Helper()
	image.Layers = stack
	ref, err := image.Write(t.TempDir())
	testkit.Must(t, err)
	return ref
}

func TestUnusableImagesLeaveTheHostAsItWas(t *testing.T) {
	t.Parallel()
	good := rig.NewPipeline(t).Light().Build(rig.FileConfig("50-a", "/etc/a", "a"))
	host := rig.Installed(t, good)
	base := packed(t, smallbase.Files()...)
	onBase := func(entries ...tar.Header) string {
		return foreignImage(t, smallbase.Image{}, base, rawLayer(t, entries...))
	}
	needs, err := json.Marshal(layers.Needs{Layers: []layers.LayerNeeds{base.Needs, {}}, Kernel: layers.BootFile{Size: 1}, Init: 1})
	testkit.Must(t, err)
	declaring := func(format string) smallbase.Image {
		return smallbase.Image{Annotations: map[string]string{layers.AnnotationFormat: format, layers.AnnotationNeeds: string(needs)}}
	}
	other := map[bool]string{true: "arm64", false: "amd64"}[runtime.GOARCH == "amd64"]
	unpacked := func() []string {
		dirs, _ := filepath.Glob(host.Disk().Path("hostlayer/storage/overlay/*/diff"))
		return dirs
	}
	stored := unpacked()
	boot := rig.TreeAt(t, host.Disk().Path("boot"))
	entries := boot.Listing()

	for _, c := range []struct{ phrase, ref string }{
		{"linux/" + other, foreignImage(t, smallbase.Image{Architecture: other}, base)},
		{"no init", onBase(rawFile("usr/lib/systemd/.wh.systemd", 0))},
		{"format 99", foreignImage(t, declaring("99"), base, rawLayer(t))},
		{"leads outside", onBase(rawFile("../../../../../outside", 1))},
		{"leads outside", onBase(tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "../../../../host.json"})},
		{"far more than the image declares", foreignImage(t, declaring("1"), base, rawLayer(t, rawFile("zeros", 8*mib)))},
	} {
		host.Run("apply", c.ref).Want(t, 2, c.phrase)
		wantStatus(t, host, "Done", good.Digest, "", "")
		if now := unpacked(); !slices.Equal(now, stored) || boot.Listing() != entries {
			t.Errorf("%s: the refusal changed the boot partition, or the layers from\n%q to\n%q", c.phrase, stored, now)
		}
	}
	host.Disk().WantAbsent("outside")

	outside := rig.TreeAt(t, t.TempDir())
	for _, link := range []string{"out", "var/lib/out"} {
		symlink := tar.Header{Name: link, Typeflag: tar.TypeSymlink, Linkname: outside.Dir}
		// Whether such an image is taken does not matter.
		host.Run("apply", onBase(symlink, rawFile(link+"/x", 1)))
		host.Run("apply", foreignImage(t, smallbase.Image{}, base, rawLayer(t, symlink), rawLayer(t, rawFile(link+"/x", 1))))
		host.Boot()
	}
	if written := outside.Names("/"); len(written) > 0 {
		t.Errorf("a link let a layer write %q outside the host", written)
	}
}

func TestSignaturePolicyOutlastsAnUpdate(t *testing.T) {
	t.Parallel()
	trusted := rig.NewPipeline(t).Light()
	host := rig.Installed(t, trusted.Build(rig.FileConfig("50-a", "/etc/a", "one")))
	policy := `{"default": [{"type": "reject"}], "transports": {"docker": {"": [{"type": "insecureAcceptAnything"}]}}}`
	host.Root.Write("/etc/containers/policy.json", policy)
	stranger := rig.SmallBase(t)
	host.Run("apply", stranger).Want(t, 5)
	host.Update(trusted.Build(rig.FileConfig("50-a", "/etc/a", "two")))
	host.Run("apply", stranger, "--force").Want(t, 5)
}
