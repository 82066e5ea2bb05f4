package store

import (
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/durable"
)

// flushEvery is how much of a tar is unpacked between two flushes.
const flushEvery = 64 << 20

// flusher keeps the disk writing while layers are unpacked, so that the sync
// before their markers has little left to do. It watches one tar at a time.
type flusher struct {
	dir     string
	pending int
	running errgroup.Group
}

func newFlusher(dir string) *flusher {
	f := &flusher{dir: dir}
	f.running.SetLimit(1)
	return f
}

// watch counts what is read from tar.
func (f *flusher) watch(tar io.Reader) io.Reader { return io.TeeReader(tar, f) }

func (f *flusher) Write(p []byte) (int, error) {
	if f.pending += len(p); f.pending >= flushEvery && f.running.TryGo(func() error { return durable.SyncFS(f.dir) }) {
		f.pending = 0
	}
	return len(p), nil
}

// wait must pass before any layer is marked: the kernel reports a failed write to one sync only.
func (f *flusher) wait() error { return f.running.Wait() }
