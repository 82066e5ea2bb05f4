package kustomize

import (
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/parallel"
)

// tracer finds where the values of kustomize's output were written. kustomize
// keeps no record of that, so each object is laid over the one that it started
// as, and what differs is looked up among the patches.
type tracer struct {
	// written has the resources by kind.
	written map[string][]*document.Node
	named   map[[2]string][]*document.Node
	// edits has every value of the kustomizations and patches, by fingerprint.
	edits map[string][]edit
}

type edit struct {
	*document.Node
	// target is the name of the object that its patch is for, if that says so.
	target string
}

func nameOf(n *document.Node) string { return n.Get("metadata", "name").Value() }

func (b *builder) trace(built resmap.ResMap) []document.Cursor {
	parallel.Each(b.files, func(_ int, f *file) {
		if f.resource || isYAML(f.name) {
			f.parse()
		}
	})
	t := tracer{written: map[string][]*document.Node{}, named: map[[2]string][]*document.Node{}, edits: map[string][]edit{}}
	// Replacements and variables take their values from other objects.
	copies := slices.ContainsFunc(b.files, func(f *file) bool {
		return f.dir != "" && len(f.documents) > 0 && (f.documents[0].Get("replacements") != nil || f.documents[0].Get("vars") != nil)
	})
	for _, f := range b.files {
		if !f.resource {
			for _, n := range f.edits() {
				t.index(n, nameOf(n))
			}
			continue
		}
		for _, at := range f.documents {
			kind := at.Get("kind").Value()
			id := [2]string{kind, nameOf(at.Node)}
			t.written[kind], t.named[id] = append(t.written[kind], at.Node), append(t.named[id], at.Node)
			if kind == "MachineConfig" {
				// Such as a repeated key, of which kustomize keeps one value.
				b.problems.Add(f.problems.All()...)
			} else if copies && at.Get("data") != nil {
				t.index(at.Get("data"), "")
			}
		}
	}

	resources, top := built.Resources(), b.files[0].name
	documents := make([]document.Cursor, len(resources))
	parallel.Each(resources, func(i int, r *resource.Resource) {
		node, err := document.FromYAML(r.YNode())
		if err != nil {
			b.problems.Errorf(problem.Place{File: top}, "in %s: %v", r.CurId(), err)
			return
		}
		written := t.original(node)
		t.trace(node, written, nameOf(written), false)
		documents[i] = document.Root(top, node, b.problems)
	})
	return documents
}

// edits returns the documents of a file, and those that it has as text.
func (f *file) edits() (all []*document.Node) {
	if isYAML(f.name) {
		f.parse()
	}
	for _, at := range f.documents {
		all = append(all, at.Node)
		at.Find(func(n *document.Node) bool {
			if (n.Key == "" || n.Key == "patch") && strings.Contains(n.Text, ":") {
				for _, inner := range parseInline(document.Root(f.name, n, nil)) {
					all = append(all, inner.Node)
				}
			}
			return false
		})
	}
	return all
}

func (t *tracer) index(n *document.Node, target string) {
	id := fingerprint(n)
	t.edits[id] = append(t.edits[id], edit{n, target})
	for _, child := range n.Children {
		t.index(child, target)
	}
}

// fingerprint is equal for nodes that are the same.
func fingerprint(n *document.Node) string {
	if n.Kind == document.List || n.Kind == document.Map {
		return strconv.Itoa(len(n.Children)) + " of " + identity(n)
	}
	if n.Kind == document.Plain {
		if number, ok := n.Int(); ok {
			return strconv.Itoa(number)
		}
	}
	return strings.TrimRight(n.Text, "\n") // kustomize trims a patch that is given as text.
}

// identity tells the entries of Ignition's lists apart.
func identity(n *document.Node) string {
	return n.Get("path").Value() + n.Get("name").Value()
}

// same disregards what a trip through JSON changes: the order of keys, and how a number is written.
func same(a, b *document.Node) bool {
	if b == nil || len(a.Children) != len(b.Children) || (a.Kind == document.Map) != (b.Kind == document.Map) {
		return false
	}
	for i, child := range a.Children {
		other := b.Children[i]
		if other.Key != child.Key {
			other = b.Get(child.Key)
		}
		if !same(child, other) {
			return false
		}
	}
	return a.Text == b.Text || a.Kind == b.Kind && fingerprint(a) == fingerprint(b)
}

// original returns the resource that an object started as, or nil for a generated one.
func (t *tracer) original(n *document.Node) (best *document.Node) {
	kind, name := n.Get("kind").Value(), nameOf(n)
	candidates := t.named[[2]string{kind, name}]
	if len(candidates) == 0 { // It has got a prefix or a suffix.
		for _, written := range t.written[kind] {
			if strings.Contains(name, nameOf(written)) {
				candidates = append(candidates, written)
			}
		}
	}
	if len(candidates) == 0 && kind != "ConfigMap" && kind != "Secret" { // A patch has renamed it.
		candidates = t.written[kind]
	}
	if len(candidates) == 1 {
		return candidates[0]
	}
	most := -1
	for _, candidate := range candidates {
		if score := overlap(n, candidate)<<8 + min(len(nameOf(candidate)), 255); score > most {
			best, most = candidate, score
		}
	}
	return best
}

// overlap counts the scalars that two trees have in the same place.
func overlap(a, b *document.Node) (count int) {
	if b == nil {
		return 0
	}
	if len(a.Children) == 0 && same(a, b) {
		return 1
	}
	for i := range a.Children {
		count += overlap(a.Children[i], counterpart(a, b, i))
	}
	return count
}

// counterpart returns the child of written that stands for n's child i, or nil.
func counterpart(n, written *document.Node, i int) *document.Node {
	child := n.Children[i]
	var level *document.Node
	if written != nil && i < len(written.Children) {
		level = written.Children[i]
	}
	switch {
	case n.Kind == document.Map && level != nil && level.Key == child.Key:
		return level
	case n.Kind == document.Map:
		return written.Get(child.Key)
	case !written.Is(document.List):
		return nil
	}
	id := identity(child)
	matches := func(other *document.Node) bool {
		return id != "" && identity(other) == id || id == "" && same(child, other)
	}
	if level != nil && matches(level) {
		return level
	}
	if found := slices.IndexFunc(written.Children, matches); found >= 0 {
		return written.Children[found]
	}
	if len(written.Children) == len(n.Children) {
		return level
	}
	return nil
}

// trace gives n and its children their places. written is what the resource named
// target has at n's place, or nil; unchanged says that the two are known to be the same.
func (t *tracer) trace(n, written *document.Node, target string, unchanged bool) {
	if unchanged = unchanged || same(n, written); !unchanged {
		if found := t.findEdit(n, target); found != nil {
			written, unchanged = found, true
		}
	}
	n.Line, n.TextLine = 0, 0
	for i, child := range n.Children {
		if unchanged && written != nil && n.Kind == document.List {
			t.trace(child, written.Children[i], target, true)
		} else {
			t.trace(child, counterpart(n, written, i), target, unchanged)
		}
	}
	switch {
	case unchanged && written != nil:
		n.Line, n.Origin, n.TextLine = written.Line, written.Origin, written.TextLine
		if n.Kind == document.Plain && n.Text != written.Text && fingerprint(n) == fingerprint(written) {
			n.Text = written.Text // Messages about a mode go by how it is written.
		}
	case written != nil:
		n.Line, n.Origin = written.Line, written.Origin
	case len(n.Children) > 0 && n.Children[0].Origin != nil:
		n.Line, n.Origin = n.Children[0].Line, &document.Origin{File: n.Children[0].Origin.File}
	}
}

// findEdit returns the likeliest place at which a patch or kustomization has this value, or nil.
func (t *tracer) findEdit(n *document.Node, target string) (best *document.Node) {
	most := -1
	for _, e := range t.edits[fingerprint(n)] {
		score := 0
		if e.Key == n.Key || e.Key == "value" {
			score += 2
		} else if len(n.Children) > 0 || len(n.Text) < 8 {
			continue // A short text under another key is a coincidence.
		}
		switch e.target {
		case target:
			score += 4
		case "":
			score++
		}
		// Of equals the last read is applied last.
		if score >= most && same(n, e.Node) {
			best, most = e.Node, score
		}
	}
	return best
}
