// Package progress shows long transfers: as bars on a terminal, and as plain
// lines in a log. A transfer that ends quickly shows nothing.
package progress

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/space"
)

// Display shows any number of parallel transfers.
type Display struct {
	log *notice.Log
	// terminal is nil where the output is a log.
	terminal io.Writer
	// quiet is how long a transfer stays unseen, and every the time between updates.
	quiet, every time.Duration
}

// drawing is shared by all Displays, since a process has one terminal.
var drawing struct {
	mu     sync.Mutex
	bars   *mpb.Progress
	active int
}

// New returns a Display that writes where log does.
func New(log *notice.Log) *Display {
	if file, ok := log.Output().(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &Display{log: log, terminal: file, quiet: time.Second / 2, every: time.Second / 10}
	}
	return &Display{log: log, quiet: 3 * time.Second, every: 10 * time.Second}
}

// Track returns a reader that counts what is read from r, of total bytes. Call
// stop when the transfer ends, however it ends.
func (d *Display) Track(name string, total int64, r io.Reader) (counted io.Reader, stop func()) {
	t := &transfer{Reader: r, name: name, total: total, ended: make(chan struct{})}
	shown := make(chan struct{})
	timer := time.AfterFunc(d.quiet, func() {
		defer close(shown)
		if d.terminal != nil {
			d.drawBar(t)
		} else {
			d.printLines(t)
		}
	})
	return t, func() {
		close(t.ended)
		if !timer.Stop() {
			<-shown
		}
	}
}

type transfer struct {
	io.Reader
	name  string
	total int64
	done  atomic.Int64
	ended chan struct{}
}

func (t *transfer) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	t.done.Add(int64(n))
	return n, err
}

// follow calls show at once, at each interval, and a last time when the transfer ends.
func (t *transfer) follow(every time.Duration, show func(done int64)) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		show(t.done.Load())
		select {
		case <-ticker.C:
		case <-t.ended:
			show(t.done.Load())
			return
		}
	}
}

func (d *Display) printLines(t *transfer) {
	t.follow(d.every, func(done int64) {
		d.log.Infof("%s: %s of %s", t.name, space.Format(done), space.Format(t.total))
	})
}

// drawBar keeps the terminal only while a bar is up, and meanwhile prints the log above it.
func (d *Display) drawBar(t *transfer) {
	drawing.mu.Lock()
	if drawing.active++; drawing.active == 1 {
		drawing.bars = mpb.New(mpb.WithOutput(d.terminal), mpb.WithWidth(40), mpb.WithAutoRefresh())
		d.log.Divert(drawing.bars)
	}
	bar := drawing.bars.AddBar(t.total,
		mpb.PrependDecorators(decor.Name(t.name)),
		mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f")))
	drawing.mu.Unlock()

	t.follow(d.every, bar.SetCurrent)
	bar.Abort(true) // A complete bar ignores this, and stays.

	drawing.mu.Lock()
	defer drawing.mu.Unlock()
	if drawing.active--; drawing.active == 0 {
		d.log.Divert(nil)
		drawing.bars.Wait()
	}
}
