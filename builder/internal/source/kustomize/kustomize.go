// Package kustomize builds an overlay through kustomize's library, and gives
// each value of the result the file and line at which the user wrote it.
//
// kustomize keeps no such record, so each built object is laid over its resource, and what
// differs is looked up among the patches. Of two patches with the same value, the one for
// that object counts, and else the one read last. A value that no file has, such as a
// prefixed name, keeps the resource's line. An object from a download or a plugin gets the
// overlay's kustomization, or the resource that is most like it.
package kustomize

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Limits on one overlay. kustomize compares each object with every other, and
// reads a base once for each path that leads to it.
const (
	MaxObjects = 5_000
	MaxReads   = 10_000
)

// Allow lifts what is refused by default.
type Allow struct {
	// Remote lets kustomize download files and clone repositories.
	Remote bool
	// Plugins lets it run programs: its plugins and functions, and helm.
	Plugins bool
	// Outside lets a kustomization read files that are not below its folder.
	Outside bool
}

// These end the messages about what a field of Allow would permit.
var (
	ErrRemote  = errors.New("copy it into the repository")
	ErrPlugins = errors.New("commit what it generates")
	ErrOutside = errors.New("move the file there")
)

// Options steer Build.
type Options struct {
	Allow  Allow
	Budget *document.Budget
	// Replace may give the documents that kustomize gets in place of a resource file.
	Replace func(name string, data []byte) ([]document.Cursor, bool)
}

// builder is the file system through which kustomize reads one overlay.
type builder struct {
	filesys.FileSystem
	Options
	ctx      context.Context
	problems *problem.List
	// workDir is what names in messages are relative to, or empty.
	workDir string
	// files is in the order of first reading, and last was read last.
	files  []*file
	byPath map[string]*file
	last   *file
	// asked has the path by which kustomize asked for a file, and resources the paths that are listed as such.
	asked     map[string]string
	resources map[string]bool
	// size is what kustomize has read so far.
	size size
	// refused is set once a reason to stop has been reported.
	refused bool
}

type file struct {
	name string
	// data is what kustomize gets.
	data []byte
	// dir is set for a kustomization.
	dir      string
	resource bool
	// used is true once kustomize has read the file.
	parsed, used bool
	// documents has a document for each object, and problems what parsing found.
	documents []document.Cursor
	problems  problem.List
}

// Build returns the objects of the overlay in dir, or none after an error.
func Build(ctx context.Context, dir string, opts Options, problems *problem.List) []document.Cursor {
	b, err := newBuilder(ctx, dir, opts, problems)
	if err != nil {
		problems.Errorf(problem.Place{File: dir}, "%v", err)
		return nil
	}
	if top, _, err := b.FileSystem.CleanedAbs(dir); err == nil {
		b.checkSize(b.measure(top.String(), map[string]size{}), dir)
	}
	built, err := b.run(dir)
	if b.refused {
		return nil
	} else if err != nil {
		b.explain(dir, err)
		return nil
	}
	return b.trace(built)
}

func newBuilder(ctx context.Context, dir string, opts Options, problems *problem.List) (*builder, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, errors.New("this is not a folder; name the one that holds the kustomization.yaml")
	}
	b := &builder{
		FileSystem: filesys.MakeFsOnDisk(), Options: opts, ctx: ctx, problems: problems,
		byPath: map[string]*file{}, asked: map[string]string{}, resources: map[string]bool{},
	}
	if !filepath.IsAbs(dir) {
		workDir, _, err := b.FileSystem.CleanedAbs(".")
		if err != nil {
			return nil, err
		}
		b.workDir = workDir.String()
	}
	return b, nil
}

// running is held while kustomize runs, which keeps its schema in a global.
var running sync.Mutex

var discard = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

func (b *builder) run(dir string) (built resmap.ResMap, err error) {
	// kustomize would take some relative paths for repositories.
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	opts := krusty.MakeDefaultOptions()
	if b.Allow.Plugins {
		opts.PluginConfig = types.MakePluginConfig(types.PluginRestrictionsNone, types.BploUseStaticallyLinked)
		opts.PluginConfig.FnpLoadingOptions.EnableExec = true
		opts.PluginConfig.HelmConfig = types.HelmConfig{Enabled: true, Command: "helm"}
	}
	if b.Allow.Outside {
		opts.LoadRestrictions = types.LoadRestrictionsNone
	}
	running.Lock()
	defer running.Unlock()
	defer openapi.ResetOpenAPI()
	// It prints a line for each deprecated field straight to os.Stderr. A plugin's errors go there too.
	if null, err := discard(); err == nil && !b.Allow.Plugins {
		defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
		os.Stderr = null
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot handle this input: %v", cause)
		}
	}()
	return krusty.MakeKustomizer(opts).Run(b, dir)
}

// CleanedAbs notes the name of a link, since a kustomization is known by its name.
func (b *builder) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	dir, name, err := b.FileSystem.CleanedAbs(path)
	if err == nil && name != "" {
		b.asked[dir.Join(name)] = path
	}
	return dir, name, err
}

var errRefused = errors.New("refused")

func (b *builder) refuse(at problem.Place, format string, args ...any) {
	b.refused = true
	b.problems.Errorf(at, format, args...)
}

// ReadFile checks each file before kustomize acts on it.
func (b *builder) ReadFile(path string) ([]byte, error) {
	if b.refused || b.ctx.Err() != nil {
		return nil, errors.Join(errRefused, b.ctx.Err())
	}
	f, err := b.open(path)
	if err != nil {
		return nil, err
	}
	if !f.used {
		f.used, b.files = true, append(b.files, f)
	}
	asked := path
	if link, found := b.asked[path]; found {
		asked = link
	}
	if slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(asked)) {
		f.dir = filepath.Dir(asked)
		b.checkKustomization(f)
	} else if b.resources[asked] {
		b.addResource(f)
	}
	b.size.reads++
	b.checkSize(b.size, f.name)
	if b.last = f; b.refused {
		return nil, errRefused
	}
	return f.data, nil
}

// open reads a file on its first use.
func (b *builder) open(path string) (*file, error) {
	if f := b.byPath[path]; f != nil {
		return f, nil
	}
	f := &file{name: path, problems: problem.List{Advise: b.problems.Advise}}
	if relative, err := filepath.Rel(b.workDir, path); err == nil {
		f.name = relative
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: f.name, Err: errors.New("not a regular file")}
	}
	opened, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer opened.Close() //nolint:errcheck // only read
	if f.data, err = b.Budget.ReadDocuments(opened, info.Size()); err != nil {
		b.refuse(problem.Place{File: f.name}, "%v", err)
		return nil, err
	}
	// Only a byte order mark can make the text differ.
	if isYAML(f.name) && len(f.data) > 0 && f.data[0] >= utf8.RuneSelf {
		if text, _, err := document.UTF8(f.data); err == nil {
			f.data = text
		}
	}
	// kustomize expands aliases without a limit, and a transformer's config may name a URL.
	if mayHaveAliases(f.data) || isPluginConfig(f.data) {
		f.parse()
		b.refuseLimits(&f.problems, problem.Place{File: f.name})
		for _, at := range f.documents {
			if at.Get("apiVersion").Value() == konfig.BuiltinPluginApiVersion {
				b.checkPaths(at)
			}
		}
	}
	b.byPath[path] = f
	return f, nil
}

func isYAML(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

var (
	alias = document.Pattern(`[\s\[{,:]\*[\w-]`)
	// remote matches what kustomize downloads or clones.
	remote = document.Pattern(`(?i)^(git::|[a-z]+://|[a-z][a-z0-9-]*@.*[:/]|github\.com[:/])`)
)

func mayHaveAliases(data []byte) bool {
	return bytes.IndexByte(data, '&') >= 0 && bytes.IndexByte(data, '*') >= 0 && alias().Match(data)
}

func isPluginConfig(data []byte) bool {
	return bytes.Contains(data, []byte(konfig.BuiltinPluginApiVersion))
}

// parse reads the file as the user wrote it.
func (f *file) parse() {
	if f.parsed {
		return
	}
	f.parsed = true
	for _, at := range document.Parse(f.name, f.data, &f.problems) {
		f.add(at)
	}
}

func (f *file) add(at document.Cursor) {
	if items := at.At("items"); items.Is(document.List) && strings.HasSuffix(at.Get("kind").Value(), "List") {
		for _, item := range items.Items() {
			f.add(item)
		}
		return
	}
	stamp(at.Node, &document.Origin{File: at.Place.File})
	f.documents = append(f.documents, at)
}

// stamp gives each node its file, so that it can stand in another's tree.
func stamp(n *document.Node, file *document.Origin) {
	switch {
	case n.Origin == nil:
		n.Origin = file
	case n.Origin.File == "":
		n.Origin.File = file.File
	}
	for _, child := range n.Children {
		stamp(child, file)
	}
}

func (b *builder) addResource(f *file) {
	if !f.resource {
		if all, ok := b.Replace(f.name, f.data); ok {
			var texts [][]byte
			f.parsed, f.documents = true, nil
			for _, at := range all {
				text, err := json.Marshal(at.Node)
				if err != nil {
					b.refuse(at.Place, "%v", err)
				}
				texts = append(texts, text)
				f.add(at)
			}
			f.data = bytes.Join(texts, []byte("\n---\n"))
		}
	}
	f.resource = true
	b.size.objects += f.objects()
}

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

func (b *builder) checkKustomization(f *file) {
	f.parse()
	if f.problems.Count(problem.Error) > 0 {
		b.refused = true
		b.problems.Add(f.problems.All()...)
	}
	for _, at := range f.documents {
		b.checkPaths(at)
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

// checkPaths refuses remote paths, and inline YAML that is past a limit.
func (b *builder) checkPaths(at document.Cursor) {
	eachPath(at, func(at document.Cursor, path string) {
		if !b.Allow.Remote && remote().MatchString(path) {
			b.refuse(at.Place, "this is remote, and nothing is fetched for an overlay; %v", ErrRemote)
		}
	})
	at.Find(func(n *document.Node) bool {
		if mayHaveAliases([]byte(n.Text)) {
			var found problem.List
			document.Parse("", []byte(n.Text), &found)
			b.refuseLimits(&found, problem.Place{File: at.Place.File, Line: n.Line})
		}
		return false
	})
}

// refuseLimits stops the build if parsing has met a limit.
func (b *builder) refuseLimits(found *problem.List, at problem.Place) {
	for _, p := range found.All() {
		if strings.Contains(p.Message, "the limit of") {
			at.Line = cmp.Or(at.Line, p.Line)
			b.refuse(at, "%s", p.Message)
		}
	}
}
