// Package kustomize builds an overlay through kustomize's library, and gives
// each value of the result the file and line at which the user wrote it.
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
	// Replace, if set, may give a document that kustomize gets in place of a resource file.
	Replace func(name string, data []byte) (document.Cursor, bool)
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
	asked          map[string]string
	resources      map[string]bool
	reads, objects int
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
	parsed   bool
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
	f := b.byPath[path]
	if f == nil {
		var err error
		if f, err = b.open(path); err != nil {
			return nil, err
		}
		b.byPath[path], b.files = f, append(b.files, f)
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
	if b.reads++; b.reads > MaxReads {
		b.refuse(problem.Place{File: f.name}, "the overlay reads more files than the limit of %d; build one that has only the nodes' configs", MaxReads)
	}
	if b.last = f; b.refused {
		return nil, errRefused
	}
	return f.data, nil
}

func (b *builder) open(path string) (*file, error) {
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
	if text, _, err := document.UTF8(f.data); err == nil && isYAML(f.name) {
		f.data = text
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
	if b.Replace != nil && !f.resource {
		if at, ok := b.Replace(f.name, f.data); ok {
			data, err := json.Marshal(at.Node)
			if err != nil {
				b.refuse(at.Place, "%v", err)
			}
			f.data, f.parsed, f.documents = data, true, nil
			f.add(at)
		}
	}
	f.resource = true
	if b.objects += max(1, bytes.Count(f.data, []byte("\nkind:")), bytes.Count(f.data, []byte("apiVersion"))/2); b.objects > MaxObjects {
		b.refuse(problem.Place{File: f.name}, "the overlay has more objects than the limit of %d; build one that has only the nodes' configs", MaxObjects)
	}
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

var (
	// recursion is how kustomize's errors lead down to the kustomization at fault.
	recursion = document.Pattern(`(?s)^.*(?:recursed (?:accumulation of|merging from) path|couldn't make target for path) '([^']*)': `)
	noise     = document.Pattern("(?s)accumulating (resources|components): |accumulation err=|: must build at directory.*| with config: `.*`")
)

// explain finds the place that an error of kustomize's is about. Those errors
// have no types and no lines, so it goes by the files and by the names in the text.
func (b *builder) explain(dir string, err error) {
	if len(b.files) == 0 || b.ctx.Err() != nil {
		b.problems.Errorf(problem.Place{File: dir}, "kustomize: %v", err)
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
