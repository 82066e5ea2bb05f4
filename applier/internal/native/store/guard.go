package store

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
)

// copyChecked copies a tar stream, to its very end, and stops at what no honest
// layer holds. Symlinks need no check, since the unpacker runs in a chroot.
func copyChecked(to io.Writer, from io.Reader, limit backend.Limit, seen parents) error {
	_, byDelta := from.(*delta.Reader)
	err := copyEntries(to, from, limit, seen, overhead{bounded: byDelta, spare: spareOverhead})
	switch _, refused := errors.AsType[tarError](err); {
	case !refused:
		return err
	case byDelta:
		return errdefs.Errorf(errdefs.BadInput, "the delta gives a damaged layer: %w", err)
	}
	return errdefs.Errorf(errdefs.BadInput, "%w: build the image again", err)
}

// tarError says what is wrong with a tar, whether the image or a delta is to blame.
type tarError struct{ error }

func (e tarError) Unwrap() error { return e.error }

func refuseTar(format string, args ...any) error { return tarError{fmt.Errorf(format, args...)} }

func copyEntries(to io.Writer, from io.Reader, limit backend.Limit, seen parents, cost overhead) error {
	source := io.TeeReader(from, io.MultiWriter(&cost, &boundedWriter{to, limit.Bytes, limit}))
	entries := tar.NewReader(source)
	buffer := make([]byte, 64<<10)
	room := limit
	for {
		cost.room = cost.spare + entryOverhead
		head, err := entries.Next()
		switch {
		case err == io.EOF:
			return drain(source, buffer)
		case errors.Is(err, tar.ErrHeader):
			return refuseTar("it is not a tar archive (%w)", err)
		case err != nil:
			return err
		case escapes(head.Name):
			return refuseTar("its entry %q leads outside the image", head.Name)
		case head.Typeflag == tar.TypeLink && escapes(head.Linkname):
			return refuseTar("its hard link %q leads outside the image, to %q", head.Name, head.Linkname)
		case room.Entries == 0:
			return refuseTar("it has over %d entries, far more than the image declares", limit.Entries)
		case head.Size > room.Bytes:
			return exceeded(limit)
		case cost.bounded && len(head.Name) > unix.PathMax:
			return errOverhead
		}
		if seen.note(head); cost.bounded && int64(len(seen)) > limit.Entries {
			return errOverhead
		}
		cost.spare, cost.room = min(cost.spare, cost.room), math.MaxInt64
		room.Entries--
		room.Bytes -= max(head.Size, 0)
		if err := drain(entries, buffer); err != nil {
			return err
		}
	}
}

// overhead bounds what a tar holds besides files' contents, since the unpacker keeps
// that in memory. It is only for a delta's tar: a layer that is so odd can still be pulled.
type overhead struct {
	bounded bool
	// spare is what entries may yet take beyond their share, and room what the present one may.
	spare, room int64
}

const (
	// entryOverhead covers padding, a header, and an extended one with a long name or a signature.
	entryOverhead = 5 * delta.BlockSize
	spareOverhead = 2 << 20
)

var errOverhead = errors.New("it gives far more headers and folders than a layer of that size has")

func (o *overhead) Write(p []byte) (int, error) {
	if o.room -= int64(len(p)); o.bounded && o.room < 0 {
		return 0, errOverhead
	}
	return len(p), nil
}

func drain(from io.Reader, buffer []byte) error {
	// The wrapper hides io.Discard's ReadFrom, which reads in small pieces.
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, from, buffer)
	return err
}

func escapes(name string) bool {
	return strings.HasPrefix(path.Clean(strings.TrimLeft(name, "/"))+"/", "../")
}

func exceeded(l backend.Limit) error {
	return refuseTar("it holds over %s, far more than the image declares", space.Format(l.Bytes))
}

type boundedWriter struct {
	to    io.Writer
	room  int64
	limit backend.Limit
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if w.room -= int64(len(p)); w.room < 0 {
		return 0, exceeded(w.limit)
	}
	return w.to.Write(p)
}
