package store

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
)

func TestAStreamThatReusesItsChunksKeepsTheBytes(t *testing.T) {
	want := make([]byte, 3*readAhead)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	got, err := io.ReadAll(newStream(func(w io.Writer) error { return drain(io.TeeReader(bytes.NewReader(want), w), make([]byte, 10_000)) }))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes that differ from the %d written (%v)", len(got), len(want), err)
	}
}
