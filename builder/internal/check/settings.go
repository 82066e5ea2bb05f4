package check

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checkSettings parses what the applier will read, with the applier's own code.
func (c *checker) checkSettings() {
	if f := c.declaredAt(registry.PolicyFile); f != nil && registry.RejectsAll(f.Data) {
		c.report(problem.PolicyRejectsAll, f, 0, "it rejects every image, so an update that brings it falls back: add a rule for the hosts' repository")
	}
	c.checkAttachments()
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

// checkAttachments finds a policy that skopeo cannot satisfy. A cluster may write a registries.d of its own.
func (c *checker) checkAttachments() {
	f := c.declaredAt(registry.PolicyFile)
	if f == nil || !c.Rendered.Ostree || c.UnderMCO {
		return
	}
	scopes, found := registry.SigstoreScopes(f.Data), registry.Attachments{}
	// The base's files come second, since each may cost a pass over a layer.
	for _, declared := range []bool{true, false} {
		if len(scopes) > 0 {
			c.err = cmp.Or(c.err, found.Read(c.host, func(name string) bool { return (c.declaredAt(name) != nil) == declared }))
			scopes = slices.DeleteFunc(scopes, func(scope string) bool { return !found.Miss(scope) })
		}
	}
	for _, scope := range scopes {
		c.report(problem.PolicyAttachments, f, 0, "it asks for sigstore signatures, which bootc and rpm-ostree look for only where they are told to, so they would refuse every later image that the rule covers: %s", registry.AttachmentsFix(scope))
	}
}

// quotedValue is how the parsers of TOML and YAML repeat the text.
var quotedValue = document.Pattern("(found )\"[^\"]*\"|`[^`]*`")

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
