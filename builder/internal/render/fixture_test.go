package render_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	etcUnits = "/etc/systemd/system/"
	libUnits = "/usr/lib/systemd/system/"
	wants    = etcUnits + "multi-user.target.wants/"
	state    = layers.StateDir
	preset   = "/usr/lib/systemd/system-preset/00-hostlayer.preset"
	rootFile = "file 644 0:0 "
)

// reporter is what testing.T and rapid.T share.
type reporter interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

type (
	files  = []tarball.File
	config = []any
	paths  = map[string]string
)

func text(name, data string) tarball.File { return tarball.Regular(name, 0o644, []byte(data)) }

// newBase returns the small base with further layers.
func newBase(t reporter, more ...files) stack {
	base := stack{}
	for _, layer := range append([]files{smallbase.Files()}, more...) {
		if err := base.apply(tarball.WithParents(layer, base)); err != nil {
			t.Fatalf("base: %v", err)
		}
	}
	return base
}

// coreOS has the classic ostree links, whose targets are in no image.
func coreOS(more ...tarball.File) files {
	return append(files{
		tarball.Symlink("/ostree", "sysroot/ostree"),
		tarball.Symlink("/home", "var/home"),
		tarball.Symlink("/root", "var/roothome"),
		tarball.Symlink("/opt", "var/opt"),
		tarball.Symlink("/usr/local", "../var/usrlocal"),
		text("/usr/lib/os-release", "ID=fedora\nVARIANT_ID=coreos\n"),
		text("/usr/lib/passwd", "chrony:x:994:992::/var/lib/chrony:/sbin/nologin\n"),
		text("/usr/lib/group", "chrony:x:992:\ndocker:x:980:\n"),
	}, more...)
}

type option func(*spec.Node)

func mode(bits uint32) option { return func(n *spec.Node) { n.Mode = &bits } }
func overwrite(n *spec.Node)  { n.Overwrite = new(true) }
func noSource(n *spec.Node)   { n.HasContents = false }

func owner(user, group string) option {
	return func(n *spec.Node) { n.User.Name, n.Group.Name = user, group }
}

func appending(more string) option {
	return func(n *spec.Node) { n.Append = append(n.Append, []byte(more)) }
}

func with(node spec.Node, options []option) spec.Node {
	for _, set := range options {
		set(&node)
	}
	return node
}

func file(name, data string, options ...option) spec.Node {
	return with(spec.Node{Path: name, Type: layers.TypeFile, HasContents: true, Contents: []byte(data)}, options)
}

func dir(name string, options ...option) spec.Node {
	return with(spec.Node{Path: name, Type: layers.TypeDir}, options)
}

func symlink(name, target string, options ...option) spec.Node {
	return with(spec.Node{Path: name, Type: layers.TypeSymlink, Target: target}, options)
}

func hardlink(name, target string) spec.Node {
	return spec.Node{Path: name, Type: layers.TypeHardlink, Target: target}
}

func enable(name string) spec.Unit  { return spec.Unit{Name: name, Enabled: new(true)} }
func disable(name string) spec.Unit { return spec.Unit{Name: name, Enabled: new(false)} }
func unmask(name string) spec.Unit  { return spec.Unit{Name: name, Mask: new(false)} }

// merge names the configs c0, c1 and so on. An item's line is its position, from 1.
func merge(configs ...config) *spec.Spec {
	s := &spec.Spec{}
	for rank, items := range configs {
		name := fmt.Sprint("c", rank)
		s.Configs = append(s.Configs, name)
		for i, item := range items {
			origin := spec.Origin{Place: problem.Place{File: name + ".yaml", Line: i + 1, Config: name}, Rank: rank}
			switch item := item.(type) {
			case spec.Node:
				item.Origin = origin
				s.Nodes = append(s.Nodes, item)
			case spec.Unit:
				item.Origin = origin
				s.Units = append(s.Units, item)
			case spec.User:
				item.Origin = origin
				s.Users = append(s.Users, item)
			case spec.Group:
				item.Origin = origin
				s.Groups = append(s.Groups, item)
			case string:
				s.KernelArguments = append(s.KernelArguments, spec.Value{Text: item, Place: origin.Place})
			}
		}
	}
	return s
}

type result struct {
	*render.Image
	// Contents is read back from the layers.
	Contents *layers.Contents
	root     stack
	problems *problem.List
}

// run renders and stacks the layers, and checks what must hold for every image.
func run(t reporter, base stack, s *spec.Spec, opts render.Options) result {
	t.Helper()
	got := result{root: maps.Clone(base), problems: &problem.List{}}
	var err error
	if got.Image, err = render.Render(s, base, opts, got.problems); err != nil {
		t.Fatalf("render: %v", err)
	}
	if opts.Applier {
		applier, err := hostfiles.Programs{}.Files(base)
		if err != nil || got.root.apply(applier) != nil {
			t.Fatalf("the applier's layer does not fit: %v", err)
		}
		delete(got.root, layers.ApplierPath)
		delete(got.root, layers.InitPath)
	}
	for i, layer := range got.layers() {
		if err := got.root.apply(layer); err != nil {
			t.Fatalf("layer %d: %v", i, err)
		}
	}
	stacked, rendered := listing(got.root), listing(got.Tree)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(stacked)), slices.Collect(maps.Keys(rendered))) {
		if stacked[name] != rendered[name] {
			t.Fatalf("%s: the layers give %q, and the tree %q", name, stacked[name], rendered[name])
		}
	}
	got.checkLayers(t)
	if got.Contents, err = layers.ReadContents(got.root.ReadFile); err != nil {
		t.Fatalf("records: %v", err)
	}
	got.checkRecords(t)
	return got
}

func (r result) layers() []files {
	var all []files
	for _, layer := range r.Configs {
		all = append(all, layer.Files)
	}
	return append(all, r.Summary)
}

// checkLayers wants nothing in a layer that a higher one changes, directories included.
func (r result) checkLayers(t reporter) {
	for i, layer := range r.layers() {
		for _, f := range layer {
			alone := stack{f.Path: {tree.Node{Type: f.Type, Mode: f.Mode, UID: f.UID, GID: f.GID, Target: f.Target}, f.Data}}
			if f.Type != layers.TypeAbsent && f.Type != layers.TypeHardlink && show(alone, f.Path) != show(r.root, f.Path) {
				t.Errorf("%s: layer %d has %q, and the image %q", f.Path, i, show(alone, f.Path), show(r.root, f.Path))
			}
			if layers.IsState(f.Path) {
				t.Errorf("layer %d has %s, which no update would deliver", i, f.Path)
			}
		}
	}
}

func (r result) checkRecords(t reporter) {
	for _, m := range r.Contents.Managed() {
		node := r.root[m.ShipPath()]
		switch {
		case (node == nil) != (m.Type == layers.TypeAbsent):
			t.Errorf("%s is recorded as %s, and is %s", m.Path, m.Type, show(r.root, m.ShipPath()))
		case node == nil:
		case node.Mode != m.Mode || node.UID != m.UID || node.GID != m.GID,
			node.Type == layers.TypeFile && fmt.Sprintf("%x", sha256.Sum256(node.data)) != m.SHA256,
			m.Type == layers.TypeHardlink && node != r.root[layers.Entry{Path: m.Target}.ShipPath()],
			m.Type != layers.TypeHardlink && (m.Type != node.Type || m.Target != node.Target):
			t.Errorf("%s is recorded as %+v, and is %s", m.Path, m, show(r.root, m.ShipPath()))
		}
	}
}

// scene is one case: what the base has besides the small one, the input, and the result.
type scene struct {
	base      files
	configs   []config
	noApplier bool
	want      paths
	// problems has, for each one expected, its start and a part of its message, around a "*".
	problems []string
}

func play(t *testing.T, scenes map[string]scene) {
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			got := run(t, newBase(t, s.base), merge(s.configs...), render.Options{Applier: !s.noApplier})
			for name, want := range s.want {
				if have := show(got.root, name); have != want {
					t.Errorf("%s is %q, want %q", name, have, want)
				}
			}
			left := got.problems.All()
			for _, want := range s.problems {
				start, part, _ := strings.Cut(want, "*")
				i := slices.IndexFunc(left, func(p problem.Problem) bool {
					return strings.HasPrefix(p.String(), start) && strings.Contains(p.Message, part)
				})
				if i < 0 {
					t.Errorf("no problem is like %q", want)
					continue
				}
				left = slices.Delete(left, i, i+1)
			}
			for _, p := range left {
				t.Errorf("unexpected: %s", p)
			}
		})
	}
}
