package etcmerge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

var accountFiles = passwd.Paths()

// mergesByLine reports whether name is left to mergeAccounts.
func mergesByLine(name string, local tree.Node) bool {
	return slices.Contains(accountFiles, name) && local.Type == layers.TypeFile
}

func (m *merge) planAccounts() (err error) {
	m.accounts = &passwd.Merged{}
	// A new host has the image's accounts, unless it was seeded from another image.
	if m.priorUpper == "" && len(m.ledger.Given) == 0 {
		return nil
	}
	m.accounts, err = passwd.Merge(passwd.Update{
		Old: m.prior.Stack, Host: m.host.Stack, New: m.next.Stack, OldSummary: m.prior.summary, NewSummary: m.next.summary,
		OldManaged: m.prior.managed, NewManaged: m.next.managed,
	}, m.ledger)
	return err
}

func (m *merge) mergeAccounts() error {
	// Staging has refused these, unless an account was added since, or release 0.1 has staged.
	for _, clash := range m.accounts.Clashes {
		if !clash.Known {
			m.log.Warnf("%s, so %q has the ID %d here", clash, clash.Name, clash.Gets)
		}
	}
	for _, warning := range m.accounts.Warnings {
		m.log.Warnf("%s", warning)
	}
	files := m.accounts.Files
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
	model := m.next.view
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
	from, errFrom := model.Locate(name)
	node, err := model.Lstat(name)
	if err = cmp.Or(errFrom, err, m.write(name, data)); err != nil {
		return err
	}
	return clone.MetadataAs(from, m.place(name), node)
}
