package tarball_test

import (
	"bytes"
	"compress/gzip"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestALargeLayerIsTheSameOnAnyNumberOfCores(t *testing.T) {
	data, random := make([]byte, 5<<20), rand.New(rand.NewPCG(1, 2))
	for i := range data {
		data[i] = byte(random.IntN(8))
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	digests := map[digest.Digest]bool{}
	for _, cores := range []int{1, 8} {
		runtime.GOMAXPROCS(cores)
		layer, err := tarball.Pack([]tarball.File{tarball.Regular("/large", 0o644, data)})
		testkit.Must(t, err)
		plain, err := gzip.NewReader(bytes.NewReader(layer.Blob))
		testkit.Must(t, err)
		if got, err := digest.FromReader(plain); err != nil || got != layer.DiffID {
			t.Errorf("on %d cores the blob inflates to %s (%v), want %s", cores, got, err, layer.DiffID)
		}
		digests[layer.Digest] = true
	}
	if len(digests) != 1 {
		t.Errorf("the digests differ: %v", digests)
	}
}
