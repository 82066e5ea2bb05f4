package imagetest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/qemu"
)

const (
	// maxMessage is more than agent.sh sends in one line.
	maxMessage = 1 << 20
	// consoleLines is how much of the console a failure shows.
	consoleLines = 40
)

var (
	// deadEnd matches the console of a guest that will neither go on nor reset.
	deadEnd = matching(`so the host stops here|end Kernel panic|No bootable option or device|UEFI Interactive Shell|Freezing execution`)
	// terminalCode matches what firmware and systemd draw with.
	terminalCode = matching(`\x1b(\[[0-?]*[ -/]*[@-~]|[]P][^\x07\x1b]*(\x07|\x1b\\)|[0-~])|\r`)
)

// message is a line of agent.sh: how one of its steps ended.
type message struct {
	name   string
	ok     bool
	output string
}

// guestError is the guest's failure to send a message, as opposed to QEMU's to run it.
type guestError string

func (e guestError) Error() string { return string(e) }

// guest is a machine that runs agent.sh.
type guest struct {
	machine qemu.Machine
	// port is the file to which the second serial port appends, and pending what was read of it.
	port    *os.File
	pending []byte
	boot    *qemu.Boot
	// consoleStart is where the console of this boot starts.
	consoleStart int64
}

// start ends the running boot, and starts the next.
func (g *guest) start(ctx context.Context) (err error) {
	g.stop()
	if info, err := os.Stat(g.machine.Console); err == nil {
		g.consoleStart = info.Size()
	}
	g.boot, err = g.machine.Start(ctx)
	return cmp.Or(context.Cause(ctx), err)
}

func (g *guest) stop() {
	if g.boot != nil {
		g.boot.Kill()
	}
}

// errReset is a boot's end, which is expected only after the message "shutdown".
const errReset = guestError("the machine reset or went off")

// next waits for a message of this boot.
func (g *guest) next(ctx context.Context) (message, error) {
	for ended := false; ; {
		fresh, err := io.ReadAll(io.LimitReader(g.port, maxMessage))
		if err != nil {
			return message{}, err
		}
		g.pending = append(g.pending, fresh...)
		if m, found := g.takeMessage(); found {
			return m, nil
		}
		switch {
		case ctx.Err() != nil:
			return message{}, context.Cause(ctx)
		case ended && g.boot.Wait() != nil:
			return message{}, g.boot.Wait()
		case ended:
			return message{}, errReset
		case deadEnd.MatchString(g.console()):
			return message{}, guestError("the machine has stopped")
		}
		select {
		case <-g.boot.Done():
			ended = true
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// takeMessage passes over other lines, since the firmware writes to every serial port.
func (g *guest) takeMessage() (message, bool) {
	for {
		line, rest, whole := bytes.Cut(g.pending, []byte("\n"))
		if !whole {
			g.pending = g.pending[max(0, len(g.pending)-maxMessage):]
			return message{}, false
		}
		g.pending = rest
		if words := strings.Split(strings.TrimRight(string(line), "\r"), " "); len(words) == 3 && strings.Trim(words[1], "0123456789") == "" {
			if output, err := base64.StdEncoding.DecodeString(words[2]); err == nil {
				if words[0] == "script" && words[1] != "0" {
					output = []byte(lines(string(output), "exit status "+words[1]))
				}
				return message{words[0], words[1] == "0", string(output)}, true
			}
		}
	}
}

// await returns the next message that has one of the names.
func (g *guest) await(ctx context.Context, names ...string) (message, error) {
	for {
		if m, err := g.next(ctx); err != nil || slices.Contains(names, m.name) {
			return m, err
		}
	}
}

// restart starts the next boot once the guest has shut down.
func (g *guest) restart(ctx context.Context) error {
	if _, err := g.await(ctx); !errors.Is(err, errReset) {
		return err
	}
	return g.start(ctx)
}

// console returns this boot's last lines, as plain text.
func (g *guest) console() string {
	file, err := os.Open(g.machine.Console)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	const most = 32 << 10
	end, _ := file.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(file, max(g.consoleStart, end-most), most))
	all := slices.DeleteFunc(strings.Split(terminalCode.ReplaceAllString(string(text), ""), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	return strings.Join(all[max(0, len(all)-consoleLines):], "\n")
}
