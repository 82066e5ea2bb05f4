//go:build bench

package bench_test

import (
	"io"
	"net"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

var blobRequest = regexp.MustCompile(`^GET /v2/\S+/blobs/(sha256:[0-9a-f]+)`)

// traffic is what went over the link, headers included.
type traffic struct {
	pulled, pushed int64
	// blobs are the digests that were asked for.
	blobs []string
}

// link stands between every program and the registry, and counts.
type link struct {
	addr string

	mu   sync.Mutex
	idle *sync.Cond
	open int
	seen traffic
	// rate, if set, is the bytes a second that all answers share. free is when the last will have passed.
	rate int64
	free time.Time
}

func newLink(t *testing.T, registry string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	l := &link{addr: listener.Addr().String()}
	l.idle = sync.NewCond(&l.mu)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.update(func() { l.open++ })
			go l.relay(client, registry)
		}
	}()
	return l
}

func (l *link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.idle.Broadcast()
}

func (l *link) relay(client net.Conn, registry string) {
	defer l.update(func() { l.open-- })
	server, err := net.Dial("tcp", registry)
	if err != nil {
		_ = client.Close()
		return
	}
	var answers sync.WaitGroup
	answers.Go(func() {
		var from io.Reader = server
		l.update(func() {
			if l.rate > 0 {
				from = throttled{server, l, l.rate}
			}
		})
		n, _ := io.Copy(client, from)
		l.update(func() { l.seen.pulled += n })
		_ = client.Close()
	})
	_, _ = io.Copy(server, io.TeeReader(client, l))
	_ = server.Close()
	answers.Wait()
}

// throttle sets the rate of the connections that follow. Zero lifts it.
func (l *link) throttle(rate int64) { l.update(func() { l.rate = rate }) }

type throttled struct {
	from io.Reader
	link *link
	rate int64
}

func (t throttled) Read(p []byte) (int, error) {
	n, err := t.from.Read(p)
	var wait time.Duration
	t.link.update(func() {
		wait = max(time.Until(t.link.free), 0) + time.Duration(n)*time.Second/time.Duration(t.rate)
		t.link.free = time.Now().Add(wait)
	})
	time.Sleep(wait)
	return n, err
}

// Write notes what a client sends. A request starts a piece, since clients wait for each answer.
func (l *link) Write(piece []byte) (int, error) {
	l.update(func() {
		l.seen.pushed += int64(len(piece))
		if match := blobRequest.FindSubmatch(piece); match != nil {
			l.seen.blobs = append(l.seen.blobs, string(match[1]))
		}
	})
	return len(piece), nil
}

// take waits for the connections to end, and returns the traffic since the last call.
func (l *link) take() (seen traffic) {
	l.update(func() {
		for l.open > 0 {
			l.idle.Wait()
		}
		seen, l.seen = l.seen, traffic{}
	})
	return seen
}
