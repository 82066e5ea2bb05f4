package fragment

import (
	"path"
	"strings"

	ignerrors "github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	vpath "github.com/coreos/vcontext/path"
	"github.com/coreos/vcontext/report"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

const maxPathBytes = 4095

// checker validates each struct as it is filled. It calls Ignition's
// validators itself, as Ignition's walk over them is slow and knows no lines.
type checker struct {
	version string
	// versionKey is the key by which the user chose it.
	versionKey string
	fetcher    *fetch.Fetcher
	sources    Sources
}

type validator interface {
	Validate(vpath.ContextPath) report.Report
}

func (c *checker) legacy() bool { return c.version < "3" }

func (c *checker) check(value any, at document.Cursor) {
	switch v := value.(type) {
	case *types.Config:
		// Its validator only refuses a file at a unit's path, which is allowed here.
		c.needs("3.3.0", at, "kernelArguments")
	case *types.Ignition:
		c.needs("3.1.0", at, "proxy")
		v.Version = types.MaxVersion.String()
	case *types.Storage:
		// Its validator is quadratic, so links are checked here and after merging.
		c.needs("3.2.0", at, "luks")
		c.checkStorage(v, at)
	case *types.Resource:
		c.needs("3.1.0", at, "httpHeaders")
		c.checkResource(v, at)
	case *types.File:
		c.checkNode(&v.Node, at)
		c.suspectGzip(v, at)
		c.checkMode(&v.Mode, at)
	case *types.Directory:
		c.checkNode(&v.Node, at)
		c.checkMode(&v.Mode, at)
		checkDirectoryMode(v.Mode, at)
	case *types.Link:
		c.checkLink(v, at)
	case *types.Systemd:
		c.checkUnits(v.Units, at.At("units"))
	case *types.Unit:
		// The text stays out: Ignition's parser refuses some that systemd takes.
		c.checkName(&v.Name, types.Unit{Name: v.Name}, at)
		c.checkDropins(v.Dropins, at.At("dropins"))
		checkUnitText(at.At("contents"))
	case *types.Dropin:
		c.checkName(&v.Name, types.Dropin{Name: v.Name}, at)
		checkUnitText(at.At("contents"))
	case *types.Passwd:
		c.checkAccounts(v, at)
	case *types.PasswdUser:
		c.checkUser(v, at)
	case *types.PasswdGroup:
		c.needs("3.2.0", at, "shouldExist")
		c.checkName(&v.Name, nil, at)
		checkHash(v.PasswordHash, at)
	case validator:
		c.validate(v, at)
	}
}

// needs warns of a key that is newer than the declared 3.x spec.
func (c *checker) needs(version string, at document.Cursor, key string) {
	if !c.legacy() && c.version < version && !at.Get(key).Empty() {
		at.At(key).Warnf("this is carried out, but Ignition ignores it before spec %s; raise ignition.version", version)
	}
}

// fixes completes the messages of Ignition's validators.
var fixes = map[string]string{
	ignerrors.ErrBothIDAndNameSet.Error():                "remove one of the two",
	ignerrors.ErrCompressionInvalid.Error():              "write gzip, or remove it",
	ignerrors.ErrHashMalformed.Error():                   "write sha512-HEX or sha256-HEX",
	ignerrors.ErrHashUnrecognized.Error():                "write sha512-HEX or sha256-HEX",
	ignerrors.ErrHashWrongSize.Error():                   "copy the whole output of sha512sum or sha256sum",
	ignerrors.ErrVerificationAndNilSource.Error():        "add the source, or remove the hash",
	ignerrors.ErrUnsupportedSchemeForHTTPHeaders.Error(): "remove the headers",
	ignerrors.ErrInvalidSystemdExt.Error():               "end the name in .service, .timer or another unit type",
	ignerrors.ErrInvalidSystemdDropinExt.Error():         "end the name in .conf, or systemd will not read it",
	ignerrors.ErrPathRelative.Error():                    "start it with /",
}

// validate reports what Ignition finds, and returns whether that holds no error.
func (c *checker) validate(v validator, at document.Cursor) bool {
	found := v.Validate(vpath.ContextPath{})
	relay(found, at)
	return !found.IsFatal()
}

// relay adds the findings of Ignition's validators about the value at the cursor.
func relay(found report.Report, at document.Cursor) {
	for _, entry := range found.Entries {
		here := at
		for _, step := range entry.Context.Path {
			switch step := step.(type) {
			case string:
				here = here.At(step)
			case int:
				here = here.Index(step)
			}
		}
		fix := fixes[entry.Message]
		if fix == "" {
			fix = "correct it by the Ignition specification"
		}
		if entry.Kind.IsFatal() {
			here.Errorf("%s; %s", entry.Message, fix)
		} else {
			here.Warnf("%s; %s", entry.Message, fix)
		}
	}
}

func (c *checker) checkNode(node *types.Node, at document.Cursor) {
	here := at.At("path")
	switch name := node.Path; {
	case name == "":
		here.Errorf("the path is missing; add it, level with the entry's other keys")
	case len(name) > maxPathBytes:
		here.Errorf("the path is longer than the kernel's limit of %d bytes; shorten it", maxPathBytes)
	case !path.IsAbs(name):
		if !refusePlaceholder(here) {
			here.Errorf("the path %q is not absolute; start it with /", name)
		}
	case strings.ContainsAny(name, "\x00\r\n"):
		here.Errorf("the path %q has a line break or a NUL in it; write it on one line", name)
	case path.Clean(name) != name:
		here.Errorf("the path %q is not in its simplest form; write %q", name, path.Clean(name))
	default:
		if strings.TrimSpace(name) != name {
			here.Warnf("the path %q ends in a space, which is kept; remove it", name)
		}
		suspectPlaceholder(here)
		return
	}
	node.Path = ""
}

func (c *checker) checkLink(link *types.Link, at document.Cursor) {
	c.checkNode(&link.Node, at)
	if link.Target == nil || *link.Target == "" {
		at.At("target").Errorf("the link has no target; add one")
		link.Path = ""
	}
	suspectPlaceholder(at.At("target"))
	if link.Hard != nil && *link.Hard && (link.User != types.NodeUser{} || link.Group != types.NodeGroup{}) {
		at.Warnf("a hard link has its target's owner, so user and group are ignored; remove them")
	}
}

// checkName empties a name that cannot be used. v may be nil.
func (c *checker) checkName(name *string, v validator, at document.Cursor) {
	here := at.At("name")
	switch found := document.Variable(*name); {
	case *name == "":
		here.Errorf("the name is missing; add it, level with the entry's other keys")
	case found != "":
		here.RefusePlaceholder(found)
	case strings.ContainsAny(*name, "/\x00\r\n"):
		here.Errorf("the name %q has a slash, a line break or a NUL in it; give the bare name", *name)
	case v == nil || c.validate(v, at):
		return
	}
	*name = ""
}

// refusePlaceholder reports whether a value that cannot hold a placeholder has one.
func refusePlaceholder(at document.Cursor) bool {
	found := document.Placeholder(at.Value())
	// Only the query of a URL may have %%.
	if start, _, _ := strings.Cut(at.Value(), "?"); strings.HasPrefix(start, "$") || strings.Contains(start, "%%") {
		found = document.Variable(at.Value())
	}
	if found != "" {
		at.RefusePlaceholder(found)
	}
	return found != ""
}

// suspectPlaceholder is for values that are valid with a placeholder in them.
func suspectPlaceholder(at document.Cursor) {
	if found := document.Variable(at.Value()); document.IsTag(found) {
		refusePlaceholder(at)
	} else if found != "" {
		at.WarnOfPlaceholder(found)
	}
}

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
