package kustomize

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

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

// CleanedAbs notes the name of a link, since a kustomization is known by its name.
func (b *builder) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	dir, name, err := b.FileSystem.CleanedAbs(path)
	if err == nil && name != "" {
		b.asked[dir.Join(name)] = path
	}
	return dir, name, err
}

var errRefused = errors.New("refused")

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
	// A folder that is listed as a plugin has the configs as its resources.
	if (b.plugins[asked] || b.resources[asked]) && isPluginConfig(f.data) {
		b.refuseUnread(f)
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
	b.checkAliases(f.data, problem.Place{File: f.name})
	// A transformer's config may name a URL.
	if !b.refused && isPluginConfig(f.data) {
		f.parse()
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
