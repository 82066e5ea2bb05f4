package registry

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
)

const (
	chunkSize = 256 << 10
	// chunksAhead bounds how far the decoder may run ahead of its reader.
	chunksAhead = 4
	// maxWindow is what `zstd --long` uses, and bounds the decoder's memory.
	maxWindow = 128 << 20
)

var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// inflater decompresses on a goroutine of its own, so that the reader's work and
// the diff ID's hash overlap with it.
type inflater struct {
	chunks chan []byte
	quit   chan struct{}
	// decodeErr is set before chunks is closed.
	decodeErr error

	want          digest.Digest
	sum           digest.Digester
	current, rest []byte
}

// Inflate calls use with the plain tar of a stored layer. The reader fails in place of its EOF on a wrong diff ID.
func Inflate(stored io.Reader, diffID digest.Digest, use func(io.Reader) error) error {
	plain := inflate(stored, diffID)
	defer plain.stop()
	return use(plain)
}

func inflate(stored io.Reader, diffID digest.Digest) *inflater {
	f := &inflater{
		chunks: make(chan []byte, chunksAhead), quit: make(chan struct{}),
		want: diffID, sum: diffID.Algorithm().Digester(),
	}
	go func() {
		defer close(f.chunks)
		f.decodeErr = f.decode(bufio.NewReaderSize(stored, 64<<10))
	}()
	return f
}

// decode goes by the first bytes, since media types are often wrong.
func (f *inflater) decode(stored *bufio.Reader) error {
	// A failure comes back with the first read.
	magic, _ := stored.Peek(4)
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		plain, err := gzip.NewReader(stored)
		if err != nil {
			return err
		}
		return f.pump(plain)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		plain, err := zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
		defer plain.Close()
		return f.pump(plain)
	}
	return f.pump(stored)
}

func (f *inflater) pump(plain io.Reader) error {
	for {
		chunk, _ := chunkPool.Get().(*[chunkSize]byte)
		// Not io.ReadFull, which reports a short end and a cut-off stream alike.
		var filled int
		var err error
		for filled < chunkSize && err == nil {
			var n int
			n, err = plain.Read(chunk[filled:])
			filled += n
		}
		select {
		case f.chunks <- chunk[:filled]:
		case <-f.quit:
			return io.ErrClosedPipe
		}
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (f *inflater) Read(p []byte) (int, error) {
	for len(f.rest) == 0 {
		if f.current != nil {
			chunkPool.Put((*[chunkSize]byte)(f.current[:chunkSize]))
		}
		var more bool
		if f.current, more = <-f.chunks; !more {
			return 0, f.verdict()
		}
		f.sum.Hash().Write(f.current)
		f.rest = f.current
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func (f *inflater) verdict() error {
	if f.decodeErr != nil {
		return fmt.Errorf("decompress: %w", f.decodeErr)
	}
	if got := f.sum.Digest(); got != f.want {
		return fmt.Errorf("%w: the tar hashes to %s, and the image's config says %s: build the image again", ErrWrongBytes, got, f.want)
	}
	return io.EOF
}

// stop returns once the goroutine has let go of the stored stream.
func (f *inflater) stop() {
	close(f.quit)
	for chunk := range f.chunks {
		chunkPool.Put((*[chunkSize]byte)(chunk[:chunkSize]))
	}
}
