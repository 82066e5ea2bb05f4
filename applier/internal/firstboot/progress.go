package firstboot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
)

const (
	progressDir  = "lib/hostlayer"
	progressFile = "firstboot.json"
	// doneFile is progressFile under its last name. The units test for it.
	doneFile = "firstboot-done.json"
	lockFile = "hostlayer/firstboot.lock"
)

// progress is kept in /var, which all deployments share.
type progress struct {
	Format int `json:"format"`
	// Origin is the digest that the host started with.
	Origin string `json:"origin"`
	// Seeded holds, by path, the SHA-256 of what the seed last gave.
	Seeded   map[string]string `json:"seeded,omitempty"`
	Attempts []*attempt        `json:"attempts,omitempty"`
	Reached  Target            `json:"reached,omitzero"`

	dir      string
	finished bool
}

type attempt struct {
	Target
	Reboots int `json:"reboots"`
}

func readProgress(varDir string) (*progress, error) {
	p := &progress{dir: filepath.Join(varDir, progressDir), Seeded: map[string]string{}}
	err := host.ReadDocument(filepath.Join(p.dir, doneFile), p)
	if p.finished = !errors.Is(err, fs.ErrNotExist); p.finished {
		return p, err
	}
	if err := host.ReadDocument(filepath.Join(p.dir, progressFile), p); !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	return p, nil
}

func (p *progress) save() error {
	if _, err := os.Stat(p.dir); err != nil {
		if err := os.MkdirAll(p.dir, 0o755); err != nil {
			return err
		}
		if err := durable.SyncFS(p.dir); err != nil {
			return err
		}
	}
	p.Format = host.FormatVersion
	return host.WriteDocument(filepath.Join(p.dir, progressFile), p)
}

// attempt returns the attempt to reach a digest, or nil.
func (p *progress) attempt(digest string) *attempt {
	for _, known := range p.Attempts {
		if known != nil && known.Digest == digest {
			return known
		}
	}
	return nil
}

// begin comes before the staging, so that whatever boots next is recognised.
func (p *progress) begin(target Target) error {
	if known := p.attempt(target.Digest); known != nil {
		known.Target = target
	} else {
		p.Attempts = append(p.Attempts, &attempt{Target: target})
	}
	return p.save()
}

// lock does not wait, since the run that holds it may be waiting without end.
func lock(run string) (unlock func(), err error) {
	name := filepath.Join(run, lockFile)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(name, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		unlock()
		return nil, fmt.Errorf("another firstboot is running (%w): `journalctl -u hostlayer-firstboot` shows what it waits for", err)
	}
	return unlock, nil
}
