package drift

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

type checker struct {
	image, host tree.FS
	found       map[string]*Finding
	// closed holds the state directories that the image closes to other users.
	closed map[string]bool
	err    error
}

// Check returns the host's drift, sorted by path. It reads the managed paths
// and the links that enable units, and changes nothing.
func (h *Host) Check() ([]Finding, error) {
	c := &checker{image: h.State.Image, host: h.View(), found: map[string]*Finding{}, closed: map[string]bool{}}
	managed := h.State.Contents.Managed()
	renumbered, err := passwd.Renumber(managed, c.host)
	if err != nil {
		return nil, err
	}
	each := make([]checker, len(managed))
	parallel.Each(managed, func(i int, m layers.Managed) {
		if layers.IsState(m.Path) {
			return
		}
		one := &each[i]
		*one = checker{image: c.image, host: c.host, found: map[string]*Finding{}}
		// The layer has the last word on metadata, since that is what the host was given.
		want := one.lookup(c.image, m.Path)
		if want.Type == "" && m.Type != layers.TypeAbsent {
			want = statefiles.Node(m.Entry)
		}
		one.compare(m, renumbered.Apply(m.Path, want), c.host)
	})
	for _, one := range each {
		maps.Copy(c.found, one.found)
		c.err = cmp.Or(c.err, one.err)
	}
	state, err := statefiles.Wanted(c.image, h.State.Contents, c.host)
	if err != nil {
		return nil, err
	}
	for _, m := range state {
		c.closed[m.Path] = m.Mode&0o001 == 0
		if !m.Implied {
			c.compare(m, statefiles.Node(m.Entry), h.State.Dest)
		}
	}
	c.checkUnits(h.State.Contents.Summary.Units)
	if c.err != nil {
		return nil, fmt.Errorf("check for drift: %w", c.err)
	}
	findings := make([]Finding, 0, len(c.found))
	for _, name := range slices.Sorted(maps.Keys(c.found)) {
		findings = append(findings, *c.found[name])
	}
	return findings, nil
}

// lookup leaves a read error for Check to return, in place of all findings.
func (c *checker) lookup(fsys tree.FS, name string) tree.Node {
	node, err := tree.Lookup(fsys, name)
	c.err = cmp.Or(c.err, err)
	return node
}

// compare records how host differs from want at one path. An empty want is an absent path.
func (c *checker) compare(m layers.Managed, want tree.Node, host tree.FS) {
	have := c.lookup(host, m.Path)
	f := Finding{Path: m.Path, Config: m.Config, local: fmt.Sprint(have.Size)}
	differ := func(kind Kind, image, local string) {
		if image != local {
			f.Changes = append(f.Changes, Change{kind, image, local})
		}
	}
	switch {
	case have.Type == "":
		differ(Missing, string(want.Type), "")
	case want.Type == "":
		differ(Present, "", string(have.Type))
	case want.Type != have.Type:
		differ(Type, string(want.Type), string(have.Type))
	default:
		if want.Type == layers.TypeFile {
			c.err = errors.Join(c.err, c.compareContents(&f, m.Entry, want, have, host), c.compareGrants(&f, want, have, host))
		}
		differ(Target, want.Target, have.Target)
		if want.Type != layers.TypeSymlink {
			differ(Mode, fmt.Sprintf("%04o", want.Mode), fmt.Sprintf("%04o", have.Mode))
		}
		differ(Owner, fmt.Sprintf("%d:%d", want.UID, want.GID), fmt.Sprintf("%d:%d", have.UID, have.GID))
	}
	if len(f.Changes) > 0 {
		c.found[m.Path] = &f
	}
}

// compareGrants shows no value, since those are binary.
func (c *checker) compareGrants(f *Finding, want, have tree.Node, host tree.FS) error {
	err := readGrants(host, f.Path, &have)
	// A state file is given none.
	if err == nil && !layers.IsState(f.Path) {
		err = readGrants(c.image, f.Path, &want)
	}
	for _, grant := range []struct {
		kind  Kind
		xattr string
	}{{ACL, "system.posix_acl_access"}, {Capabilities, "security.capability"}} {
		if have.Xattrs[grant.xattr] != want.Xattrs[grant.xattr] {
			f.Changes = append(f.Changes, Change{Kind: grant.kind})
		}
	}
	return tree.IgnoreMissing(err)
}

// readGrants completes a node of a tree that, like a safefs.Dir, reads no xattrs unless asked.
func readGrants(fsys tree.FS, name string, node *tree.Node) (err error) {
	if fsys, ok := fsys.(interface {
		Grants(string) (map[string]string, error)
	}); ok {
		node.Xattrs, err = fsys.Grants(name)
	}
	return err
}

func (c *checker) compareContents(f *Finding, e layers.Entry, want, have tree.Node, host tree.FS) (err error) {
	// Compare sizes first, so that a huge file is never read.
	if have.Size == want.Size || have.Size <= textdiff.MaxSize {
		if f.local, err = safefs.Sum(host, e.Path); err == nil && e.SHA256 == "" {
			e.SHA256, err = safefs.Sum(c.image, e.ShipPath())
		}
		if err != nil || f.local == e.SHA256 {
			return err
		}
	}
	f.Changes = append(f.Changes, Change{Kind: Contents})
	diff, err := textdiff.Files(
		textdiff.File{
			Label: "image" + e.Path, Size: want.Size, Public: c.isPublic(c.image, e.Path, want),
			Read: func() ([]byte, error) { return c.image.ReadFile(e.ShipPath()) },
		},
		textdiff.File{
			Label: "host" + e.Path, Size: have.Size, Public: c.isPublic(host, e.Path, have),
			Read: func() ([]byte, error) { return host.ReadFile(e.Path) },
		})
	f.Diff, f.Withheld = diff.Unified, diff.Withheld
	return err
}

// isPublic reports whether everyone may read a file, which a closed directory above it prevents.
func (c *checker) isPublic(fsys tree.FS, name string, file tree.Node) bool {
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if node := c.lookup(fsys, dir); node.Exists() && node.Mode&0o001 == 0 || c.closed[dir] {
			return false
		}
	}
	return file.Mode&0o004 != 0
}

// checkUnits finds the paths that give a unit another state than its config decided.
func (c *checker) checkUnits(list []layers.Unit) {
	image, host := units.New(c.image), units.New(c.host)
	for _, unit := range list {
		// Masking contradicts a config that enables the unit, but none that disables it.
		decided := unit.Masked != nil || unit.Enabled != nil && *unit.Enabled
		if decided {
			want, errImage := image.Masked(unit.Name)
			have, errHost := host.Masked(unit.Name)
			switch c.err = cmp.Or(c.err, errImage, errHost); {
			case have && !want:
				c.blame(unit, Masked, units.Dir+"/"+unit.Name)
			case want && !have:
				c.blame(unit, Unmasked, units.Dir+"/"+unit.Name)
			}
		}
		switch {
		case unit.Enabled == nil:
		case *unit.Enabled:
			for _, link := range unit.Links {
				c.blame(unit, Disabled, link)
			}
		default:
			local, err := host.Disable(unit.Name)
			c.err = cmp.Or(c.err, err)
			for _, link := range slices.Concat(unit.Links, local) {
				c.blame(unit, Enabled, link)
			}
		}
	}
}

// blame names the unit in the finding for a path, if that differs from the image.
func (c *checker) blame(unit layers.Unit, kind Kind, name string) {
	name, err := tree.ResolveParent(c.image, name)
	if c.err = cmp.Or(c.err, tree.IgnoreMissing(err)); !strings.HasPrefix(name, "/etc/") {
		return
	}
	if c.found[name] == nil {
		c.compare(layers.Managed{Entry: layers.Entry{Path: name}}, c.lookup(c.image, name), c.host)
	}
	f := c.found[name]
	if f == nil || f.Unit != "" {
		return
	}
	if f.Config == "" {
		f.Config = unit.Config
	}
	// A link that is there enables the unit, whatever else is wrong with it.
	if kind != Disabled || f.Changes[0].Kind == Missing {
		f.Unit, f.Changes = unit.Name, append(f.Changes, Change{Kind: kind})
	}
}
