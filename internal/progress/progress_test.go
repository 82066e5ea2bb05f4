package progress

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// screen keeps what is written, and tells when the first of it came.
type screen struct {
	bytes.Buffer
	once  sync.Once
	drawn chan struct{}
}

func (s *screen) Write(p []byte) (int, error) {
	defer s.once.Do(func() { close(s.drawn) })
	return s.Buffer.Write(p)
}

func TestOnlyLongTransfersShow(t *testing.T) {
	for name, c := range map[string]struct {
		long, terminal bool
		want           string
	}{
		"short":    {},
		"log":      {long: true, want: "layer: 2 KiB of 2 KiB\n"},
		"terminal": {long: true, terminal: true, want: "2.0 KiB / 2.0 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			out := &screen{drawn: make(chan struct{})}
			display := &Display{log: notice.New(out), quiet: time.Hour, every: time.Millisecond}
			if c.long {
				display.quiet = 0
			}
			if c.terminal {
				display.terminal = out
			}
			counted, stop := display.Track("layer", 2048, bytes.NewReader(make([]byte, 2048)))
			if c.long {
				<-out.drawn
			}
			if n, err := io.Copy(io.Discard, counted); n != 2048 || err != nil {
				t.Fatalf("read %d bytes: %v", n, err)
			}
			stop()
			got := out.String()
			if !strings.Contains(got, c.want) || (got != "") != c.long || strings.Contains(got, "\x1b") != c.terminal {
				t.Errorf("shown: %q, want %q", got, c.want)
			}
		})
	}
}
