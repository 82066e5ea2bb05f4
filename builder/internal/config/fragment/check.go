package fragment

import (
	"path"
	"strings"

	ignerrors "github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	vpath "github.com/coreos/vcontext/path"
	"github.com/coreos/vcontext/report"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
)

const maxPathBytes = 4095

// checker validates each struct as it is filled. It calls Ignition's
// validators itself, as Ignition's walk over them is slow and knows no lines.
type checker struct {
	version string
	fetcher *fetch.Fetcher
	sources Sources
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

// cures completes the messages of Ignition's validators.
var cures = map[string]string{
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
		cure := cures[entry.Message]
		if cure == "" {
			cure = "correct it by the Ignition specification"
		}
		if entry.Kind.IsFatal() {
			here.Errorf("%s; %s", entry.Message, cure)
		} else {
			here.Warnf("%s; %s", entry.Message, cure)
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
		here.Errorf("%s is an unexpanded placeholder; %s", found, document.ExpandFirst)
	case strings.ContainsAny(*name, "/\x00\r\n"):
		here.Errorf("the name %q has a slash, a line break or a NUL in it; give the bare name", *name)
	case v == nil || c.validate(v, at):
		return
	}
	*name = ""
}
