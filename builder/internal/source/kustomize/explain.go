package kustomize

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

var (
	// recursion is how kustomize's errors lead down to the kustomization at fault.
	recursion = document.Pattern(`(?s)^.*(?:recursed (?:accumulation of|merging from) path|couldn't make target for path) '([^']*)': `)
	noise     = document.Pattern("(?s)accumulating (resources|components): |accumulation err=|: must build at directory.*| with config: `.*`")
)

// explain finds the place that an error of kustomize's is about. Those errors
// have no types and no lines, so it goes by the files and by the names in the text.
func (b *builder) explain(dir string, err error) {
	if len(b.files) == 0 || b.ctx.Err() != nil {
		b.problems.Errorf(problem.Place{File: dir}, "kustomize: %v", cmp.Or(b.ctx.Err(), err))
		return
	}
	if last := b.last; last.resource || isYAML(last.name) {
		if last.parse(); last.problems.Count(problem.Error) > 0 {
			b.problems.Add(last.problems.All()...)
			return
		}
	}
	if b.checkObjects(); b.refused {
		return
	}
	message, at := err.Error(), b.files[0]
	if found := recursion().FindStringSubmatch(message); found != nil {
		if i := slices.IndexFunc(b.files, func(f *file) bool { return f.dir == found[1] }); i >= 0 {
			message, at = message[len(found[0]):], b.files[i]
		}
	}
	for _, doc := range at.documents {
		eachPath(doc, func(entry document.Cursor, path string) {
			_, err := os.Stat(filepath.Join(at.dir, path))
			if errors.Is(err, fs.ErrNotExist) && !filepath.IsAbs(path) && !remote().MatchString(path) {
				b.refuse(entry.Place, "%s does not exist; correct the path, or remove it", filepath.Join(filepath.Dir(at.name), path))
			}
		})
	}
	if b.refused {
		return
	}
	place := b.blame(at, message)
	message = strings.Join(strings.Fields(noise().ReplaceAllString(message, "")), " ")
	if b.workDir != "" {
		message = strings.ReplaceAll(message, b.workDir+"/", "")
	}
	switch {
	case strings.Contains(message, "external plugins disabled"), strings.Contains(message, "--enable-helm"):
		b.problems.Errorf(place, "this needs a plugin, and no program is run for an overlay; %v", ErrPlugins)
	case strings.Contains(message, "is not in or below"):
		b.problems.Errorf(place, "kustomize reads only files below %s; %v", filepath.Dir(at.name), ErrOutside)
	default:
		b.problems.Errorf(place, "kustomize: %.600s", message)
	}
}

// checkObjects looks for what kustomize asks of every object, and hostlayer does not.
func (b *builder) checkObjects() {
	for _, f := range b.files {
		if f.resource {
			f.parse()
		}
		for _, at := range f.documents {
			switch kind, name := at.Get("kind").Value(), at.At("metadata", "name"); {
			case f.dir != "" && !slices.Contains([]string{"", types.KustomizationKind, types.ComponentKind}, kind):
				b.refuse(at.At("kind").Place, "%q is no kind of kustomization; write Kustomization or Component", kind)
			case !f.resource || !at.Is(document.Map) || strings.HasSuffix(kind, "List"):
			case kind == "" && at.Get("variant") != nil:
				b.refuse(at.At("variant").Place, "kustomize cannot read Butane input; list its output, or name this file beside the overlay")
			case kind == "":
				b.refuse(at.At("kind").Place, "kustomize needs the kind of each object; add it")
			case name.Value() == "" || strings.Contains(name.Value(), ","):
				b.refuse(name.Place, "kustomize needs a name for each object, with no comma in it; write one")
			}
		}
	}
}

// blame returns the place of the longest text that a message quotes from a kustomization or its patches.
func (b *builder) blame(kustomization *file, message string) problem.Place {
	place, longest := problem.Place{File: kustomization.name}, 2
	var visit func(n *document.Node)
	visit = func(n *document.Node) {
		quoted := n.Text
		if strings.Contains(message, `field "`+n.Key+`"`) || strings.Contains(message, "Kustomization."+n.Key) {
			quoted = message
		}
		if len(quoted) > longest && !slices.Contains([]string{"apiVersion", "kind", "op", "group", "version"}, n.Key) && strings.Contains(message, quoted) {
			place, longest = problem.Place{File: n.Origin.File, Line: n.Line}, len(quoted)
		}
		for _, child := range n.Children {
			visit(child)
		}
	}
	for _, f := range b.files {
		if f == kustomization || f.dir == "" && !f.resource && filepath.Dir(f.name) >= filepath.Dir(kustomization.name) {
			for _, edit := range f.edits() {
				visit(edit)
			}
		}
	}
	return place
}
