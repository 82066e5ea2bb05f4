package etcmerge

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

var accountFiles = accounts.Paths()

// mergesByLine reports whether name is left to mergeAccounts.
func (m *merge) mergesByLine(name string) bool {
	node, _ := m.host.Lstat(name)
	return slices.Contains(accountFiles, name) && node.Type == layers.TypeFile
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
		if _, merged := files[name]; !merged && m.mergesByLine(name) && m.conflict(name) == "" && slices.Contains(m.local.changed, name) {
			if err := m.copy(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *merge) writeAccounts(name string, data []byte) error {
	shipped, err := m.next.ReadFile(name)
	model := m.next.Stack
	switch {
	case m.mergesByLine(name) && (err != nil || slices.Contains(m.local.changed, name)):
		model = m.host
	case err != nil:
		return m.write(name, data)
	case bytes.Equal(data, shipped) && !m.local.deleted[name]:
		return nil
	}
	if err := m.write(name, data); err != nil {
		return err
	}
	from, _ := model.Locate(name)
	return clone.Metadata(from, m.place(name))
}
