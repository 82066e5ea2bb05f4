package delta

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	format "github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// testPiece makes a file of a few hundred KB a large one.
const testPiece = 150_000

type entry struct {
	name string
	data []byte
	link string
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func edited(data []byte) []byte {
	return slices.Concat(data[:len(data)/3], []byte("an edit"), data[len(data)/3+2:])
}

func pack(t testing.TB, tarFormat tar.Format, entries []entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		head := &tar.Header{Name: e.name, Size: int64(len(e.data)), Mode: 0o644, Format: tarFormat}
		if e.link != "" {
			head.Typeflag, head.Linkname = tar.TypeSymlink, e.link
		}
		testkit.Must(t, w.WriteHeader(head))
		_, err := w.Write(e.data)
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

func spooled(t testing.TB, data []byte) *archive {
	spool, err := newTemp(t.TempDir())
	testkit.Must(t, err)
	t.Cleanup(func() { _ = spool.Close() })
	a := &archive{diffID: digest.FromBytes(data), spool: spool}
	testkit.Must(t, a.fill(bytes.NewReader(data)))
	return a
}

// roundTrip returns the size of a delta that gives want to a host with the layers.
func roundTrip(t testing.TB, want []byte, layers ...[]entry) int {
	t.Helper()
	var archives []*archive
	host := map[string][]byte{}
	for _, entries := range layers {
		a := spooled(t, pack(t, tar.FormatPAX, entries))
		archives = append(archives, a)
		for _, e := range entries {
			if !strings.Contains(e.name, ".wh.") && !strings.HasPrefix(e.name, "link/") {
				host[a.diffID.String()+format.Clean(e.name)] = e.data
			}
		}
	}
	var stored bytes.Buffer
	used, err := encode(t.Context(), &stored, newSources(archives), spooled(t, want), testPiece)
	testkit.Must(t, err)
	size := stored.Len()
	r, err := format.NewReader(t.Context(), format.Delta{Layer: digest.FromBytes(want), Sources: used}, &stored, int64(len(want)),
		func(layer digest.Digest, name string) (*io.SectionReader, error) {
			data, ok := host[layer.String()+name]
			if !ok {
				return nil, fs.ErrNotExist
			}
			return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), nil
		})
	testkit.Must(t, err)
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the delta gives %d of %d bytes: %v", len(got), len(want), err)
	}
	return size
}

func manual(t *testing.T, version string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fmt.Fprintf(w, ".TH TOOL 1 %q\n", version)
	for _, c := range noise(9, 20_000) {
		fmt.Fprintf(w, "word%d ", c)
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

func cpio(files ...[]byte) (out []byte) {
	pad := func() { out = append(out, make([]byte, -len(out)&3)...) }
	for i, data := range files {
		name := fmt.Sprint("file", i, "\x00")
		out = fmt.Appendf(out, "070701%048x%08x%032x%08x%08x%s", 0, len(data), 0, len(name), 0, name)
		pad()
		out = append(out, data...)
		pad()
	}
	return append(out, make([]byte, -len(out)&511)...)
}

func TestDeltaCostsWhatChanged(t *testing.T) {
	a, b, c, tiny := noise(1, 300_000), noise(2, 300_000), noise(3, 100_001), noise(4, 3000)
	large, relocated := noise(5, 2_000_000), slices.Clone(a)
	for i := 0; i < len(a)-4; i += 20 {
		binary.LittleEndian.PutUint32(relocated[i:], binary.LittleEndian.Uint32(a[i:])+0x1234)
	}
	long := strings.Repeat("long/", 70) + "name"
	for name, test := range map[string]struct {
		old, want []entry
		// fresh counts the bytes that no delta can spare.
		fresh int
	}{
		"edited":         {old: []entry{{name: "./a", data: a}, {name: long, data: b}}, want: []entry{{name: "a", data: edited(a)}, {name: long, data: edited(b)}}},
		"same":           {old: []entry{{name: "a", data: a}, {name: long, data: b}}, want: []entry{{name: "a", data: a}, {name: long, data: b}}},
		"moved":          {old: []entry{{name: "a", data: a}, {name: "b", data: b}}, want: []entry{{name: "b", data: a}, {name: "c/d", data: b}}},
		"moved, edited":  {old: []entry{{name: "a", data: a}, {name: "b", data: b}}, want: []entry{{name: "opt/other", data: edited(b)}}},
		"addresses move": {old: []entry{{name: "a", data: a}}, want: []entry{{name: "a", data: relocated}}},
		"parts swap":     {old: []entry{{name: "a", data: slices.Concat(a, b)}}, want: []entry{{name: "a", data: slices.Concat(b, a)}}},
		"large": {
			old:  []entry{{name: "a", data: large}},
			want: []entry{{name: "a", data: slices.Concat(large[90_000:500_000], large[600_000:1_500_000], tiny, large[1_500_000:])}}, fresh: len(tiny),
		},
		"new kernel": {
			old:  []entry{{name: "modules/6.1.9-3/cp437.ko", data: tiny}, {name: "modules/6.1.9-3/cp850.ko", data: c[:3000]}, {name: "vmlinuz-6.1.9-3", data: b[:3000]}},
			want: []entry{{name: "modules/6.1.10-1/cp850.ko", data: edited(c[:3000])}, {name: "modules/6.1.10-1/cp437.ko", data: edited(tiny)}, {name: "vmlinuz-6.1.10-1", data: edited(b[:3000])}},
		},
		"gzip":     {old: []entry{{name: "tool.1.gz", data: manual(t, "1.9")}}, want: []entry{{name: "tool.1.gz", data: manual(t, "1.10")}}, fresh: 1000},
		"whiteout": {old: []entry{{name: ".wh.a", data: tiny}}, want: []entry{{name: "a", data: tiny}}, fresh: len(tiny)},
		"replaced": {old: []entry{{name: "a", data: tiny}, {name: "a", data: b}}, want: []entry{{name: "a", data: tiny}}, fresh: len(tiny)},
		"linked":   {old: []entry{{name: "link", link: "/usr"}, {name: "link/a", data: tiny}}, want: []entry{{name: "a", data: tiny}}, fresh: len(tiny)},
		// The zeros put the two beyond the compressor's window.
		"a module, and in the initramfs": {
			old:  []entry{{name: "initrd", data: cpio(a, b)}},
			want: []entry{{name: "initrd", data: slices.Concat(cpio(a), cpio(c, b))}, {name: "far", data: make([]byte, 3<<20)}, {name: "m.ko.xz", data: c}}, fresh: len(c) + 1000,
		},
	} {
		for _, tarFormat := range []tar.Format{tar.FormatPAX, tar.FormatGNU} {
			if size := roundTrip(t, pack(t, tarFormat, test.want), test.old); size > test.fresh+600 {
				t.Errorf("%s in %v takes %d bytes", name, tarFormat, size)
			}
		}
	}
}

func TestOddTarsComeBackExactly(t *testing.T) {
	files := []entry{{name: "a", data: noise(1, 700)}, {name: "empty"}, {name: "b", data: noise(2, 513)}}
	whole := pack(t, tar.FormatUSTAR, files)
	dirty, otherSum := slices.Clone(whole), slices.Clone(whole)
	dirty[512+701] = 1
	otherSum[154] = ' '
	for _, want := range [][]byte{whole[:len(whole)-1024], append(slices.Clone(whole), "trailing"...), dirty, otherSum, nil} {
		roundTrip(t, want, files[:1], files[1:])
	}
}

func TestRandomEditsComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var old, want []entry
	for i := range 300 {
		data := noise(byte(i), random.IntN(3000))
		// Few distinct bytes make for many false matches.
		for j := range data {
			data[j] &= 1<<(i%8+1) - 1
		}
		var next []byte
		for range random.IntN(6) {
			start := random.IntN(len(data) + 1)
			next = slices.Concat(next, data[start:start+random.IntN(len(data)-start+1)], noise(byte(start), random.IntN(5)))
		}
		for range min(len(next), random.IntN(40)) {
			next[random.IntN(len(next))]++
		}
		old, want = append(old, entry{name: fmt.Sprint(i), data: data}), append(want, entry{name: fmt.Sprint(i), data: next})
	}
	roundTrip(t, pack(t, tar.FormatGNU, want), old)
}
