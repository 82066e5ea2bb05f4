//go:build vm

package vm_test

import (
	"bufio"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// beatScript says ten times a second which version it read at its start. The version "bad" crashes.
const beatScript = `#!/bin/bash
version=$(</etc/app/version)
[ "$version" != bad ] || exit 1
exec >/dev/ttyS1 3<> <(:)
while echo "$version"; do read -t 0.1 -u 3; done
`

// appLayer has the service whose downtime is measured, one in a sandbox, and one that writes to /etc as it stops.
func appLayer() []tarball.File {
	files := []tarball.File{tarball.Regular("/usr/bin/beat", 0o755, []byte(beatScript)), tarball.Regular("/etc/secret", 0o644, []byte("secret"))}
	for name, lines := range map[string]string{
		"app.service":     "ExecStart=/usr/bin/beat\nRestart=no",
		"sandbox.service": "ExecStart=/bin/sleep infinity\nExecReload=/bin/cp /etc/app/sandbox /run/reloaded\nProtectSystem=full\nInaccessiblePaths=/etc/secret /usr/games",
		"late.service":    "Type=oneshot\nRemainAfterExit=yes\nExecStop=/bin/sh -c 'echo stopped >>/etc/late'",
	} {
		files = append(files, tarball.Regular(vendorUnits+name, 0o644, []byte(service(lines))),
			tarball.Symlink(vendorUnits+"multi-user.target.wants/"+name, "../"+name))
	}
	return files
}

// beats times app.service from outside the machine, so that it also spans a reboot.
type beats struct {
	// port holds the arguments of QEMU that give the guest its ttyS1.
	port []string

	mu          sync.Mutex
	first, last map[string]time.Time
}

func newBeats(t *testing.T) *beats {
	t.Helper()
	name := t.TempDir() + "/beats"
	testkit.Must(t, syscall.Mkfifo(name, 0o600))
	// Open for writing too, it does not end with each QEMU.
	fifo, err := os.OpenFile(name, os.O_RDWR, 0)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = fifo.Close() })
	b := &beats{
		port:  []string{"-chardev", "file,id=beats,append=on,path=" + name, "-device", "isa-serial,chardev=beats,index=1"},
		first: map[string]time.Time{}, last: map[string]time.Time{},
	}
	go func() {
		for lines := bufio.NewScanner(fifo); lines.Scan(); {
			version := strings.TrimSpace(lines.Text())
			b.mu.Lock()
			if b.last[version] = time.Now(); b.first[version].IsZero() {
				b.first[version] = b.last[version]
			}
			b.mu.Unlock()
		}
	}()
	return b
}

func (b *beats) of(version string) (first, last time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.first[version], b.last[version]
}

// await returns once that version beats anew.
func (b *beats) await(m *machine, version string) {
	m.t.Helper()
	since := time.Now()
	m.until("the app runs version "+version, func() bool {
		_, last := b.of(version)
		return last.After(since)
	})
}

// downtime is the time from the last beat of one version to the first of the next.
func (b *beats) downtime(m *machine, old, next string) time.Duration {
	m.t.Helper()
	b.await(m, next)
	_, stopped := b.of(old)
	started, _ := b.of(next)
	if stopped.IsZero() || started.Before(stopped) {
		m.t.Fatalf("version %s last ran at %v, and %s first at %v", old, stopped, next, started)
	}
	return started.Sub(stopped)
}
