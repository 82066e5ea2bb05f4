//go:build vm

package vm_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// agentScript runs commands from a virtio port, so it needs neither a network nor a finished boot.
const agentScript = `#!/bin/sh
set -- /dev/vport*p1
exec <>"$1" >&0
echo; echo up
while read -r id command; do
	echo "$command" | base64 -d >/run/agent-in
	sh -e /run/agent-in </dev/null >/run/agent-out 2>/run/agent-err
	echo "$id $? $(base64 -w0 /run/agent-out) $(base64 -w0 /run/agent-err)"
done
`

const agentUnit = `[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
Conflicts=shutdown.target
Before=shutdown.target

[Service]
ExecStart=/usr/bin/test-agent
`

// agent is our end of agentScript.
type agent struct {
	port io.Writer
	// starts counts the guest's starts of userspace, and seen those that the test has waited for.
	starts atomic.Int64
	seen   int64
	sent   int
	answer atomic.Pointer[[]string]
}

func (a *agent) attach(port io.ReadWriteCloser) {
	a.port = port
	go func() {
		defer func() { _ = port.Close() }()
		lines := bufio.NewScanner(port)
		lines.Buffer(nil, 16<<20)
		for lines.Scan() {
			if fields := strings.Split(lines.Text(), " "); len(fields) == 4 {
				a.answer.Store(&fields)
			} else if lines.Text() == "up" {
				a.starts.Add(1)
			}
		}
	}()
}

// awaitStart waits for the next boot or soft reboot that gets as far as systemd.
func (m *machine) awaitStart() {
	m.t.Helper()
	m.agent.seen++
	m.until("systemd starts", func() bool { return m.agent.starts.Load() >= m.agent.seen })
}

// start sends a shell script, and does not wait for its end.
func (m *machine) start(script string) {
	m.t.Helper()
	m.agent.sent++
	_, err := fmt.Fprintf(m.agent.port, "%d %s\n", m.agent.sent, base64.StdEncoding.EncodeToString([]byte(script)))
	testkit.Must(m.t, err)
}

// try runs a shell script as root, up to its first command that fails.
func (m *machine) try(script string) testkit.Result {
	m.t.Helper()
	m.start(script)
	var fields []string
	m.until(fmt.Sprintf("%.50q ends", strings.TrimSpace(script)), func() bool {
		if answer := m.agent.answer.Load(); answer != nil && (*answer)[0] == strconv.Itoa(m.agent.sent) {
			fields = *answer
		} else if m.agent.starts.Load() > m.agent.seen {
			m.t.Fatalf("the guest rebooted during %q", script)
		}
		return fields != nil
	})
	code, err := strconv.Atoi(fields[1])
	testkit.Must(m.t, err)
	decode := func(text string) string {
		data, err := base64.StdEncoding.DecodeString(text)
		testkit.Must(m.t, err)
		return string(data)
	}
	return testkit.Result{Command: script, Code: code, Stdout: decode(fields[2]), Stderr: decode(fields[3])}
}

// run is try for a script that must succeed and print each phrase. It returns the output.
func (m *machine) run(script string, phrases ...string) string {
	m.t.Helper()
	return strings.TrimSpace(m.try(script).Want(m.t, 0, phrases...).Stdout)
}

// want checks the whole output of a script.
func (m *machine) want(script, output string) {
	m.t.Helper()
	if got := m.run(script); got != output {
		m.t.Errorf("%s\nprints %q, want %q", script, got, output)
	}
}
