package kustomize

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// refuseUnread stops at a file that cannot be parsed, since its paths cannot be checked.
func (b *builder) refuseUnread(f *file) {
	if f.parse(); !b.refused && f.problems.Count(problem.Error) > 0 {
		b.refused = true
		b.problems.Add(f.problems.All()...)
	}
}

func (b *builder) checkKustomization(f *file) {
	b.refuseUnread(f)
	for _, at := range f.documents {
		b.checkPaths(at)
		b.checkPlugins(at, f.dir)
		for _, list := range []string{"resources", "bases"} {
			for _, entry := range at.At(list).Items() {
				b.resources[filepath.Join(f.dir, entry.Value())] = true
			}
		}
		for _, key := range []string{"helmCharts", "helmChartInflationGenerator"} {
			if !b.Allow.Plugins && !at.Get(key).Empty() {
				b.refuse(at.At(key).Place, "a chart needs helm, and no program is run for an overlay; %v", ErrPlugins)
			}
		}
	}
}

// pathKeys are the keys below which a kustomization, or the config of a built-in
// transformer or generator, names files. The value tells if one may be given inline.
var pathKeys = map[string]bool{
	"resources": false, "bases": false, "components": false, "crds": false, "configurations": false,
	"path": false, "files": false, "env": false, "envs": false, "targetfilepath": false,
	"paths": true, "patchesstrategicmerge": true, "generators": true, "transformers": true, "validators": true,
}

// eachPath calls do for each file or folder that a kustomization names.
func eachPath(at document.Cursor, do func(at document.Cursor, path string)) {
	for _, item := range at.Items() {
		eachPath(item, do)
	}
	if !at.Is(document.Map) {
		return
	}
	for _, child := range at.Children {
		key := strings.ToLower(child.Key)
		inline, isPath := pathKeys[key]
		if slices.Contains([]string{"commonannotations", "commonlabels", "pairs", "options", "generatoroptions", "fields", "fieldspecs", "valuesinline"}, key) {
			continue // These have keys of the user's choice, or paths within objects.
		}
		values := []document.Cursor{at.Field(child)}
		for _, item := range values[0].Items() {
			values = append(values, item)
		}
		for _, value := range values {
			switch {
			case value.Is(document.Map):
				eachPath(value, do)
			case !isPath || value.Text == "":
			case inline && strings.Contains(value.Text, ": "):
				for _, inner := range parseInline(value) {
					if inner.Get("apiVersion").Value() == konfig.BuiltinPluginApiVersion {
						eachPath(inner, do)
					}
				}
			case key == "files" && strings.Contains(value.Text, "="):
				_, path, _ := strings.Cut(value.Text, "=")
				do(value, path)
			default:
				do(value, value.Text)
			}
		}
	}
}

// parseInline reads YAML that is given as text, with the lines of the file around it.
func parseInline(at document.Cursor) []document.Cursor {
	documents := document.Parse(at.Place.File, []byte(at.Text), &problem.List{})
	for i, inner := range documents {
		if at.TextLine > 0 {
			inner.Shift(int(at.TextLine) - 1)
		} else {
			inner.MoveTo(at.Place.Line)
		}
		stamp(inner.Node, &document.Origin{File: at.Place.File})
		documents[i] = document.Root(at.Place.File, inner.Node, at.Problems)
	}
	return documents
}

// remote matches what kustomize downloads or clones.
var remote = document.Pattern(`(?i)^(git::|[a-z]+://|[a-z][a-z0-9-]*@.*[:/]|github\.com[:/])`)

// checkPaths refuses remote paths, and inline YAML that is past a limit.
func (b *builder) checkPaths(at document.Cursor) {
	eachPath(at, func(at document.Cursor, path string) {
		if !b.Allow.Remote && remote().MatchString(path) {
			b.refuse(at.Place, "this is remote, and nothing is fetched for an overlay; %v", ErrRemote)
		}
	})
	b.checkInlineAliases(at)
}

// checkPlugins notes the files that a kustomization lists as configs of plugins, and
// checks those that it gives inline, which may hold a patch in turn.
func (b *builder) checkPlugins(kustomization document.Cursor, dir string) {
	if !kustomization.Is(document.Map) {
		return
	}
	for _, list := range kustomization.Children {
		if !slices.Contains([]string{"generators", "transformers", "validators"}, strings.ToLower(list.Key)) {
			continue
		}
		for _, entry := range kustomization.Field(list).Items() {
			b.plugins[filepath.Join(dir, entry.Value())] = true
			if b.refused || !strings.Contains(entry.Text, ": ") || !isPluginConfig([]byte(entry.Text)) {
				continue
			}
			// Blank lines give the text the line numbers of its file.
			line := cmp.Or(int(entry.TextLine), entry.Place.Line)
			inline := &file{name: entry.Place.File, data: []byte(strings.Repeat("\n", line-1) + entry.Text)}
			b.refuseUnread(inline)
			for _, at := range inline.documents {
				b.checkInlineAliases(at)
			}
		}
	}
}
