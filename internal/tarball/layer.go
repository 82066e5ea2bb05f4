package tarball

import (
	"bytes"
	_ "crypto/sha256" // go-digest finds its hash by registration.
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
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

// Setting up a compressor costs more than compressing a config's layer.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Pack writes files as Write does, and compresses them.
func Pack(files []File) (Layer, error) {
	var blob bytes.Buffer
	compressor, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&blob)
	diffID := digest.Canonical.Digester()
	needs, err := Write(io.MultiWriter(compressor, diffID.Hash()), files)
	if err != nil {
		return Layer{}, err
	}
	if err := compressor.Close(); err != nil {
		return Layer{}, fmt.Errorf("compress the layer: %w", err)
	}
	return Layer{Blob: blob.Bytes(), Digest: digest.FromBytes(blob.Bytes()), DiffID: diffID.Digest(), Needs: needs}, nil
}
