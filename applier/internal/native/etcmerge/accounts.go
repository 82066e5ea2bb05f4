package etcmerge

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

var accountFiles = accounts.Paths()

// mergesByLine reports whether name is left to mergeAccounts.
func mergesByLine(name string, local tree.Node) bool {
	return slices.Contains(accountFiles, name) && local.Type == layers.TypeFile
}

func (m *merge) mergeAccounts() error {
	files, err := passwd.Merge(m.prior, m.host, m.next, m.prior.summary, m.next.summary)
	if err != nil {
		return fmt.Errorf("merge the account files: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !m.next.managed[name] && !m.placed[name] {
			if err := m.writeAccounts(name, files[name]); err != nil {
				return err
			}
		}
	}
	// A local file that the merge has nothing to say about stays as it is.
	for _, name := range accountFiles {
		if _, merged := files[name]; merged || !slices.Contains(m.local.changed, name) {
			continue
		}
		local, reason, err := m.conflict(name)
		if err == nil && reason == "" && mergesByLine(name, local) {
			err = m.copy(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) writeAccounts(name string, data []byte) error {
	local, errLocal := tree.Lookup(m.host, name)
	shipped, err := m.next.ReadFile(name)
	model := m.next.Stack
	switch failure := cmp.Or(errLocal, tree.IgnoreMissing(err)); {
	case failure != nil:
		return failure
	case mergesByLine(name, local) && (err != nil || slices.Contains(m.local.changed, name)):
		model = m.host
	case err != nil:
		return m.write(name, data)
	case bytes.Equal(data, shipped) && !m.local.deleted[name]:
		return nil
	}
	from, err := model.Locate(name)
	if err = cmp.Or(err, m.write(name, data)); err != nil {
		return err
	}
	return clone.Metadata(from, m.place(name))
}
