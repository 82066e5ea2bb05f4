// Package fetch turns Ignition resources into bytes: data URLs and http(s),
// then gzip and the verification hash.
package fetch

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/coreos/ignition/v2/config/v3_5/types"
)

// Limits on contents, which are held in memory.
const (
	// MaxSourceBytes bounds one source, as downloaded and as decompressed.
	MaxSourceBytes = 256 << 20
	// maxTotalBytes bounds all that one run downloads and decompresses.
	maxTotalBytes = 1 << 30
)

// ErrHash is wrapped by the error for contents that do not match their hash.
var ErrHash = errors.New("the contents do not match the hash")

// ErrOffline is wrapped by the error for a download that Fetcher.Offline refuses.
var ErrOffline = errors.New("needs the network")

// Cache keeps contents by their verification hash. It may lose or damage them.
type Cache interface {
	// Get returns nil for contents that it lacks, or that have more than most bytes.
	Get(hash string, most int64) []byte
	Put(hash string, contents []byte)
}

// Fetcher serves one run, and is safe for concurrent use.
type Fetcher struct {
	// Offline refuses whatever needs the network.
	Offline bool
	// Cache may be nil.
	Cache Cache
	spent atomic.Int64
}

// Spend counts a source of that size against the limits.
func (f *Fetcher) Spend(size int64) error {
	if size > MaxSourceBytes {
		return fmt.Errorf("the contents are larger than the limit of %d MiB; put such a file in the base image", MaxSourceBytes>>20)
	}
	if f.spent.Add(size) > maxTotalBytes {
		return fmt.Errorf("all contents together are larger than the limit of %d MiB; put large files in the base image", maxTotalBytes>>20)
	}
	return nil
}

// Unpack decompresses a resource's raw bytes, and checks the result against its hash.
func (f *Fetcher) Unpack(data []byte, resource types.Resource) ([]byte, error) {
	if resource.Compression != nil && *resource.Compression == "gzip" {
		var err error
		if data, err = f.gunzip(data); err != nil {
			return nil, err
		}
	}
	if resource.Verification.Hash == nil {
		return data, nil
	}
	var got string
	if strings.HasPrefix(*resource.Verification.Hash, "sha256-") {
		got = fmt.Sprintf("sha256-%x", sha256.Sum256(data))
	} else {
		got = Hash(data)
	}
	if !strings.EqualFold(got, *resource.Verification.Hash) {
		return nil, fmt.Errorf("%w: after any decompression they have %s; check the source, then correct the hash", ErrHash, got)
	}
	return data, nil
}

// Hash returns a verification hash that every Ignition spec takes.
func Hash(data []byte) string { return fmt.Sprintf("sha512-%x", sha512.Sum512(data)) }

// gunzip measures before it allocates, so that a bomb costs no memory.
func (f *Fetcher) gunzip(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	var size int64
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(reader, min(MaxSourceBytes, maxTotalBytes-f.spent.Load())+1))
	}
	if err != nil {
		return nil, fmt.Errorf("the contents are not whole gzip data (%w); compress them again, or remove \"compression\"", err)
	}
	if err := f.Spend(size); err != nil {
		return nil, err
	}
	if err := reader.Reset(bytes.NewReader(packed)); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(reader, data)
	return data, err
}
