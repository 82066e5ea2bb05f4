package native

import (
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// foundFile holds the first paths that the last deep check has found, for `status`.
const (
	foundFile = "damage.json"
	maxFound  = 100
)

type foundDocument struct {
	Format int         `json:"format"`
	Paths  []foundPath `json:"paths"`
}

// foundPath counts until its stamp changes, as by a repair, an update or a collection.
type foundPath struct {
	backend.Damage
	Stamp string `json:"stamp"`
}

// stampOf goes by the nearest directory for a path that is missing.
func stampOf(name string) string {
	var stat unix.Stat_t
	depth := 0
	for ; unix.Lstat(name, &stat) != nil && name != "/"; name = filepath.Dir(name) {
		depth++
	}
	if depth > 0 {
		return fmt.Sprint("missing ", depth)
	}
	return fmt.Sprint(stat.Size, stat.Ctim.Sec, stat.Ctim.Nsec)
}

func (h *Host) noteFound(damage []backend.Damage) error {
	if len(damage) == 0 {
		return durable.Remove(h.Root.Path(foundFile))
	}
	document := foundDocument{Format: host.FormatVersion}
	for _, d := range damage[:min(len(damage), maxFound)] {
		stamp := stampOf(d.Path)
		// The host may be mounted elsewhere the next time.
		if rest, found := strings.CutPrefix(d.Path, h.Root.Boot); found {
			d.Path = "/boot" + rest
		} else {
			d.Path = strings.TrimPrefix(d.Path, h.Root.Dir)
		}
		document.Paths = append(document.Paths, foundPath{d, stamp})
	}
	return host.WriteDocument(h.Root.Path(foundFile), &document)
}

func (s *state) lastFound() (found []finding) {
	var document foundDocument
	_ = host.ReadDocument(s.root.Path(foundFile), &document)
	for _, d := range document.Paths {
		name := s.root.Dir + d.Path
		if rest, onBoot := strings.CutPrefix(d.Path, "/boot"); onBoot {
			name = s.root.Boot + rest
		}
		if stampOf(name) == d.Stamp {
			found = append(found, finding{DamageError: &host.DamageError{Path: name, Problem: d.Problem}})
		}
	}
	return found
}
