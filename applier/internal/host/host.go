// Package host has the paths and JSON records that every kind of host has. Init
// uses it, so it stays clear of the containers libraries.
package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/layers"
)

// Root says where a host's filesystems are.
type Root struct {
	// Dir is the physical root, and absolute: /sysroot on a running host.
	Dir string
	// Boot is where the boot partition is mounted.
	Boot string
	// Run is the host's /run.
	Run string
	// Records is the directory of the engine's own records, which all deployments share.
	Records string
	// Top is the root directory of a running host, which is "/" outside tests.
	Top string
	// Live is true on the running host, and false on an offline one.
	Live bool
}

// Running returns the host whose booted root is at top.
func Running(top string) Root {
	return Root{Dir: filepath.Join(top, "sysroot"), Boot: filepath.Join(top, "boot"), Run: filepath.Join(top, "run"), Top: top, Live: true}
}

// AuthFile holds the registry logins that a seed gives the applier.
const AuthFile = "/etc/hostlayer/auth.json"

// RunPath returns a path in the host's /run.
func (r *Root) RunPath(name string) string { return filepath.Join(r.Run, name) }

// WriteRun writes a file in /run, for root alone.
func (r *Root) WriteRun(name, text string) error {
	if err := os.MkdirAll(filepath.Dir(r.RunPath(name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(r.RunPath(name), []byte(text), 0o600)
}

// HealthEndedFile lies in /run, and tells hostlayer-health-lost.service that the check did not crash.
const HealthEndedFile = "hostlayer/health-ended"

// CommandLine returns the arguments of the kernel that runs the root at top.
func CommandLine(top string) ([]string, error) {
	line, err := os.ReadFile(filepath.Join(top, "proc/cmdline"))
	return kargs.Split(string(line)), err
}

// Exists reports whether there is anything at name. An I/O error is not absence.
func Exists(name string) (bool, error) {
	_, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return false, nil
	}
	return err == nil, err
}

// AsRoot adds the fix to an error of permission.
func AsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: run the command as root", err)
	}
	return err
}

// Block is the unit in which a host's needs are counted.
const Block = 4096

// FileNeeds returns what one file of size bytes takes. A directory counts as a file of one Block.
func FileNeeds(size int64) layers.Usage {
	return layers.Usage{Bytes: (size + Block - 1) / Block * Block, Inodes: 1}
}

// BlockNeeds returns what count directories or small files take.
func BlockNeeds(count int64) layers.Usage { return layers.Usage{Bytes: count * Block, Inodes: count} }

// The engine's own records, which are in Root.Records.
const (
	BaselineFile    = "baseline.json"
	HistoryFile     = "history.json"
	LastUpgradeFile = "last-upgrade.json"
)

// RecordNeeds returns what the records of one more update take, each of which is written twice, beside the old one.
func (r *Root) RecordNeeds() layers.Usage {
	var size int64
	if info, err := os.Lstat(filepath.Join(r.Records, HistoryFile)); err == nil {
		size = info.Size()
	}
	need := FileNeeds(size + 1<<10)
	if r.Live {
		need = need.Plus(FileNeeds(4 * Block)).Plus(FileNeeds(Block))
	}
	return need.Plus(need)
}
