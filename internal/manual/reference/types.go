package reference

import (
	"cmp"
	"go/ast"
	"go/types"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Link returns a link to the section that Types will give a type, such as "layers.Summary".
func (p *Page) Link(name string) string { return p.link(p.lookUp(name)) }

func (p *Page) link(d *declaration) string {
	if d.title == "" {
		title := capital(d.spec.Name.Name)
		if slices.ContainsFunc(p.linked, func(other *declaration) bool { return other.title == title }) || slices.Contains(vague, title) {
			title = capital(path.Base(d.in.dir)) + title
		}
		d.title = title
		p.linked = append(p.linked, d)
	}
	// A command may have the same name, so the heading ends in another word.
	return "[" + d.title + "](#" + strings.ToLower(d.title) + "-" + d.noun() + ")"
}

// vague names need their package's.
var vague = []string{"Result", "Outcome", "Kind", "Type", "Change", "Settings"}

func capital(name string) string { return strings.ToUpper(name[:1]) + name[1:] }

func (d *declaration) noun() string {
	if _, ok := d.spec.Type.(*ast.StructType); ok {
		return "object"
	}
	return "values"
}

// Types describes the types that were linked since the last call, and all that those hold.
func (p *Page) Types() {
	for ; p.described < len(p.linked); p.described++ {
		d := p.linked[p.described]
		p.Printf("### %s %s", d.title, d.noun())
		if d.noun() == "values" {
			p.Printf("%s", reword(d.doc, map[string]string{d.spec.Name.Name: d.title}))
			p.values(d.constants(), "Value")
			continue
		}
		fields := p.fields(d)
		names := keysOf(fields)
		names[d.spec.Name.Name] = d.title
		p.Printf("%s", reword(d.doc, names))
		rows := [][]string{{"Field", "Type", "Meaning"}}
		for _, f := range fields {
			rows = append(rows, []string{Code(f.key), f.kind, f.doc})
		}
		p.Table(rows)
	}
}

// Values adds a table of the values of a type, with a column for each string in their expressions.
func (p *Page) Values(typeName string, columns ...string) {
	p.values(p.lookUp(typeName).constants(), columns...)
}

// Constants adds a table of the constants in dir whose names start with prefix.
func (p *Page) Constants(dir, prefix, column string) {
	p.values(slices.DeleteFunc(slices.Clone(p.source(dir).values), func(v value) bool { return !strings.HasPrefix(v.name, prefix) }), column)
}

// PackageDoc adds the comment of the package in dir, but for its first paragraph.
func (p *Page) PackageDoc(dir string) {
	_, doc, _ := strings.Cut(p.source(dir).doc, "\n\n")
	p.Printf("%s", markdown(doc))
}

func (d *declaration) constants() []value {
	return slices.DeleteFunc(slices.Clone(d.in.values), func(v value) bool { return v.typeName != d.spec.Name.Name || len(v.literals) == 0 })
}

func (p *Page) values(values []value, columns ...string) {
	names := map[string]string{}
	var words []string
	for _, v := range values {
		names[v.name] = Code(v.literals[0])
		words = append(words, v.literals[0])
	}
	if len(values) > 0 && !slices.ContainsFunc(values, func(v value) bool { return v.doc != "" }) {
		p.Printf("One of %s.", Code(words...))
		return
	}
	rows := [][]string{append(slices.Clone(columns), "Meaning")}
	for _, v := range values {
		var row []string
		for _, literal := range v.literals[:len(columns)] {
			row = append(row, Code(literal))
		}
		rows = append(rows, append(row, predicate(v.literals[0], reword(v.doc, names))))
	}
	p.Table(rows)
}

// field is a key of a JSON or YAML object.
type field struct{ name, key, kind, doc string }

func keysOf(fields []field) map[string]string {
	keys := map[string]string{}
	for _, f := range fields {
		keys[f.name] = Code(f.key)
	}
	return keys
}

// fields follows encoding/json: those of an embedded struct are the outer one's.
func (p *Page) fields(d *declaration) (all []field) {
	object, ok := d.spec.Type.(*ast.StructType)
	if !ok {
		return nil
	}
	var own []int
	for _, f := range object.Fields.List {
		var tag reflect.StructTag
		if f.Tag != nil {
			tag = reflect.StructTag(strings.Trim(f.Tag.Value, "`"))
		}
		key, options, _ := strings.Cut(cmp.Or(tag.Get("json"), tag.Get("yaml")), ",")
		if embedded := p.resolve(d, f.Type); len(f.Names) == 0 && key == "" && embedded != nil {
			all = append(all, p.fields(embedded)...)
		}
		if len(f.Names) == 0 || key == "" || key == "-" {
			continue
		}
		kind := p.kind(d, f.Type)
		if _, pointer := f.Type.(*ast.StarExpr); strings.Contains(options, "omit") {
			kind += ", optional"
		} else if pointer {
			kind += " or null"
		}
		own = append(own, len(all))
		all = append(all, field{f.Names[0].Name, key, kind, f.Doc.Text()})
	}
	keys := keysOf(all)
	for _, i := range own {
		all[i].doc = predicate(all[i].key, reword(all[i].doc, keys))
	}
	return all
}

// plainKinds has the JSON types of what is not declared in this module.
var plainKinds = map[string]string{
	"string": "string", "bool": "boolean", "int": "number", "int32": "number", "int64": "number", "uint32": "number", "float64": "number",
	"time.Time": "time", "metav1.Time": "time", "digest.Digest": "string", "yaml.Node": "list of string",
	"intstr.IntOrString": "number or string", "metav1.LabelSelector": "label selector", "metav1.Condition": "condition",
}

func (p *Page) kind(in *declaration, expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return p.kind(in, expr.X)
	case *ast.ArrayType:
		return "list of " + p.kind(in, expr.Elt)
	case *ast.MapType:
		return "map of " + p.kind(in, expr.Value)
	}
	d := p.resolve(in, expr)
	switch {
	case d == nil:
		kind, known := plainKinds[types.ExprString(expr)]
		if !known {
			p.t.Errorf("%s has a field of type %s: add that to plainKinds", in.spec.Name, types.ExprString(expr))
		}
		return kind
	case d.noun() == "values" && len(d.constants()) == 0:
		return p.kind(d, d.spec.Type)
	}
	return p.link(d)
}

var (
	// A word beside a slash, a dot or a backquote is part of something else.
	goName = regexp.MustCompile("[\\w/`-]+(\\.\\w+)*=?")
	marker = regexp.MustCompile(`(?m)^\+.*\n`)
	filler = regexp.MustCompile(`^(is|are|means that) `)
)

// reword puts a doc comment in the names that users see, and drops the markers of code generators.
func reword(doc string, names map[string]string) string {
	names = maps.Clone(names)
	names["nil"] = "null"
	return markdown(goName.ReplaceAllStringFunc(marker.ReplaceAllString(doc, ""), func(word string) string { return cmp.Or(names[word], word) }))
}

// predicate drops the start of a comment that only repeats the name in its row.
func predicate(name, doc string) string {
	rest, found := strings.CutPrefix(doc, Code(name)+" ")
	if !found || strings.HasPrefix(rest, "and ") {
		return doc
	}
	return capital(filler.ReplaceAllString(rest, ""))
}
