package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestAFailedFlushIsReported(t *testing.T) {
	for size, want := range map[int]error{flushEvery - 1: nil, flushEvery: fs.ErrNotExist} {
		f := newFlusher(t.TempDir() + "/absent")
		_, err := io.Copy(io.Discard, f.watch(bytes.NewReader(make([]byte, size))))
		testkit.Must(t, err)
		if err := f.wait(); !errors.Is(err, want) {
			t.Errorf("after %d bytes: %v, want %v", size, err, want)
		}
	}
}

func TestAStreamThatReusesItsChunksKeepsTheBytes(t *testing.T) {
	want := make([]byte, 3*readAhead)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	got, err := io.ReadAll(newStream(func(w io.Writer) error { return drain(io.TeeReader(bytes.NewReader(want), w), make([]byte, 10_000)) }))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes that differ from the %d written (%v)", len(got), len(want), err)
	}
}
