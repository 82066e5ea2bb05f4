package delta

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func gzipped(t testing.TB, level, words int) []byte {
	var out bytes.Buffer
	w, err := gzip.NewWriterLevel(&out, level)
	testkit.Must(t, err)
	w.Name = "name"
	for i := range words {
		fmt.Fprintf(w, "\xff%d %s", i*i%9973, bytes.Repeat([]byte{byte(i)}, i%300/290*i%700))
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

func TestTokensGiveTheFileBack(t *testing.T) {
	for _, level := range []int{gzip.HuffmanOnly, gzip.NoCompression, gzip.BestSpeed, gzip.BestCompression} {
		for _, words := range []int{0, 3, 30_000} {
			file := append(gzipped(t, level, words), "more"...)
			tokens, ok := Tokens(file)
			if again, err := Gzip(tokens); !ok || err != nil || !bytes.Equal(again, file) {
				t.Errorf("level %d, %d words: %v, %v", level, words, ok, err)
			}
			if _, ok := Tokens(file[:len(file)-14]); ok {
				t.Errorf("level %d, %d words: a file that is cut short has tokens", level, words)
			}
		}
	}
}

func FuzzTokens(f *testing.F) {
	for _, file := range [][]byte{gzipped(f, 0, 3), gzipped(f, 9, 3), gzipped(f, 9, 200)} {
		tokens, _ := Tokens(file)
		f.Add(file)
		f.Add(tokens)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if tokens, ok := Tokens(data); ok && len(tokens) > maxTokens {
			t.Errorf("%d tokens", len(tokens))
		}
		if file, err := Gzip(data); err == nil && len(file) > 2*len(data) {
			t.Errorf("%d tokens give %d bytes", len(data), len(file))
		}
	})
}

const testLimit = 1 << 20

// read rebuilds a layer on a host that has the files a and a.gz.
func read(t testing.TB, layer digest.Digest, stored []byte) ([]byte, error) {
	source := digest.FromString("source")
	r, err := NewReader(t.Context(), Delta{Layer: layer, Sources: []digest.Digest{source}}, bytes.NewReader(stored), testLimit, func(id digest.Digest, name string) (*io.SectionReader, error) {
		switch {
		case id != source || name != "" && !fs.ValidPath(string([]rune(name))):
			t.Errorf("the delta has asked for %q of %s", name, id)
		case name == "a":
			return inMemory([]byte("the old contents")), nil
		case name == "a.gz":
			return inMemory(gzipped(t, 0, 100)), nil
		}
		return nil, fs.ErrNotExist
	})
	testkit.Must(t, err)
	defer r.Close()
	return io.ReadAll(r)
}

func written(t testing.TB, write func(*Writer)) []byte {
	var out bytes.Buffer
	w, err := NewWriter(&out)
	testkit.Must(t, err)
	write(w)
	testkit.Must(t, w.Close())
	return out.Bytes()
}

// sample uses every instruction.
func sample(t testing.TB) (stored, want []byte) {
	var head bytes.Buffer
	testkit.Must(t, tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "a", Size: 16}))
	header, file := (*[BlockSize]byte)(head.Bytes()), gzipped(t, 0, 100)
	tokens, _ := Tokens(file)
	return written(t, func(w *Writer) {
		w.op(opLayer, 0)
		w.Same(header, 0, "a", 16)
		w.Block(header)
		w.Save(16)
		w.Open(0, "a")
		w.Patch(4, []byte("old contents"), []byte("new contentS"))
		w.Literal([]byte("!!!!"))
		w.Block(new([BlockSize]byte))
		w.OpenSaved()
		w.Copy(0, 3)
		w.Open(0, "a.gz")
		w.Gzip(len(tokens))
		w.Copy(0, int64(len(tokens)))
	}), slices.Concat(header[:], []byte("the old contents"), make([]byte, 496), header[:], []byte("new contentS!!!!"), make([]byte, 496+512), []byte("new"), file)
}

func TestOnlyTheLayerEndsWell(t *testing.T) {
	stored, want := sample(t)
	if got, err := read(t, digest.FromBytes(want), stored); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := read(t, digest.FromString("other"), stored); !errors.Is(err, errMismatch) {
		t.Errorf("another layer: %v", err)
	}
	for size := range stored {
		if got, err := read(t, digest.FromBytes(want), stored[:size]); err == nil && !bytes.Equal(got, want) {
			t.Errorf("the first %d bytes pass", size)
		}
	}
}

func compress(frames []byte) []byte {
	// Raw blocks, in a frame with a window of 128 KiB: the fuzzer's time goes to our parser.
	out := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3}
	for piece := range slices.Chunk(frames, 1<<16) {
		out = binary.LittleEndian.AppendUint32(out, uint32(len(piece)<<3))[:len(out)+3]
		out = append(out, piece...)
	}
	return append(out, 1, 0, 0)
}

func TestHostileDeltasAreBounded(t *testing.T) {
	repeated := func(count int, write func(*Writer)) []byte {
		return written(t, func(w *Writer) {
			for range count {
				write(w)
			}
		})
	}
	own := gzipped(t, 9, 3)
	for name, c := range map[string]struct {
		stored []byte
		want   error
	}{
		"large output":  {repeated(100, func(w *Writer) { w.Literal(make([]byte, 20_000)) }), errTooLarge},
		"no output":     {repeated(100_000, func(w *Writer) { w.Open(0, "a") }), errTooCostly},
		"large frame":   {compress(binary.AppendUvarint(nil, math.MaxUint64)), errMalformed},
		"large piece":   {repeated(1, func(w *Writer) { w.op(opCopy, 0, 1<<40, 0) }), errMalformed},
		"large saving":  {repeated(1, func(w *Writer) { w.Save(MaxSaved + 1) }), errMalformed},
		"many tokens":   {repeated(1, func(w *Writer) { w.op(opGzip, maxTokens+1) }), errMalformed},
		"another layer": {repeated(1, func(w *Writer) { w.Open(1, "a") }), errMalformed},
		"before a file": {repeated(1, func(w *Writer) { w.Open(0, "a"); w.Copy(-1, 4) }), errMismatch},
		"own tokens":    {repeated(1, func(w *Writer) { w.Save(int64(len(own))); w.Literal(own); w.OpenSaved(); w.Gzip(0) }), errMalformed},
		"tokens twice":  {repeated(1, func(w *Writer) { w.Open(0, "a.gz"); w.Gzip(0); w.Gzip(0) }), errMalformed},
		"large window":  {[]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 1, 0, 0}, zstd.ErrWindowSizeExceeded},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := read(t, digest.FromString(""), c.stored)
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, c.want) || len(got) > testLimit || spent > 48<<20 {
			t.Errorf("%s: %v, after %d bytes and with %d allocated", name, err, len(got), spent)
		}
	}
}

func FuzzReader(f *testing.F) {
	stored, want := sample(f)
	frames, err := zstd.DecodeTo(nil, stored)
	testkit.Must(f, err)
	layer := digest.FromBytes(want)
	if _, err := read(f, layer, compress(frames)); err != nil {
		f.Fatal(err)
	}
	f.Add(frames)
	f.Fuzz(func(t *testing.T, frames []byte) {
		if got, err := read(t, layer, compress(frames)); len(got) > testLimit || err == nil && !bytes.Equal(got, want) {
			t.Errorf("%d bytes, and the error %v", len(got), err)
		}
	})
}
