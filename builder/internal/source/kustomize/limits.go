package kustomize

import (
	"bytes"
	"cmp"
	"path/filepath"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Limits on one overlay. kustomize compares each object with every other, and
// reads a base once for each path that leads to it.
const (
	MaxObjects = 5_000
	MaxReads   = 10_000
)

// objects estimates how many a file has, without parsing it. The items of a list are indented.
func (f *file) objects() int {
	return max(1, bytes.Count(f.data, []byte("\nkind:")), bytes.Count(f.data, []byte("apiVersion"))/2)
}

type size struct{ reads, objects int }

func (b *builder) checkSize(s size, file string) {
	const fix = "build one that has only the nodes' configs"
	switch at := (problem.Place{File: file}); {
	case b.refused:
	case s.objects > MaxObjects:
		b.refuse(at, "the overlay has more objects than the limit of %d; %s", MaxObjects, fix)
	case s.reads > MaxReads:
		b.refuse(at, "the overlay reads more files than the limit of %d; %s", MaxReads, fix)
	}
}

// measure follows the local resources of a folder, each folder once. It finds an
// overlay that is too large at once, where kustomize would take minutes to reach a limit.
func (b *builder) measure(dir string, known map[string]size) (total size) {
	if s, found := known[dir]; found {
		return s
	}
	known[dir] = total // kustomize reports a cycle.
	add := func(s size) { total = size{total.reads + s.reads, total.objects + s.objects} }
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		f, err := b.open(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		f.parse()
		total.reads++
		for _, at := range f.documents[:min(len(f.documents), 1)] {
			for _, list := range []string{"resources", "bases", "components"} {
				for _, entry := range at.At(list).Items() {
					if b.refused || total.reads > MaxReads || total.objects > MaxObjects {
						break
					}
					path := filepath.Join(dir, entry.Value())
					if resource, err := b.open(path); err == nil {
						add(size{1, resource.objects()})
					} else if below, name, err := b.FileSystem.CleanedAbs(path); err == nil && name == "" {
						add(b.measure(below.String(), known))
					}
				}
			}
		}
	}
	known[dir] = total
	return total
}

// checkAliases bounds them, since kustomize does not. A place with no line gets that of the fault.
func (b *builder) checkAliases(data []byte, at problem.Place) {
	if line, err := document.CheckAliases(data); err != nil {
		at.Line = cmp.Or(at.Line, line)
		b.refuse(at, "%v", err)
	}
}

// checkInlineAliases does that for each text below at, since any may be a patch.
func (b *builder) checkInlineAliases(at document.Cursor) {
	at.Find(func(n *document.Node) bool {
		b.checkAliases([]byte(n.Text), problem.Place{File: at.Place.File, Line: n.Line})
		return b.refused
	})
}
