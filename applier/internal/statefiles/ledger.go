package statefiles

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// LedgerPath is where a host keeps the list of the state files that it was given.
const LedgerPath = "/var/lib/hostlayer/state-files.json"

type ledgerFile struct {
	Format int       `json:"format"`
	Paths  []*record `json:"paths"`
}

// place is a path on one filesystem. A mount that appears late hides one file
// and shows another at the same path, and the ledger follows both.
type place struct {
	Path string `json:"path"`
	// Mount is the mount point that holds Path, or empty for the host's own state directories.
	Mount string `json:"mount,omitempty"`
}

// record is written before its path is touched, and again afterwards.
type record struct {
	place
	// Done names the deployment for which the path was put in place. It is empty
	// while a change is under way.
	Done string `json:"done,omitempty"`
	// Made is true for a directory that was not there before.
	Made bool `json:"made,omitempty"`
	// Versions are what may stand at the path by our doing, and so needs no
	// saving. There are several only while a change is under way.
	Versions []version `json:"versions,omitempty"`
}

type version struct {
	Type   layers.Type `json:"type"`
	Mode   uint32      `json:"mode,omitempty"`
	UID    int         `json:"uid"`
	GID    int         `json:"gid"`
	Size   int64       `json:"size,omitempty"`
	SHA256 string      `json:"sha256,omitempty"`
	Target string      `json:"target,omitempty"`
}

func versionOf(node tree.Node, sum string) version {
	v := version{Type: node.Type, UID: node.UID, GID: node.GID}
	switch node.Type {
	case layers.TypeSymlink:
		v.Target = node.Target
	case layers.TypeFile:
		v.Mode, v.Size, v.SHA256 = node.Mode, node.Size, sum
	default:
		v.Mode = node.Mode
	}
	return v
}

type ledger map[place]*record

func (j *Job) readLedger() (ledger, error) {
	var file ledgerFile
	err := host.ReadDocument(filepath.Join(string(j.Dest), LedgerPath), &file)
	if host.IsDamaged(err) {
		// Without a ledger every local copy is saved and nothing is removed, which is safe.
		j.Log.Warnf("%v; starting a new one, so state files of earlier images stay until you remove them", err.Error())
		if err := j.save(LedgerPath); err != nil {
			return nil, err
		}
		return ledger{}, j.Dest.Remove(LedgerPath)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	book := ledger{}
	for _, r := range file.Paths {
		if r != nil && layers.IsState(r.Path) {
			book[r.place] = r
		}
	}
	return book, nil
}

func (j *Job) writeLedger(book ledger) error {
	if err := backup.Prepare(j.varDir()); err != nil {
		return err
	}
	file := ledgerFile{Format: host.FormatVersion, Paths: book.sorted()}
	return host.WriteDocument(filepath.Join(string(j.Dest), LedgerPath), &file)
}

// sorted puts parents before children.
func (l ledger) sorted() []*record {
	return slices.SortedFunc(maps.Values(l), func(a, b *record) int {
		return strings.Compare(a.Path+"\x00"+a.Mount, b.Path+"\x00"+b.Mount)
	})
}
