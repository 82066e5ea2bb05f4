package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func localRefs(dir string) []string {
	return []string{"oci:" + dir + "/a/layout:tag", "oci-archive:" + dir + "/b/image.tar", "dir:" + dir + "/c/dir"}
}

func TestEveryTransportGivesOneDigest(t *testing.T) {
	base := newBase(t)
	want := assemble(t, open(t, base), "two").Digest
	for _, to := range append(localRefs(t.TempDir()), testkit.Registry(t)+"/os:1") {
		build(t, base, to, "one")
		// The destination is its own base.
		build(t, to, to, "two")
		for _, name := range []string{to, parse(t, to).Pinned(want)} {
			if got := verified(t, name).Digest; got != want {
				t.Errorf("%s is %s, want %s", name, got, want)
			}
		}
	}
}

func TestContainerStore(t *testing.T) {
	testkit.NeedRoot(t)
	dir := testkit.Scratch(t)
	store := fmt.Sprintf("containers-storage:[vfs@%s/root+%s/run]localhost/os:1", dir, dir)
	img := build(t, newBase(t), store, "one")
	if got := verified(t, store).Digest; got != img.Digest {
		t.Errorf("the store has %s, want %s", got, img.Digest)
	}
	if needs := (&destination{to: parse(t, store), opts: options(t)}).needs(img.Release()); needs[1].Dir != dir+"/root" {
		t.Errorf("needs: %v", needs)
	}
	out := "oci:" + t.TempDir()
	build(t, store, out, "two")
	if got := verified(t, out).Config.RootFS.DiffIDs; len(got) != 3 || got[0] != open(t, newBase(t)).Config.RootFS.DiffIDs[0] {
		t.Errorf("built from the store: %v", got)
	}
}

func snapshot(t *testing.T, dir string) map[string]digest.Digest {
	files := map[string]digest.Digest{}
	testkit.Must(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(name)
		files[name] = digest.FromBytes(data)
		return err
	}))
	return files
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	dir := t.TempDir()
	img := assemble(t, open(t, newBase(t)), "new", "newer")
	broken := errors.New("unreadable")
	img.Added[1].Load = func() ([]byte, error) { return nil, broken }
	for _, to := range localRefs(dir) {
		for _, state := range []string{"absent", "holding an image"} {
			before := snapshot(t, dir)
			if err := Push(t.Context(), img.Release(), parse(t, to), options(t)); !errors.Is(err, broken) {
				t.Fatalf("%s, %s: %v", to, state, err)
			}
			if after := snapshot(t, dir); !maps.Equal(before, after) {
				t.Errorf("%s, %s:\nbefore %v\nafter %v", to, state, before, after)
			}
			build(t, newBase(t), to, "old")
		}
	}
}

func TestADamagedBaseIsNotCopied(t *testing.T) {
	base := open(t, newBase(t))
	blob := filepath.Join(base.Ref.Name, "blobs/sha256", base.Manifest.Layers[0].Digest.Encoded())
	testkit.Must(t, os.WriteFile(blob, make([]byte, base.Manifest.Layers[0].Size), 0o644))
	for _, to := range append(localRefs(t.TempDir()), testkit.Registry(t)+"/os:1") {
		err := Push(t.Context(), assemble(t, base).Release(), parse(t, to), options(t))
		if !errors.Is(err, registry.ErrWrongBytes) || errors.As(err, new(*registry.TryLaterError)) {
			t.Errorf("%s: %v", to, err)
		}
	}
}

func TestParallelBuildsShareALayout(t *testing.T) {
	base, dir := open(t, newBase(t)), t.TempDir()
	var group errgroup.Group
	want := map[string]digest.Digest{}
	for i := range 6 {
		to := "oci:" + dir + ":" + strconv.Itoa(i)
		img, ref, opts := assemble(t, base, to), parse(t, to), options(t)
		want[to] = img.Digest
		group.Go(func() error { return Push(t.Context(), img.Release(), ref, opts) })
	}
	testkit.Must(t, group.Wait())
	for to, sum := range want {
		if got := verified(t, to).Digest; got != sum {
			t.Errorf("%s is %s, want %s", to, got, sum)
		}
	}
}

func TestUnfitDestinations(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(dir+"/notes", nil, 0o644))
	for _, to := range []string{"dir:" + dir, "oci:" + dir + "/notes", "oci-archive:" + dir, "r.example/os@" + digest.FromString("").String()} {
		if err := checkDestination(parse(t, to), options(t)); errdefs.KindOf(err) != errdefs.BadInput {
			t.Errorf("%s: %v", to, err)
		}
	}
}
