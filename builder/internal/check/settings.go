package check

import (
	"cmp"
	"io/fs"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checkSettings parses what the applier will read, with the applier's own code.
func (c *checker) checkSettings() {
	problems, err := settings.Check(declaredFiles{c.host, c.files}, "")
	c.err = cmp.Or(c.err, err)
	for _, p := range problems {
		if f := c.declaredAt(p.Path); f != nil {
			c.report(problem.ApplierSettings, f, 0, "a host with this file could never update again: %v", p.Err)
		}
	}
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
