package store_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	syscall.Umask(0o077)
	if !store.Init() {
		m.Run()
	}
}

func newStore(t *testing.T, size string) (*store.Store, *sysroot.Root) {
	t.Helper()
	root := sysroot.Offline(testkit.Mount(t, "tmpfs", "size="+size))
	return store.New(root), root
}

func file(name string, size int64) tar.Header { return tar.Header{Name: name, Mode: 0o644, Size: size} }

// layer holds the entries as they are given, and zeros in its files. Its stream ends in end.
func layer(t *testing.T, end error, entries ...tar.Header) backend.Layer {
	t.Helper()
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	for _, entry := range entries {
		testkit.Must(t, out.WriteHeader(&entry))
		_, err := out.Write(make([]byte, entry.Size))
		testkit.Must(t, err)
	}
	testkit.Must(t, out.Close())
	l := backend.Layer{DiffID: digest.FromBytes(data.Bytes()), Limit: backend.Limit{Bytes: 32 * mib, Entries: 10}}
	l.Needs.Tar = int64(data.Len())
	l.Read = func(_ context.Context, use func(io.Reader) error) error {
		return use(io.MultiReader(bytes.NewReader(data.Bytes()), iotest.ErrReader(end)))
	}
	return l
}

func pull(t *testing.T, s *store.Store, wanted ...backend.Layer) error {
	return s.Pull(t.Context(), wanted)
}

func TestPresentLayersAreNotReadAgain(t *testing.T) {
	s, root := newStore(t, "64m")
	t.Setenv("CONTAINERS_STORAGE_CONF", filepath.Join(root.Dir, "storage.conf"))
	testkit.Must(t, os.WriteFile(filepath.Join(root.Dir, "storage.conf"), []byte("[damaged"), 0o644))
	small, large := layer(t, io.EOF, file("a", 3)), layer(t, io.EOF, file("b", 9*mib))
	testkit.Must(t, pull(t, s, small, large))

	dir := root.Path(store.Locate(large.DiffID).Dir)
	if info, err := os.Stat(dir + "/b"); err != nil || info.Size() != 9*mib {
		t.Errorf("the large file is %v (%v)", info, err)
	}
	for name, want := range map[string]os.FileMode{dir: 0o555, root.Path("storage"): 0o700} {
		if info, _ := os.Stat(name); info.Mode().Perm() != want {
			t.Errorf("%s has mode %o, want %o", name, info.Mode().Perm(), want)
		}
	}
	small.Read, large.Read = nil, nil
	testkit.Must(t, pull(t, store.New(root), large, small))
}

func TestWrongBytesAreNeverPresent(t *testing.T) {
	wrong := errors.New("wrong digest")
	for _, size := range []int64{1, 9 * mib} {
		s, _ := newStore(t, "64m")
		good, bad := layer(t, io.EOF, file("a", size)), layer(t, wrong, file("b", size))
		if err := pull(t, s, good, bad); !errors.Is(err, wrong) {
			t.Errorf("the pull gave %v, want the source's error", err)
		}
		if s.Has(bad.DiffID) || size > 1 && !s.Has(good.DiffID) {
			t.Errorf("size %d: the bad layer is present: %t, the finished one: %t", size, s.Has(bad.DiffID), s.Has(good.DiffID))
		}
		testkit.Must(t, pull(t, s, layer(t, io.EOF, file("b", size))))
	}
}

func TestUnmarkedLayerIsPulledAgain(t *testing.T) {
	s, root := newStore(t, "8m")
	l := layer(t, io.EOF, file("a", 3))
	testkit.Must(t, pull(t, s, l))
	// What a power cut leaves: listed by the library, with empty files and no marker.
	name := root.Path(store.Locate(l.DiffID).Dir, "a")
	testkit.Must(t, os.Truncate(name, 0))
	testkit.Must(t, os.Remove(root.Path("storage/verified", l.DiffID.Encoded())))
	testkit.Must(t, pull(t, s, l))
	if data, _ := os.ReadFile(name); len(data) != 3 {
		t.Errorf("the file has %d bytes, want 3", len(data))
	}
}

func TestDishonestLayers(t *testing.T) {
	s, _ := newStore(t, "64m")
	var many []tar.Header
	for i := range 11 {
		many = append(many, file(fmt.Sprint(i), 0))
	}
	for _, c := range []struct {
		want    string
		entries []tar.Header
	}{
		{"leads outside", []tar.Header{file("a/../../x", 1)}},
		{"leads outside", []tar.Header{{Name: "x", Typeflag: tar.TypeLink, Linkname: "../../link"}}},
		{"over 10 entries", many},
		{"over 32 MiB", []tar.Header{file("a", 20*mib), file("b", 20*mib)}},
	} {
		l := layer(t, io.EOF, c.entries...)
		if err := pull(t, s, l); errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), c.want) {
			t.Errorf("the pull gave %v, want %q", err, c.want)
		}
		if left, _ := s.List(); len(left) > 0 {
			t.Errorf("%s: the store keeps %v", c.want, left)
		}
	}
}

func TestSymlinksLeadNowhere(t *testing.T) {
	s, root := newStore(t, "8m")
	outside := filepath.Join(root.Dir, "outside")
	testkit.Must(t, os.Mkdir(outside, 0o755))
	for _, target := range []string{outside, "../../../../../outside"} {
		// Whether the layer is taken or refused does not matter.
		_ = pull(t, s, layer(t, io.EOF, tar.Header{Name: "out", Typeflag: tar.TypeSymlink, Linkname: target}, file("out/x", 1)))
		if written, _ := os.ReadDir(outside); len(written) > 0 {
			t.Fatalf("a link to %s let a layer write there", target)
		}
	}
}

func TestFullDisk(t *testing.T) {
	s, root := newStore(t, "8m")
	kept := layer(t, io.EOF, file("a", mib))
	testkit.Must(t, pull(t, s, kept))
	if err := pull(t, s, layer(t, io.EOF, file("b", 16*mib))); errdefs.KindOf(err) != errdefs.NoSpace {
		t.Errorf("the pull gave %v, want exit 4", err)
	}
	if os.WriteFile(filepath.Join(root.Dir, "filler"), make([]byte, 8*mib), 0o644) == nil {
		t.Fatal("the disk is not full")
	}
	all, err := s.List()
	testkit.Must(t, err)
	testkit.Must(t, s.Remove(all))
	if left, _ := s.List(); len(left) > 0 || s.Has(kept.DiffID) {
		t.Errorf("the store keeps %v", left)
	}
}

func TestAPathThatOverlayfsCannotTakeIsNamed(t *testing.T) {
	_, top := newStore(t, "8m")
	for _, name := range []string{"a,b", "a:b", `a\b`} {
		root := sysroot.Offline(filepath.Join(top.Dir, name))
		err := pull(t, store.New(root), layer(t, io.EOF, file("a", 3)))
		if errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), root.Dir+", since that path has a comma") {
			t.Errorf("below %s: %v", name, err)
		}
	}
	plain := filepath.Join(top.Dir, "plain")
	testkit.Must(t, os.Symlink("a,b", plain))
	testkit.Must(t, pull(t, store.New(sysroot.Offline(plain)), layer(t, io.EOF, file("a", 3))))
}
