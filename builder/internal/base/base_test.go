package base

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestStacking(t *testing.T) {
	lower := archive(t, dir("./", 0o755), dir("./d/", 0o700), file("./d/a", "1"), file("d/s/b", "22"), symlink("/l", "d"))
	const d = "/d:700 /d/a=1 /d/s /d/s/b=2"
	for _, c := range []struct {
		name  string
		upper []member
		want  string
	}{
		{"nothing", nil, d + " /l>d"},
		{"whiteouts", []member{file("d/.wh.s", ""), file(".wh.l", ""), file(".wh.absent", "")}, "/d:700 /d/a=1"},
		{"device as whiteout", []member{{Header: tar.Header{Typeflag: tar.TypeChar, Name: "d"}}}, "/l>d"},
		{"opaque, after its own layer's files", []member{file("d/s/n", ""), file("d/.wh..wh..opq", "")}, "/d:700 /d/s /d/s/n=0 /l>d"},
		{"opaque root", []member{file("n", ""), file(".wh..wh..opq", "")}, "/n=0"},
		{"whiteout and new directory", []member{dir("d", 0o750), file("d/n", ""), file(".wh.d", "")}, "/d:750 /d/n=0 /l>d"},
		{"directories merge", []member{dir("d", 0o711)}, "/d:711 /d/a=1 /d/s /d/s/b=2 /l>d"},
		{"file over directory", []member{file("d", "333")}, "/d=3 /l>d"},
		{"directory over symlink", []member{dir("l", 0o755)}, d + " /l"},
		{"missing parent over symlink", []member{file("l/n", "")}, d + " /l /l/n=0"},
		{"through its own symlink", []member{symlink("m", "../../e"), file("m/n", "1"), hardLink("o", "m/n")}, d + " /e /e/n=1 /l>d /m>../../e /o=1"},
		{"hard link to a lower file", []member{hardLink("h", "./d/s/b")}, d + " /h=2 /l>d"},
		{"hard link outlives its first name", []member{file("f", "1"), hardLink("h", "f"), hardLink("i", "h"), file("f", "22")}, d + " /f=2 /h=1 /i=1 /l>d"},
		{"odd names", []member{file("//x/../y/./z", ""), {Header: tar.Header{Typeflag: tar.TypeFifo, Name: "p"}}}, d + " /l>d /p? /y /y/z=0"},
	} {
		if got := listing(imageOf(lower, archive(t, c.upper...)).open(t, Options{})); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestFaults(t *testing.T) {
	lower := archive(t, file("usr/bin/sh", "1"), hardLink("usr/bin/dash", "usr/bin/sh"), symlink("bin", "usr/bin"), symlink("a/l", "/usr"), symlink("opt", "usr"))
	upper := archive(t, file("bin/tool", "1"), dir("a/l", 0o755), file(".wh.opt", ""), dir("opt", 0o755), hardLink("h", "usr/bin/sh"), hardLink("i", "bin/tool"))
	want := Faults{LowerHardLinks: []Link{{"/h", "/usr/bin/sh", 2}}, HiddenSymlinks: []Link{{"/bin", "usr/bin", 2}, {"/a/l", "/usr", 2}}}
	if got := imageOf(lower, upper).open(t, Options{}).Faults(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDirectoryMetadata(t *testing.T) {
	d := dir("d", 0o2750)
	d.Uid, d.Gid = 3, 4
	d.PAXRecords = map[string]string{
		xattrPrefix + "user.a": "\x00b", xattrPrefix + "trusted.overlay.opaque": "y", xattrPrefix + "security.selinux": "label",
	}
	got, _ := imageOf(archive(t, d)).open(t, Options{}).Node("/d")
	if got.Mode != 0o2750 || got.UID != 3 || got.GID != 4 || !maps.Equal(got.Xattrs, map[string]string{"user.a": "\x00b"}) {
		t.Errorf("got %+v", got)
	}
}

func object(name string) string { return objectDir[1:] + "ab/" + name + ".file" }

func TestOstreeLayoutTakesOnePass(t *testing.T) {
	vmlinuz, initramfs, long := strings.Repeat("k", 2<<20), "small\x00", strings.Repeat("#", 100<<10)
	img := imageOf(archive(t,
		file(object("1"), "root:x:0:0"), hardLink("usr/share/factory/accounts", object("1")),
		file(object("2"), long), hardLink("usr/lib/systemd/system/a.service", "./"+object("2")),
		symlink(object("3"), "a.service"), hardLink("usr/lib/systemd/system/b.service", object("3")),
		file(object("4"), vmlinuz), hardLink("usr/lib/modules/6.1/vmlinuz", object("4")),
		file(object("5"), initramfs), hardLink("usr/lib/modules/6.1/initramfs.img", object("5")),
		hardLink("./etc/passwd", object("1")),
	))
	ix := img.open(t, Options{})
	wantFile(t, ix, "/etc/passwd", "root:x:0:0")
	wantFile(t, ix, "/usr/lib/systemd/system/a.service", long)
	if n, _ := ix.Node("/usr/lib/systemd/system/b.service"); n.Type != layers.TypeSymlink || n.Target != "a.service" {
		t.Errorf("the hard link to a symlink is %+v", n)
	}
	needs := ix.Needs()
	if needs.Kernel != bootFileOf(vmlinuz) || needs.Initramfs != bootFileOf(initramfs) {
		t.Errorf("kernel %+v, initramfs %+v", needs.Kernel, needs.Initramfs)
	}
	if size := needs.Layers[0].Bytes; size < 2<<20 || size > 3<<20 {
		t.Errorf("the layer takes %d bytes, want linked bytes counted once", size)
	}
	img.wantReads(t, 1)
}

func bootFileOf(data string) layers.BootFile {
	return layers.BootFile{Size: int64(len(data)), SHA256: digest.FromString(data).Encoded()}
}

func TestLateHardLinksShareASecondPass(t *testing.T) {
	vmlinux := "\x7fELF" + strings.Repeat("k", 2<<20)
	members := []member{file(object("old"), "early"), file("plain", "text"), file(object("k"), vmlinux)}
	for i := range maxHeld/maxHeldObject + 1 {
		members = append(members, file(object(fmt.Sprint(i)), strings.Repeat("x", maxHeldObject)))
	}
	img := imageOf(archive(t, append(members,
		hardLink("etc/passwd", object("old")), hardLink("etc/group", "plain"), hardLink("boot/vmlinuz-6", object("k")))...))
	ix := img.open(t, Options{})
	img.wantReads(t, 2)
	wantFile(t, ix, "/etc/passwd", "early")
	wantFile(t, ix, "/etc/group", "text")
	if got := ix.Needs().Kernel; got != bootFileOf(vmlinux) {
		t.Errorf("kernel %+v", got)
	}
	img.wantReads(t, 0)
}

func TestReadingBeyondTheIndex(t *testing.T) {
	large := strings.Repeat("x", maxKeptFile+1)
	img := imageOf(
		archive(t, file("a", "old"), file("a", "A"), file("b", "B"), file("large", large), file("c", "hidden")),
		archive(t, file("c", "C"), hardLink("h", "b"), symlink("l", "a"), file("empty", "")),
		archive(t, file("unread", "U")))
	opts := Options{Cache: cache.Dir{Path: t.TempDir()}}
	ix := img.open(t, opts)
	img.wantReads(t, 3)
	testkit.Must(t, ix.Prefetch([]string{"/l", "/h", "/large", "/c", "/absent", "/"}))
	img.wantReads(t, 2)
	for name, want := range map[string]string{"/a": "A", "/b": "B", "/h": "B", "/c": "C", "/large": large, "/empty": ""} {
		wantFile(t, ix, name, want)
	}
	for _, name := range []string{"/l", "/", "/absent", "/a/b"} {
		if _, err := ix.ReadFile(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("ReadFile(%s): %v", name, err)
		}
	}
	testkit.Must(t, ix.Save())
	ix = img.open(t, opts)
	wantFile(t, ix, "/a", "A")
	img.wantReads(t, 0)
	wantFile(t, ix, "/large", large)
	img.wantReads(t, 1)
}

func TestUnverifiedBytesAreNotKept(t *testing.T) {
	good, bad := archive(t, file("a", "good")), archive(t, file("a", "evil"))
	img := imageOf(good)
	wrongDigest, healthy := errors.New("wrong digest"), true
	img.blobs[0].read = func(_ context.Context, use func(io.Reader) error) error {
		err := use(io.MultiReader(bytes.NewReader(bad), iotest.ErrReader(wrongDigest)))
		if healthy && errors.Is(err, wrongDigest) {
			return use(bytes.NewReader(good))
		}
		return err
	}
	ix := img.open(t, Options{})
	if got := ix.Needs().Layers[0]; got.Entries != 1 || got.Tar != int64(len(good)) {
		t.Errorf("after a retry the needs are %+v", got)
	}
	healthy = false
	if _, err := ix.ReadFile("/a"); !errors.Is(err, wrongDigest) {
		t.Errorf("got %v", err)
	}
	healthy = true
	wantFile(t, ix, "/a", "good")
}

func TestHostileLayers(t *testing.T) {
	var deep, wordy []member
	for i := range maxLayerPaths/250 + 1 {
		deep = append(deep, file(fmt.Sprint(i, strings.Repeat("/d", 250)), ""))
	}
	xattr := map[string]string{xattrPrefix + "user.a": strings.Repeat("x", 1_000_000)}
	for i := range maxLayerText/1_000_000 + 1 {
		wordy = append(wordy, member{Header: tar.Header{Name: fmt.Sprint(i), PAXRecords: xattr}})
	}
	for want, members := range map[string][]member{
		`"a/../../x" leads out`:  {file("a/../../x", "")},
		`"/../etc" leads out`:    {hardLink("h", "/../etc")},
		"no earlier file":        {hardLink("h", "later"), file("later", "")},
		`hard link to "/d"`:      {dir("d", 0o755), hardLink("h", "d")},
		"names no file":          {file("a/.wh...", "")},
		"is not a directory":     {symlink(".", "/etc")},
		"longer than 4096":       {file(strings.Repeat("x", 5000), "")},
		"256 levels":             {file(strings.Repeat("d/", 300)+"f", "")},
		"out of range":           {symlink("l", strings.Repeat("x", 5000))},
		"1000000 entries":        deep,
		"take more than 128 MiB": wordy,
	} {
		_, err := open(t.Context(), imageOf(archive(t, members...)).blobs, Options{})
		if errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
	notTar := imageOf(bytes.Repeat([]byte("no tar"), 200))
	badDigest := []blob{{digest: "sha256:../../x"}}
	for _, blobs := range [][]blob{notTar.blobs, badDigest} {
		if _, err := open(t.Context(), blobs, Options{}); errdefs.KindOf(err) != errdefs.BadInput {
			t.Errorf("%s: got %v", blobs[0].digest, err)
		}
	}
}

func TestOpenAnImage(t *testing.T) {
	files := tarball.WithParents(append(smallbase.Files(), tarball.Regular("/var/lib/db", 0o600, make([]byte, 5000))), nil)
	packed, err := tarball.Pack(files)
	testkit.Must(t, err)
	name, err := smallbase.Image{Layers: []tarball.Layer{packed, packed}}.Write(t.TempDir())
	testkit.Must(t, err)
	ref, err := registry.Parse(name)
	testkit.Must(t, err)
	img, err := registry.Open(t.Context(), ref, registry.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, img.Close()) })
	ix, err := Open(t.Context(), img, Options{})
	testkit.Must(t, err)
	for _, f := range files {
		if n, _ := ix.Node(f.Path); n.Type != f.Type || n.Mode != f.Mode || n.Target != f.Target {
			t.Errorf("%s is %+v", f.Path, n)
		}
		if f.Type == layers.TypeFile {
			wantFile(t, ix, f.Path, string(f.Data))
		}
	}
	want := layers.Needs{
		Layers: []layers.LayerNeeds{packed.Needs, packed.Needs},
		Kernel: bootFileOf(strings.Repeat("kernel", 1000)), Initramfs: bootFileOf(strings.Repeat("initramfs", 1000)),
		// The top, five state directories, /var/lib, and a file of two blocks.
		Seed: layers.Usage{Bytes: 9 * 4096, Inodes: 8},
	}
	if got := ix.Needs(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func sample(t testing.TB) []byte {
	withXattr := dir("etc", 0o755)
	withXattr.PAXRecords = map[string]string{xattrPrefix + "user.a": "b"}
	return archive(t, withXattr, file(object("1"), "root"), hardLink("etc/passwd", object("1")), symlink("l", "etc"),
		file("l/.wh.x", ""), file("var/.wh..wh..opq", ""), file("boot/vmlinuz-1", "k"))
}

// FuzzScan checks that what the indexer accepts comes back from the cache unchanged.
func FuzzScan(f *testing.F) {
	f.Add(sample(f))
	f.Add(archive(f, symlink("a", "b"), file("a/c", "1")))
	f.Fuzz(func(t *testing.T, data []byte) {
		ix, err := open(t.Context(), imageOf(data, data).blobs, Options{})
		if err != nil {
			t.Skip()
		}
		index := ix.slots[0].index
		if back, err := decode(index.encode()); err != nil || !bytes.Equal(back.encode(), index.encode()) {
			t.Fatalf("the index does not survive the cache: %v", err)
		}
		if len(ix.Needs().Layers) != 2 || ix.Names("/..") != nil {
			t.Errorf("bad tree: %s", listing(ix))
		}
	})
}

func TestLayersAreIndexedSideBySide(t *testing.T) {
	img := imageOf(archive(t, file("a", "A")), archive(t, file("b", "B")), archive(t, file("c", "C")))
	var started sync.WaitGroup
	for i, b := range img.blobs {
		started.Add(1)
		img.blobs[i].read = func(ctx context.Context, use func(io.Reader) error) error {
			started.Done()
			started.Wait()
			return b.read(ctx, use)
		}
	}
	if got := img.open(t, Options{}).Names("/"); len(got) != 3 {
		t.Errorf("the root holds %q", got)
	}
}
