package check

import (
	"cmp"
	"io/fs"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checkSettings parses what the applier will read, with the applier's own code.
func (c *checker) checkSettings() {
	if f := c.declaredAt(registry.PolicyFile); f != nil && registry.RejectsAll(f.Data) {
		c.report(problem.PolicyRejectsAll, f, 0, "it rejects every image, so an update that brings it falls back: add a rule for the hosts' repository")
	}
	problems, err := settings.Check(declaredFiles{c.host, c.files}, "")
	c.err = cmp.Or(c.err, err)
	for _, p := range problems {
		if f := c.declaredAt(p.Path); f != nil {
			cause := quotedValue().ReplaceAllString(strings.Join(strings.Fields(p.Err.Error()), " "), "${1}...")
			c.report(problem.ApplierSettings, f, syntaxLine(f), "a host with this file could never update again: %s", cause)
			f.failed = true
		}
	}
}

// quotedValue is how the parsers of TOML and YAML repeat the text.
var quotedValue = lazily("(found )\"[^\"]*\"|`[^`]*`")

func syntaxLine(f *file) (n int) {
	switch path.Ext(f.Path) {
	case ".json":
		n, _ = jsonFault(f.text)
	case ".yaml":
		n, _ = yamlFault(f.text)
	default:
		n, _ = tomlFault(f.text)
	}
	return n
}

// declaredFiles leaves out the base's own files, each of which could cost a pass over a layer. The applier checks those before it stages.
type declaredFiles struct {
	tree.FS
	files map[string]*file
}

func (d declaredFiles) ReadFile(name string) ([]byte, error) {
	if f := d.files[name]; f != nil {
		return f.Data, nil
	}
	return nil, fs.ErrNotExist
}
