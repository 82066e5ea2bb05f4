package render_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// changedLayers returns the positions of b's layers that a does not have.
func changedLayers(t reporter, a, b result) []int {
	stream := func(layer files) string {
		var out bytes.Buffer
		if _, err := tarball.Write(&out, layer); err != nil {
			t.Fatalf("%v", err)
		}
		return out.String()
	}
	old := map[string]bool{}
	for _, layer := range a.layers() {
		old[stream(layer)] = true
	}
	var changed []int
	for i, layer := range b.layers() {
		if !old[stream(layer)] {
			changed = append(changed, i)
		}
	}
	return changed
}

func TestAnEditChangesOneLayer(t *testing.T) {
	build := func(edited int) result {
		bodies := []string{"a", "a", "a", "a"}
		if edited >= 0 {
			bodies[edited] = "longer"
		}
		return run(t, newBase(t), merge(
			config{file("/etc/target", bodies[0])},
			config{file(etcUnits+"a.service", "#"+bodies[1]+"\n"+service), enable("a.service")},
			config{file("/var/lib/x", bodies[2]), hardlink("/etc/link", "/etc/target"), hardlink("/var/copy", "/etc/target")},
			config{spec.User{Name: "ann", SSHAuthorizedKeys: []string{key + bodies[3]}}},
		), render.Options{Applier: true})
	}
	before := build(-1)
	for edited := range 4 {
		if changed := changedLayers(t, before, build(edited)); !slices.Equal(changed, []int{edited}) {
			t.Errorf("an edit in config %d changes layers %v", edited, changed)
		}
	}
}

func TestNeighboursShareLayers(t *testing.T) {
	const limit = 8
	build := func(without int) result {
		s := &spec.Spec{}
		for i := range 30 {
			if name := fmt.Sprintf("%02d", i); i != without {
				node := file("/etc/"+name, name)
				node.Rank = len(s.Configs)
				s.Configs, s.Nodes = append(s.Configs, name), append(s.Nodes, node)
			}
		}
		got := run(t, newBase(t), s, render.Options{MaxLayers: limit})
		var order []string
		for _, layer := range got.Configs {
			order = append(order, layer.Configs...)
		}
		if len(got.Configs) != limit || !slices.Equal(order, s.Configs) {
			t.Fatalf("%d layers hold %v", len(got.Configs), order)
		}
		return got
	}
	all := build(-1)
	for without := range 30 {
		// At worst two layers join, one splits in two, and the last one changes.
		if changed := changedLayers(t, all, build(without)); len(changed) > 4 {
			t.Errorf("removing config %d changes layers %v", without, changed)
		}
	}
}

func TestStateFilesAreRecordedWithTheirParents(t *testing.T) {
	got := run(t, newBase(t, coreOS()), merge(config{file("/opt/a/b", "1", owner("chrony", ""))}), render.Options{Applier: true})
	implied := func(name string) layers.Entry {
		return layers.Entry{Path: name, Type: layers.TypeDir, Mode: 0o755, Implied: true}
	}
	want := []layers.Entry{implied("/var"), implied("/var/opt"), implied("/var/opt/a"), {
		Path: "/var/opt/a/b", Type: layers.TypeFile, Mode: 0o644, UID: 994, User: "chrony", Declared: "/opt/a/b",
		Size: 1, SHA256: "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b",
	}}
	if have := got.Contents.Records[0].Paths; !reflect.DeepEqual(have, want) {
		t.Errorf("the record has %+v, want %+v", have, want)
	}
	if want := (layers.Usage{Bytes: 3 * 4096, Inodes: 3}); got.StateFiles != want {
		t.Errorf("state files take %+v, want %+v", got.StateFiles, want)
	}
	if have := show(got.root, layers.RecordPath("c0")); !strings.HasPrefix(have, "file 600 0:0") {
		t.Errorf("the record is %s", have)
	}
}

// watched notes how a base is read.
type watched struct {
	stack
	fetches [][]string
	failure error
	lookups int
}

func (w *watched) Prefetch(names []string) error {
	w.fetches = append(w.fetches, names)
	return w.failure
}

func (w *watched) Node(name string) (tree.Node, bool) {
	w.lookups++
	return w.stack.Node(name)
}

func TestBaseFilesAreFetchedAtOnce(t *testing.T) {
	base := &watched{stack: newBase(t), failure: errors.New("cut off")}
	if _, err := render.Render(merge(config{file("/etc/motd", "new")}), base, render.Options{}, &problem.List{}); err != nil {
		t.Errorf("a plain file reads the base: %v", err)
	}
	s := merge(config{file("/etc/motd", "", noSource), hardlink("/usr/init", "/lib/systemd/systemd"), file("/etc/free", "", noSource)})
	_, err := render.Render(s, base, render.Options{}, &problem.List{})
	if want := [][]string{{"/etc/motd", "/usr/lib/systemd/systemd"}}; !errors.Is(err, base.failure) || !reflect.DeepEqual(base.fetches, want) {
		t.Errorf("fetched %v with the error %v, want %v", base.fetches, err, want)
	}
}

func TestWithNoBaseOnlyTheInputIsJudged(t *testing.T) {
	var problems problem.List
	_, err := render.Render(merge(config{
		enable("chronyd.service"), file("/etc/a", "", owner("chrony", "chrony")), hardlink("/etc/b", "/etc/motd"),
		spec.User{Name: "ann", Groups: []string{"wheel"}, PrimaryGroup: new("users")}, file("/run/x", ""),
	}), nil, render.Options{Applier: true}, &problems)
	if all := problems.All(); err != nil || len(all) != 1 || all[0].Line != 5 {
		t.Errorf("got %v and %v, want the fault of line 5 alone", err, all)
	}
}

func fleet(configs int) *spec.Spec {
	all := make([]config, configs)
	for i := range all {
		unit := fmt.Sprint("u", i, ".service")
		all[i] = config{file(etcUnits+unit, service), spec.Unit{Name: unit, Enabled: new(i%2 == 0)}}
		for j := range 10 {
			all[i] = append(all[i], file(fmt.Sprintf("/etc/many/%d-%d", i, j), unit))
		}
	}
	return merge(all...)
}

func TestWorkIsLinear(t *testing.T) {
	lookups := func(configs int) int {
		base := &watched{stack: newBase(t)}
		if _, err := render.Render(fleet(configs), base, render.Options{MaxLayers: 100}, &problem.List{}); err != nil {
			t.Fatal(err)
		}
		return base.lookups
	}
	if small, large := lookups(100), lookups(1000); large > 11*small {
		t.Errorf("100 configs take %d lookups in the base, and 1,000 take %d", small, large)
	}
}

func BenchmarkRender(b *testing.B) {
	for _, configs := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(configs), func(b *testing.B) {
			base, s := newBase(b), fleet(configs)
			for b.Loop() {
				if _, err := render.Render(s, base, render.Options{Applier: true, MaxLayers: 117}, &problem.List{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func (w *watched) Lstat(name string) (tree.Node, error) { return tree.Found(w.Node(name)) }

func (w *watched) List(dir string) ([]string, error) { return w.Names(dir), nil }
