package basestate

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// RecordPath is apart from the ledger of state files, since what that lists is
// deleted when an image lacks it.
const RecordPath = "/var/lib/hostlayer/base-paths.json"

// record tells a path that is new in the base from one that the host has deleted.
type record struct {
	Format int `json:"format"`
	// Mounts goes by mount point, which is empty for the host's own state directories.
	Mounts map[string]offer `json:"mounts"`
}

// offer is what one filesystem has been offered.
type offer struct {
	Birth string `json:"birth,omitempty"`
	// Last holds the paths of the last image, and Earlier the others of those before it.
	Last    []string `json:"last,omitempty"`
	Earlier []string `json:"earlier,omitempty"`
}

// set holds paths in the form in which they come back from JSON.
type set map[string]bool

func key(name string) string       { return strings.ToValidUTF8(name, "\uFFFD") }
func (s set) add(name string)      { s[key(name)] = true }
func (s set) has(name string) bool { return s[key(name)] }

func setOf(names []string) set {
	s := set{}
	for _, name := range names {
		s[name] = true
	}
	return s
}

// history is an offer, or a guess at one.
type history struct {
	birth         string
	last, earlier set
	// gaps says that the filesystem may lack whole directories of last.
	gaps bool
}

// given reports whether the host has had its copy of a path. What a base brings
// back after a rollback comes afresh only where all of it is gone, since the
// files that are missing from a database were deleted for a reason.
func (h *history) given(name string, node tree.Node) bool {
	if h.last.has(name) {
		return !h.gaps || node.Type != layers.TypeDir
	}
	return h.earlier.has(name) && h.earlier.has(path.Dir(name))
}

// historyOf guesses where there is no record: for a filesystem that is new, and
// on a host that was updated by a release that left /var as it was.
func (j *Job) historyOf(r record, mount, birth string) (*history, error) {
	if o, ok := r.Mounts[mount]; ok && o.Birth == birth {
		return &history{birth: birth, last: setOf(o.Last), earlier: setOf(o.Earlier)}, nil
	}
	h := &history{birth: birth, last: set{}, gaps: !j.Seeded || mount != ""}
	if j.Previous == nil {
		return h, nil
	}
	return h, walkState(j.Previous, func(name string, _ tree.Node) error {
		h.last.add(name)
		return nil
	})
}

// after is the record once the plan is carried out. A filesystem that is out of sight keeps its part.
func (p *plan) after() record {
	r := record{Format: host.FormatVersion, Mounts: map[string]offer{}}
	maps.Copy(r.Mounts, p.before.Mounts)
	for mount, h := range p.seen {
		earlier := maps.Clone(h.last)
		maps.Copy(earlier, h.earlier)
		// When a config lets go of a path, the base's copy is due again.
		maps.DeleteFunc(earlier, func(name string, _ bool) bool { return p.paths[name] || p.managed[name] })
		r.Mounts[mount] = offer{h.birth, slices.Sorted(maps.Keys(p.paths)), slices.Sorted(maps.Keys(earlier))}
	}
	return r
}

func (j *Job) recordFile() string { return filepath.Join(string(j.Files.Dest), RecordPath) }

func (j *Job) readRecord() (r record, err error) {
	switch err = host.ReadDocument(j.recordFile(), &r); {
	case host.IsDamaged(err):
		j.Files.Log.Warnf("%v; starting a new one", err)
	case !errors.Is(err, fs.ErrNotExist):
		return r, err
	}
	return record{Mounts: map[string]offer{}}, nil
}

func (j *Job) writeRecord(before, after record) error {
	if reflect.DeepEqual(before.Mounts, after.Mounts) {
		// Another deployment may have been cut off in this write.
		_ = os.Remove(j.recordFile() + durable.TempSuffix)
		return nil
	}
	if err := backup.MakeHome(filepath.Join(string(j.Files.Dest), "var")); err != nil {
		return err
	}
	return host.WriteDocument(j.recordFile(), &after)
}

func recordNeeds(before, after record) (need layers.Usage) {
	if reflect.DeepEqual(before.Mounts, after.Mounts) {
		return need
	}
	text, _ := json.MarshalIndent(after, "", "  ")
	if need = host.FileNeeds(int64(len(text)) + 1); before.Format == 0 {
		return need.Plus(host.FileNeeds(host.Block))
	}
	return need
}

// pathBytes is a path's usual share of the record.
const pathBytes = 80

// HasRecord reports whether the state directories in dest ever followed a base.
func HasRecord(dest string) bool {
	_, err := os.Lstat(filepath.Join(dest, RecordPath))
	return err == nil
}

// RecordNeeds estimates the first record of an image with that many paths, with its directory.
func RecordNeeds(paths int64) layers.Usage {
	return host.FileNeeds(paths*pathBytes + 1).Plus(host.FileNeeds(host.Block))
}
