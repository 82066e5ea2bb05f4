package progress

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func openTerminal(t *testing.T) (screen, program *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testkit.Lack(t, "a pseudo-terminal")
	}
	t.Cleanup(func() { _ = screen.Close() })
	fd := int(screen.Fd())
	testkit.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	testkit.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testkit.Must(t, err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Must(t, err)
	return screen, program
}

// visible plays output on a screen that knows "go up N lines and erase the rest".
func visible(output string) []string {
	var lines []string
	for line := range strings.Lines(output) {
		for strings.HasPrefix(line, "\x1b[") {
			var up int
			_, _ = fmt.Sscanf(line, "\x1b[%dA", &up)
			_, line, _ = strings.Cut(line, "\x1b[J")
			lines = lines[:len(lines)-up]
		}
		if line != "" {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func TestBarsAndMessagesShareATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, program := openTerminal(t)
	log := notice.New(program)
	first, stopFirst := New(log).Track("first", 2048, bytes.NewReader(make([]byte, 2048)))
	second, stopSecond := New(log).Track("second", 1024, bytes.NewReader(make([]byte, 1024)))
	var output []byte
	for piece := make([]byte, 4096); !bytes.Contains(output, []byte("first")) || !bytes.Contains(output, []byte("second")); {
		n, err := screen.Read(piece)
		testkit.Must(t, err)
		output = append(output, piece[:n]...)
	}
	go func() {
		log.Warnf("between")
		_, _ = io.Copy(io.Discard, io.MultiReader(first, second))
		stopFirst()
		stopSecond()
		log.Infof("after")
		_ = program.Close()
	}()
	// A closed terminal reads as an error.
	rest, _ := io.ReadAll(screen)
	lines := visible(string(output) + string(rest))
	bars := strings.Join(lines, "\n")
	if len(lines) != 4 || lines[0] != "warning: between" || lines[3] != "after" ||
		!strings.Contains(bars, "=] 2.0 KiB / 2.0 KiB") || !strings.Contains(bars, "=] 1.0 KiB / 1.0 KiB") {
		t.Errorf("the terminal shows:\n%s", bars)
	}
}

func TestADumbTerminalGetsLines(t *testing.T) {
	t.Setenv("TERM", "dumb")
	_, program := openTerminal(t)
	if New(notice.New(program)).terminal != nil {
		t.Error("it gets bars")
	}
	testkit.Must(t, program.Close())
}
