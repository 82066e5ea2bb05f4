package fragment

import (
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

// firstLines has the line on which each path or name of a config came first.
type firstLines map[string]int

// repeated reports whether the key came before. Unless that is allowed, it is an error.
func (seen firstLines) repeated(key string, at document.Cursor, allowed bool) bool {
	line, found := seen[key]
	switch {
	case key == "":
		return false
	case !found:
		seen[key] = at.Place.Line
	case !allowed:
		at.Errorf("%q is also declared on line %d; join the two entries", key, line)
	}
	return found
}

// checkStorage lets 2.x repeat a file: the later entry replaces the earlier
// ones, unless it appends.
func (c *checker) checkStorage(storage *types.Storage, at document.Cursor) {
	seen := firstLines{}
	earlier := map[string][]*types.File{}
	for i, entry := range at.At("files").Items() {
		file := &storage.Files[i]
		if seen.repeated(file.Path, entry, c.legacy()) && c.legacy() && file.Contents.Source != nil {
			entry.Warnf("%q is also declared on line %d, and this entry replaces that one; remove one of the two", file.Path, seen[file.Path])
			for _, replaced := range earlier[file.Path] {
				replaced.Path = ""
			}
			delete(earlier, file.Path)
		}
		if c.legacy() {
			earlier[file.Path] = append(earlier[file.Path], file)
		}
	}
	for i, entry := range at.At("directories").Items() {
		seen.repeated(storage.Directories[i].Path, entry, false)
	}
	for i, entry := range at.At("links").Items() {
		seen.repeated(storage.Links[i].Path, entry, false)
	}
}

// checkUnits lets 2.x repeat a unit: the entries then merge like those of two configs.
func (c *checker) checkUnits(units []types.Unit, at document.Cursor) {
	seen := firstLines{}
	for i, entry := range at.Items() {
		if name := units[i].Name; seen.repeated(name, entry, c.legacy()) && c.legacy() {
			entry.Warnf("%q is also declared on line %d, and the two are merged; join the entries", name, seen[name])
		}
	}
}

func (c *checker) checkDropins(dropins []types.Dropin, at document.Cursor) {
	seen := firstLines{}
	for i, entry := range at.Items() {
		if seen.repeated(dropins[i].Name, entry, false) {
			dropins[i].Name = ""
		}
	}
}

func (c *checker) checkAccounts(passwd *types.Passwd, at document.Cursor) {
	users, groups := firstLines{}, firstLines{}
	for i, entry := range at.At("users").Items() {
		users.repeated(passwd.Users[i].Name, entry, c.legacy())
	}
	for i, entry := range at.At("groups").Items() {
		groups.repeated(passwd.Groups[i].Name, entry, false)
	}
}
