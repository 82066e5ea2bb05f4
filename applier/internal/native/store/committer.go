package store

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/durable"
)

const (
	// flushEvery is how much of a tar is unpacked between two flushes. They keep
	// the disk writing, so that the sync before a marker has little left to do.
	flushEvery = 64 << 20
	// markDelay is how long a finished layer waits for others to share its sync.
	markDelay = 200 * time.Millisecond
)

// committer marks the layers of a pull while it goes on, so that a kill or a power
// cut spares those that were finished. All syncs are its own, and a failed one
// is its last: the kernel reports a failed write to one sync only.
type committer struct {
	store    *Store
	finished chan digest.Digest
	flush    chan struct{}
	// read counts the bytes of all tars.
	read atomic.Int64
	// err is final once ended is closed.
	ended chan struct{}
	err   error
}

// newCommitter starts a committer for a pull of count layers. The caller must close it.
func newCommitter(s *Store, count int) *committer {
	c := &committer{store: s, finished: make(chan digest.Digest, count), flush: make(chan struct{}, 1), ended: make(chan struct{})}
	go func() {
		c.err = c.run()
		close(c.ended)
	}()
	return c
}

func (c *committer) run() (err error) {
	var waiting []digest.Digest
	var due <-chan time.Time
	for err == nil {
		select {
		case diffID, more := <-c.finished:
			if !more {
				return c.store.mark(waiting)
			}
			if waiting = append(waiting, diffID); due == nil {
				due = time.After(markDelay)
			}
		case <-due:
			err = c.store.mark(waiting)
			waiting, due = nil, nil
		case <-c.flush:
			err = durable.SyncFS(c.store.path())
		}
	}
	return err
}

// keep takes a layer that is unpacked and verified. It does not wait.
func (c *committer) keep(diffID digest.Digest) { c.finished <- diffID }

// watch counts what is read from tar.
func (c *committer) watch(tar io.Reader) io.Reader { return io.TeeReader(tar, c) }

func (c *committer) Write(p []byte) (int, error) {
	if size := int64(len(p)); c.read.Add(size)%flushEvery < size {
		select {
		case c.flush <- struct{}{}:
		default:
		}
	}
	return len(p), nil
}

// close marks the layers that still wait.
func (c *committer) close() error {
	close(c.finished)
	<-c.ended
	return c.err
}
