// Package merge folds Ignition configs in linear time. Ignition's own fold is
// quadratic, so entries are kept by key, and its Merge sees only those that collide.
package merge

import (
	"iter"
	"maps"
	"slices"

	ignmerge "github.com/coreos/ignition/v2/config/merge"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/fragment"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

// Merger holds the fold of the fragments added so far. Its zero value is empty.
type Merger struct {
	// rest has the sections that are small in any input: settings and disks.
	rest    types.Config
	disksAt document.Cursor
	nodes   table[node]
	units   table[unit]
	users   table[types.PasswdUser]
	groups  table[types.PasswdGroup]
	sources fragment.Sources
	// step counts fragments, since those of one MachineConfig share a rank.
	step, rank int
}

// node is a file, a directory or a link.
type node struct {
	file      *types.File
	directory *types.Directory
	link      *types.Link
	// contentsStep is when a file's source was last set.
	contentsStep int
}

type unit struct {
	// Unit has no Dropins.
	types.Unit
	dropins        table[types.Dropin]
	contents, mask mark
}

func fold[T any](parent, child T) T {
	merged, _ := ignmerge.MergeStructTranscribe(parent, child)
	return merged.(T)
}

// Add merges a fragment of the config with that rank over the earlier ones.
func (m *Merger) Add(f *fragment.Fragment, rank int) {
	m.step, m.rank = m.step+1, rank
	if m.sources == nil {
		m.sources = fragment.Sources{}
	}
	maps.Copy(m.sources, f.Sources)
	m.addRest(f)
	m.addStorage(f.Config.Storage, f.At.At("storage"))
	for i, u := range f.Config.Systemd.Units {
		if u.Name != "" {
			m.addUnit(u, f.At.At("systemd", "units").Index(i))
		}
	}
	for i, user := range f.Config.Passwd.Users {
		if user.Name != "" {
			m.addUser(user, f.At.At("passwd", "users").Index(i))
		}
	}
	for i, group := range f.Config.Passwd.Groups {
		if group.Name != "" {
			put(m, &m.groups, group.Name, group, f.At.At("passwd", "groups").Index(i))
		}
	}
}

// put adds a value, or folds it over the one that has its key.
func put[T any](m *Merger, t *table[T], key string, value T, at document.Cursor) {
	e, found := t.entry(key)
	if found {
		value = fold(e.value, value)
	}
	e.value = value
	m.touch(&e.mark, at)
}

// touch records that the current config set something.
func (m *Merger) touch(mark *mark, at document.Cursor) {
	if mark.step > 0 && mark.Rank != m.rank {
		mark.Overrides = append(mark.Overrides, mark.Config)
	}
	mark.Origin = spec.Origin{Place: at.Place, Rank: m.rank, Overrides: mark.Overrides}
	mark.step = m.step
}

func (m *Merger) addRest(f *fragment.Fragment) {
	rest := types.Config{Ignition: f.Config.Ignition, Storage: disks(f.Config.Storage)}
	settings := rest.Ignition
	if hasDisks(rest.Storage) {
		m.disksAt = f.At
	} else if settings.Timeouts == (types.Timeouts{}) && len(settings.Security.TLS.CertificateAuthorities) == 0 &&
		settings.Proxy.HTTPProxy == nil && settings.Proxy.HTTPSProxy == nil && len(settings.Proxy.NoProxy) == 0 {
		return
	}
	m.rest = fold(m.rest, rest)
}

// disks returns the sections that only provisioning can carry out.
func disks(s types.Storage) types.Storage {
	return types.Storage{Disks: s.Disks, Filesystems: s.Filesystems, Luks: s.Luks, Raid: s.Raid}
}

func hasDisks(s types.Storage) bool {
	return len(s.Disks)+len(s.Filesystems)+len(s.Luks)+len(s.Raid) > 0
}

func (m *Merger) addStorage(storage types.Storage, at document.Cursor) {
	files, directories, links := at.At("files"), at.At("directories"), at.At("links")
	for i := range storage.Files {
		if at := files.Index(i); at.Origin != nil && at.Origin.ForInstaller {
			m.rest = fold(m.rest, types.Config{Storage: types.Storage{Files: storage.Files[i : i+1]}})
		} else {
			m.addNode(storage.Files[i].Path, node{file: &storage.Files[i]}, at)
		}
	}
	for i := range storage.Directories {
		m.addNode(storage.Directories[i].Path, node{directory: &storage.Directories[i]}, directories.Index(i))
	}
	for i := range storage.Links {
		m.addNode(storage.Links[i].Path, node{link: &storage.Links[i]}, links.Index(i))
	}
}

func (m *Merger) addNode(path string, next node, at document.Cursor) {
	if path == "" {
		return
	}
	e, found := m.nodes.entry(path)
	old := e.value
	if next.file != nil && next.file.Contents.Source != nil {
		next.contentsStep = m.step
	}
	switch {
	case old.file != nil && next.file != nil:
		next.file = foldFile(*old.file, *next.file)
		next.contentsStep = max(next.contentsStep, old.contentsStep)
	case old.directory != nil && next.directory != nil:
		next.directory = new(fold(*old.directory, *next.directory))
	case old.link != nil && next.link != nil:
		next.link = new(fold(*old.link, *next.link))
	case found:
		e = m.nodes.moveToEnd(path)
	}
	e.value = next
	m.touch(&e.mark, at)
}

// foldFile treats source, compression, hash and headers as one value, where
// Ignition would let a stale hash or compression outlive its source.
func foldFile(parent, child types.File) *types.File {
	contents, appended := parent.Contents, append(parent.Append, child.Append...) //nolint:gocritic // The parent is not used again, and a copy would be quadratic.
	if child.Contents.Source != nil {
		contents = child.Contents
	}
	parent.Append, child.Append = nil, nil
	merged := fold(parent, child)
	merged.Contents, merged.Append = contents, appended
	return &merged
}

func (m *Merger) addUnit(next types.Unit, at document.Cursor) {
	e, found := m.units.entry(next.Name)
	m.touch(&e.mark, at)
	if next.Contents != nil {
		m.touch(&e.value.contents, at)
		e.value.contents.start = at.At("contents").Start()
	}
	if next.Mask != nil {
		m.touch(&e.value.mask, at)
	}
	for i, dropin := range next.Dropins {
		// An entry with no contents sets nothing, so the earlier config keeps the path.
		if dropin.Name != "" && (dropin.Contents != nil || e.value.dropins.get(dropin.Name) == nil) {
			here := at.At("dropins").Index(i)
			put(m, &e.value.dropins, dropin.Name, dropin, here)
			e.value.dropins.get(dropin.Name).start = here.At("contents").Start()
		}
	}
	next.Dropins = nil
	if found {
		next = fold(e.value.Unit, next)
	}
	e.value.Unit = next
}

// addUser joins the keys itself: every config may add some to one user.
func (m *Merger) addUser(next types.PasswdUser, at document.Cursor) {
	var keys []types.SSHAuthorizedKey
	if e := m.users.get(next.Name); e != nil {
		keys, e.value.SSHAuthorizedKeys = e.value.SSHAuthorizedKeys, nil
	}
	keys, next.SSHAuthorizedKeys = append(keys, next.SSHAuthorizedKeys...), nil
	put(m, &m.users, next.Name, next, at)
	m.users.get(next.Name).value.SSHAuthorizedKeys = keys
}

// Config returns the merged Ignition config, without its kernel arguments.
func (m *Merger) Config() types.Config {
	config := m.Disks()
	storage := &config.Storage
	storage.Files = slices.Clone(storage.Files)
	for e := range m.nodes.all() {
		switch n := e.value; {
		case n.file != nil:
			storage.Files = append(storage.Files, *n.file)
		case n.directory != nil:
			storage.Directories = append(storage.Directories, *n.directory)
		default:
			storage.Links = append(storage.Links, *n.link)
		}
	}
	for e := range m.units.all() {
		u := e.value.Unit
		for dropin := range e.value.dropins.all() {
			u.Dropins = append(u.Dropins, dropin.value)
		}
		config.Systemd.Units = append(config.Systemd.Units, u)
	}
	for e := range m.users.all() {
		user := e.value
		user.SSHAuthorizedKeys = union(user.SSHAuthorizedKeys)
		config.Passwd.Users = append(config.Passwd.Users, user)
	}
	for e := range m.groups.all() {
		config.Passwd.Groups = append(config.Passwd.Groups, e.value)
	}
	return config
}

// Disks returns the merged settings, disks, filesystems, RAID and LUKS, and the installer's files.
func (m *Merger) Disks() types.Config {
	config := m.rest
	config.Ignition.Version = types.MaxVersion.String()
	return config
}

func union[T comparable](items []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

// mark tells who set something last, and in which step of the fold. Step 0 is never.
type mark struct {
	spec.Origin
	step int
	// start is set for the text of a unit or drop-in.
	start spec.TextStart
}

type entry[T any] struct {
	mark
	key   string
	value T
}

// table is a map that keeps the order of first insertion.
type table[T any] struct {
	byKey map[string]*entry[T]
	// order also has stale entries, which byKey no longer points to.
	order []*entry[T]
}

func (t *table[T]) get(key string) *entry[T] { return t.byKey[key] }

func (t *table[T]) remove(key string) { delete(t.byKey, key) }

// entry returns the key's entry, which is new unless found.
func (t *table[T]) entry(key string) (e *entry[T], found bool) {
	if e = t.byKey[key]; e != nil {
		return e, true
	}
	if t.byKey == nil {
		t.byKey = map[string]*entry[T]{}
	}
	e = &entry[T]{key: key}
	t.byKey[key] = e
	t.order = append(t.order, e)
	return e, false
}

func (t *table[T]) moveToEnd(key string) *entry[T] {
	moved := new(*t.byKey[key])
	t.byKey[key] = moved
	t.order = append(t.order, moved)
	return moved
}

func (t *table[T]) all() iter.Seq[*entry[T]] {
	return func(yield func(*entry[T]) bool) {
		for _, e := range t.order {
			if t.byKey[e.key] == e && !yield(e) {
				return
			}
		}
	}
}
