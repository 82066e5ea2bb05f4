package check_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/check"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	etc = "/etc/systemd/system/"
	lib = "/usr/lib/systemd/system/"
)

// files maps a path to its text. "PATH 0755" gives a mode, and "-> TARGET" is a symlink.
type files map[string]string

func (f files) entries() (all []tarball.File) {
	for _, key := range slices.Sorted(maps.Keys(f)) {
		entry := tarball.Regular(key, 0o644, []byte(f[key]))
		_, _ = fmt.Sscanf(key, "%s %o %d", &entry.Path, &entry.Mode, &entry.UID)
		if target, ok := strings.CutPrefix(f[key], "-> "); ok {
			entry = tarball.Symlink(key, target)
		}
		all = append(all, entry)
	}
	return all
}

// memory is a base. It notes the files that are read.
type memory struct {
	files map[string]tarball.File
	read  map[string]bool
	err   error
}

func newBase(more files) *memory {
	m := &memory{files: map[string]tarball.File{"/": tarball.Dir("/", 0o755)}, read: map[string]bool{}}
	usual := files{"/usr/bin/sh 0755": "x", "/usr/bin/true 0755": "x", "/usr/bin/env 0755": "x", "/usr/bin/sudo 0755": "x", "/usr/sbin/cron 0755": "x", "/usr/lib/systemd/systemd-networkd 0755": "x"}
	for _, file := range tarball.WithParents(slices.Concat(smallbase.Files(), usual.entries(), more.entries()), nil) {
		m.files[file.Path] = file
	}
	// No notice of the initramfs comes with each file in modprobe.d.
	delete(m.files, "/usr/lib/modules/6.1.0/initramfs.img")
	return m
}

func (m *memory) Node(name string) (tree.Node, bool) {
	f, ok := m.files[name]
	return tree.Node{Type: f.Type, Mode: f.Mode, Size: int64(len(f.Data)), Target: f.Target}, ok
}

func (m *memory) Names(dir string) (names []string) {
	for name := range m.files {
		if path.Dir(name) == dir && name != "/" {
			names = append(names, path.Base(name))
		}
	}
	slices.Sort(names)
	return names
}

func (m *memory) Lstat(name string) (tree.Node, error) { return tree.Found(m.Node(name)) }
func (m *memory) List(dir string) ([]string, error)    { return m.Names(dir), nil }

func (m *memory) ReadFile(name string) ([]byte, error) {
	if m.files[name].Type != layers.TypeFile {
		return nil, fs.ErrNotExist
	}
	m.read[name] = true
	return m.files[name].Data, m.err
}

// scene is one case.
type scene struct {
	name     string
	declared files
	// want has "CHECK:LINE words of the message" for each problem, with " | " between them.
	want string

	base        files
	noBase      bool
	mco         bool
	faults      base.Faults
	units       []spec.Unit
	users       []spec.User
	appends     bool
	regenerates bool
}

// spec puts each file's text at line 1 of a file of its own.
func (s scene) spec() *spec.Spec {
	all := &spec.Spec{Configs: []string{"c"}, Units: s.units, Users: s.users}
	for _, f := range s.declared.entries() {
		node := spec.Node{Origin: spec.Origin{Place: problem.Place{Config: "c"}}, Path: f.Path, Type: f.Type, Target: f.Target}
		start := spec.TextStart{File: "text", Line: 1}
		if s.appends {
			node.Append, node.AppendStarts = [][]byte{f.Data}, []spec.TextStart{start}
		} else {
			if node.Mode = &f.Mode; f.UID != 0 {
				node.User.ID = &f.UID
			}
			node.HasContents, node.Contents, node.ContentsStart = true, f.Data, start
		}
		all.Nodes = append(all.Nodes, node)
	}
	return all
}

func (s scene) run(t testing.TB, m *memory) ([]problem.Problem, error) {
	image := check.Image{Spec: s.spec(), Faults: s.faults, Architecture: "amd64", UnderMCO: s.mco, NewModulesDep: s.regenerates, NewInitramfs: s.regenerates}
	if !s.noBase {
		image.Base = m
	}
	failure := m.err
	m.err = nil
	var err error
	image.Rendered, err = render.Render(image.Spec, image.Base, render.Options{Applier: true}, new(problem.List))
	testkit.Must(t, err)
	m.err = failure
	var problems problem.List
	err = check.Run(image, &problems)
	return problems.All(), err
}

func play(t *testing.T, scenes []scene) {
	for _, s := range scenes {
		t.Run(cmp.Or(s.name, s.want), func(t *testing.T) {
			left, err := s.run(t, newBase(s.base))
			testkit.Must(t, err)
			for _, p := range left {
				if strings.Contains(p.Message, "hunter2") {
					t.Errorf("a secret is printed: %s", p)
				}
			}
			for want := range strings.SplitSeq(s.want, " | ") {
				start, words, _ := strings.Cut(want, " ")
				i := slices.IndexFunc(left, func(p problem.Problem) bool {
					return fmt.Sprint(p.Check, ":", p.Line) == start && strings.Contains(p.Message, words)
				})
				if i >= 0 {
					left = slices.Delete(left, i, i+1)
				} else if want != "" {
					t.Errorf("no problem is like %q in %q", want, s.declared)
				}
			}
			for _, p := range left {
				t.Errorf("unexpected: %s:%d %s", p.Check, p.Line, p.Message)
			}
		})
	}
}

// service declares a.service, whose lines start at the second.
func service(lines string, more ...files) files {
	all := files{etc + "a.service": "[Service]\n" + lines + "\n"}
	for _, other := range more {
		maps.Copy(all, other)
	}
	return all
}
