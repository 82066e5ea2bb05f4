package compat_test

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// hostStories are what can follow on the golden host. Each ends in a root, which
// must be the one that the released applier came to. Only the last has the images at hand.
var hostStories = map[string]func(w workspace) rig.Tree{
	"staged": func(w workspace) rig.Tree {
		w.onHost("gc").Want(w.t, 0)
		return w.mount()
	},
	"booted": func(w workspace) rig.Tree {
		w.mount()
		w.onHost("rollback").Want(w.t, 0)
		return w.mount()
	},
	"rollback": func(w workspace) rig.Tree {
		w.onHost("gc").Want(w.t, 0)
		w.onHost("rollback").Want(w.t, 0)
		return w.mount()
	},
	"installed": func(w workspace) rig.Tree {
		testkit.Must(w.t, os.RemoveAll(w.Path("host")))
		testkit.Must(w.t, os.Mkdir(w.Path("host"), 0o755))
		w.withImages().onHost("install oci:images:two").Want(w.t, 0)
		root := w.mount()
		root.Write("etc/machine-id", "not random\n")
		return root
	},
}

func TestReleasedHostAndImageGiveTheSameRoots(t *testing.T) {
	t.Parallel()
	for name, story := range hostStories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, testkit.Programs(t)).withHost()
			wantListing(t, "the root", listing(t, story(w).Dir), golden(t, "roots/"+name+".txt"))
			w.onHost("verify").Want(t, 0)
		})
	}
}

func TestReleasedFailureRecordStillBansItsImage(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, testkit.Programs(t)).withHost().withImages()
	w.mount()
	w.onHost("gc --rollback").Want(t, 0)
	w.onHost("apply oci:images:three").Want(t, 1, "start /usr/lib/systemd/systemd")
	w.onHost("apply oci:images:three --force").Want(t, 0)
}

// manifest reads an image's manifest and config from an OCI layout.
func (w workspace) manifest(layout, tag string) (v1.Manifest, v1.Image) {
	w.t.Helper()
	blob := func(d v1.Descriptor) string { return w.Read(layout + "/blobs/sha256/" + d.Digest.Encoded()) }
	for _, image := range rig.Decode[v1.Index](w.t, w.Read(layout+"/index.json")).Manifests {
		if image.Annotations[v1.AnnotationRefName] == tag {
			manifest := rig.Decode[v1.Manifest](w.t, blob(image))
			return manifest, rig.Decode[v1.Image](w.t, blob(manifest.Config))
		}
	}
	w.t.Fatalf("%s has no image %s", layout, tag)
	return v1.Manifest{}, v1.Image{}
}

// Diff IDs are compared, since another Go release may compress to other bytes.
func TestReleasedConfigsPassStrictAndKeepTheirLayers(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, testkit.Programs(t)).withImages()
	configLayers := func(layout, tag string) (lines string) {
		manifest, config := w.manifest(layout, tag)
		for i, layer := range manifest.Layers {
			if name := layer.Annotations["io.hostlayer.config"]; name != "" {
				lines += name + " " + config.RootFS.DiffIDs[i].String() + "\n"
			}
		}
		if lines == "" {
			t.Fatalf("%s:%s has no config layer", layout, tag)
		}
		return lines
	}
	for _, tag := range []string{"one", "four"} {
		// That program is a stand-in, which systemd could not run.
		w.run(builder+" build --strict --ignore script-shebang:/lib/app/tool --applier programs --base oci:images:base --to oci:today:"+tag+" "+recipes[tag]).Want(t, 0)
		wantListing(t, "image "+tag, configLayers("today", tag), configLayers("images", tag))
	}
}

// spoil overwrites the layers of an image in an OCI layout.
func (w workspace) spoil(layout, tag string) {
	image, _ := w.manifest(layout, tag)
	for _, layer := range image.Layers {
		w.Write(layout+"/blobs/sha256/"+layer.Digest.Encoded(), strings.Repeat("x", int(layer.Size)))
	}
}

func TestReleasedCacheStandsInForTheBase(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, testkit.Programs(t)).withImages()
	w.extract("cache")
	build := func(cache string) testkit.Result {
		return w.run(builder + " build --json --dry-run --applier programs --base oci:images:base --to oci:today:two --cache-dir " + cache + " " + recipes["two"])
	}
	cold := rig.Built(t, build("empty"))

	w.spoil("images", "base")
	if build("another").Code == 0 {
		t.Fatal("a build with no cache did not read the base, so this test shows nothing")
	}
	if warm := rig.Built(t, build("cache")); warm.Digest != cold.Digest || strings.Contains(warm.Log, "ignoring") {
		t.Errorf("the released cache gives %s, and no cache gives %s\n%s", warm.Digest, cold.Digest, warm.Log)
	}
}
