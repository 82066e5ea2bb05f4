package reference

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

const module = "github.com/hostlayer/hostlayer/"

// source is a package as its files have it. Reflection would see no comments.
type source struct {
	dir, doc string
	types    map[string]*declaration
	values   []value
}

// declaration is a named type.
type declaration struct {
	in   *source
	file *ast.File
	spec *ast.TypeSpec
	doc  string
	// title is its heading, once the page links to it.
	title string
}

// value is a constant or a variable.
type value struct {
	name, typeName, doc string
	// literals are the strings in its expression.
	literals []string
}

func (p *Page) source(dir string) *source {
	p.t.Helper()
	if s := p.packages[dir]; s != nil {
		return s
	}
	s := &source{dir: dir, types: map[string]*declaration{}}
	p.packages[dir] = s
	names, err := filepath.Glob(testkit.Checkout(p.t, dir+"/*.go"))
	testkit.Must(p.t, err)
	for _, name := range names {
		if !strings.HasSuffix(name, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
			testkit.Must(p.t, err)
			s.add(file)
		}
	}
	return s
}

func (s *source) add(file *ast.File) {
	s.doc += file.Doc.Text()
	for _, decl := range file.Decls {
		group, ok := decl.(*ast.GenDecl)
		if !ok {
			continue
		}
		for _, spec := range group.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				s.types[spec.Name.Name] = &declaration{in: s, file: file, spec: spec, doc: group.Doc.Text()}
			case *ast.ValueSpec:
				s.values = append(s.values, valueOf(spec))
			}
		}
	}
}

func valueOf(spec *ast.ValueSpec) value {
	v := value{name: spec.Names[0].Name, doc: spec.Doc.Text()}
	kind := spec.Type
	ast.Inspect(spec, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.CompositeLit:
			kind = node.Type
		case *ast.BasicLit:
			if text, err := strconv.Unquote(node.Value); err == nil {
				v.literals = append(v.literals, text)
			}
		}
		return true
	})
	if name, ok := kind.(*ast.Ident); ok {
		v.typeName = name.Name
	}
	return v
}

// lookUp finds a type by its folder and name, as in "layers.Summary".
func (p *Page) lookUp(name string) *declaration {
	p.t.Helper()
	dir, typeName, _ := strings.Cut(name, ".")
	d := p.source(dir).types[typeName]
	if d == nil {
		p.t.Fatalf("there is no type %s", name)
	}
	return d
}

// resolve returns the type of this module that expr names where from is declared, or nil.
func (p *Page) resolve(from *declaration, expr ast.Expr) *declaration {
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return p.resolve(from, expr.X)
	case *ast.Ident:
		return from.in.types[expr.Name]
	case *ast.SelectorExpr:
		for _, imported := range from.file.Imports {
			dir, ours := strings.CutPrefix(strings.Trim(imported.Path.Value, `"`), module)
			if qualifier, ok := expr.X.(*ast.Ident); ok && ours && path.Base(dir) == qualifier.Name {
				return p.source(dir).types[expr.Sel.Name]
			}
		}
	}
	return nil
}
