package tarball

import (
	"bytes"
	_ "crypto/sha256" // go-digest finds its hash by registration.
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/pgzip"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/layers"
)

// Layer is a packed layer, in gzip. Treat it as immutable.
type Layer struct {
	Blob   []byte
	Digest digest.Digest
	DiffID digest.Digest
	Needs  layers.LayerNeeds
}

// PackVersion changes when Pack makes other bytes of the same files and libraries.
const PackVersion = "v1"

// A layer whose files pass parallelFrom is compressed in blocks, on all cores.
// Its bytes depend on the size of a block, and not on how many run at once.
const (
	parallelFrom = 4 << 20
	blockBytes   = 1 << 20
	maxBlocks    = 16
)

// Setting up a compressor costs more than compressing a config's layer.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Pack writes files as Write does, and compresses them.
func Pack(files []File) (Layer, error) {
	var (
		blob bytes.Buffer
		size int
	)
	for _, file := range files {
		size += len(file.Data)
	}
	if size > parallelFrom {
		blob.Grow(size / 2)
		compressor := pgzip.NewWriter(&blob)
		compressor.ModTime = time.Unix(0, 0)
		if err := compressor.SetConcurrency(blockBytes, min(2*runtime.GOMAXPROCS(0), maxBlocks)); err != nil {
			return Layer{}, err
		}
		return pack(files, compressor, &blob)
	}
	compressor, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&blob)
	return pack(files, compressor, &blob)
}

func pack(files []File, compressor io.WriteCloser, blob *bytes.Buffer) (Layer, error) {
	diffID := digest.Canonical.Digester()
	needs, err := Write(io.MultiWriter(compressor, diffID.Hash()), files)
	if closeErr := compressor.Close(); err == nil && closeErr != nil {
		err = fmt.Errorf("compress the layer: %w", closeErr)
	}
	if err != nil {
		return Layer{}, err
	}
	return Layer{Blob: blob.Bytes(), Digest: digest.FromBytes(blob.Bytes()), DiffID: diffID.Digest(), Needs: needs}, nil
}
