package store

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"

	"github.com/containers/storage/pkg/archive"
	"github.com/containers/storage/pkg/unshare"
	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	"github.com/vbatts/tar-split/tar/asm"
	tarsplit "github.com/vbatts/tar-split/tar/storage"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// unpack makes a layer of tar, which it reads to the very end, where the digest is
// checked. It does what PutLayer does with a tar, from the same parts. PutLayer
// would start a process for each layer, pass every byte through three pipes, and
// hold the lock of all layers meanwhile.
func (s *Store) unpack(diffID digest.Digest, tar io.Reader) error {
	if err := s.create(diffID); err != nil {
		return err
	}
	err := durable.Write(s.headersPath(diffID), 0o600, func(headers io.Writer) error {
		// The buffer spares the unpacker's thread a wait for each header.
		plain := newStream(func(w io.Writer) error { return splitHeaders(w, headers, tar) })
		return cmp.Or(extract(s.root.Path(Locate(diffID).Dir), plain), plain.close())
	})
	if err != nil {
		// The files may fill the disk. What stays is garbage, since it has no marker.
		s.listing.Lock()
		defer s.listing.Unlock()
		_ = s.Remove([]digest.Digest{diffID})
	}
	return err
}

// create makes an empty layer, in place of any unfinished one.
func (s *Store) create(diffID digest.Digest) error {
	s.listing.Lock()
	defer s.listing.Unlock()
	if err := s.forget(diffID); err != nil {
		return err
	}
	_, err := s.storage.CreateLayer(diffID.Encoded(), "", nil, "", false, nil)
	return err
}

// splitHeaders copies tar to plain, and writes its tar-split record to headers.
func splitHeaders(plain, headers io.Writer, tar io.Reader) error {
	buffered := bufio.NewWriterSize(headers, chunkSize)
	packed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	rest, err := asm.NewInputTarStream(tar, tarsplit.NewJSONPacker(packed), nil)
	if err != nil {
		return err
	}
	if pipe, ok := rest.(io.Closer); ok {
		// After a failure, this ends the goroutine behind it.
		defer pipe.Close() //nolint:errcheck // only read
	}
	if _, err := io.Copy(plain, rest); err != nil {
		return err
	}
	return cmp.Or(packed.Close(), buffered.Flush())
}

// extract unpacks on a thread whose root is dir, so that no symlink leads out of it.
// That thread reads tar, whose Read may therefore open no file.
func extract(dir string, tar io.Reader) error {
	// IsRootless reads /proc once, and remembers.
	options := &archive.TarOptions{WhiteoutFormat: archive.OverlayWhiteoutFormat, InUserNS: unshare.IsRootless()}
	return activate.OnOwnThread(func() error {
		outer, err := os.Open("/")
		if err != nil {
			return err
		}
		defer outer.Close() //nolint:errcheck // only read
		if err := enter(dir); err != nil {
			return err
		}
		if err = archive.Unpack(tar, "/", options); err == nil {
			_, err = io.Copy(io.Discard, tar)
		}
		// The thread may outlive this call, and would keep the filesystem busy.
		return errors.Join(err, outer.Chdir(), enter("."))
	})
}

func enter(dir string) error {
	if err := unix.Chroot(dir); err != nil {
		return &os.PathError{Op: "chroot", Path: dir, Err: err}
	}
	return os.Chdir("/")
}
