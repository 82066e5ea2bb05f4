package units_test

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/tree/treetest"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/internal/units/unitstest"
)

type files = map[string]string

const (
	vendor = "/usr/lib/systemd/system/"
	wanted = "[Install]\nWantedBy=m.target\n"
)

var shorten = strings.NewReplacer(units.Dir+"/", "etc:", vendor, "").Replace

func describe(plan units.Plan) string {
	var words []string
	for _, link := range plan.Links {
		words = append(words, shorten(link.Path+">"+link.Target))
	}
	for word, set := range map[string]bool{"missing": plan.Missing, "masked": plan.Masked, "static": plan.Static} {
		if set {
			words = append(words, word)
		}
	}
	for _, unit := range plan.Skipped {
		words = append(words, "skipped:"+unit)
	}
	return strings.Join(words, " ")
}

func TestEnable(t *testing.T) {
	for _, c := range []struct {
		name, unit  string
		files       files
		want, fault string
	}{
		{"every setting", "a.service", files{
			"a.service": wanted + "RequiredBy=r.target\nUpheldBy=u.target\nAlias=b.service a.service\nAlso=a.socket no.service",
			"a.socket":  "[Install]\nWantedBy=s.target\nAlso=a.service",
		}, "etc:b.service>a.service etc:m.target.wants/a.service>a.service etc:r.target.requires/a.service>a.service " +
			"etc:u.target.upholds/a.service>a.service etc:s.target.wants/a.socket>a.socket skipped:no.service", ""},
		{"missing", "a.service", files{"a.service.d/x.conf": wanted}, "missing", ""},
		{"static", "a.service", files{"a.service": wanted + "WantedBy="}, "static", ""},
		{"mask", "a.service", files{"a.service": wanted, "etc:a.service": "-> ../../../dev/null"}, "masked", ""},
		{"masked template", "a@x.service", files{"a@.service": wanted, "etc:a@.service": ""}, "masked", ""},
		{"masked drop-in", "a.service", files{"a.service": "#", "a.service.d/x.conf": wanted, "etc:a.service.d/x.conf": "-> /dev/null"}, "static", ""},
		{"instance", "a@x.service", files{"a@.service": wanted + "Alias=b@.service"},
			"etc:b@x.service>a@.service etc:m.target.wants/a@x.service>a@.service", ""},
		{"bare template", "a@.service", files{"a@.service": wanted}, "", "needs an instance"},
		{"masked default instance", "a@.service", files{"a@.service": wanted + "DefaultInstance=d", "etc:a@d.service": "-> /dev/null"}, "", "a@d.service is masked"},
		{"by alias through /lib", "b.service", files{"/lib": "-> usr/lib", "a.service": wanted, "etc:b.service": "-> /lib/systemd/system/a.service"},
			"etc:m.target.wants/a.service>a.service", ""},
		{"split /usr", "a.service", files{"/lib/systemd/system/a.service": wanted}, "etc:m.target.wants/a.service>/lib/systemd/system/a.service", ""},
		{"/usr/local in /var", "a.service", files{"/usr/local": "-> ../var/usrlocal", "/var/usrlocal/lib/systemd/system/a.service": wanted},
			"etc:m.target.wants/a.service>/usr/local/lib/systemd/system/a.service", ""},
		{"linked", "a.service", files{"/opt/unit": wanted, "etc:a.service": "-> /opt/unit"},
			"etc:a.service>/opt/unit etc:m.target.wants/a.service>/opt/unit", ""},
		{"under a dangling link", "a.service", files{"a.service": wanted, "etc:a.service": "-> /gone"}, "etc:m.target.wants/a.service>a.service", ""},
		{"alias loop", "a.service", files{"a.service": "-> b.service", "b.service": "-> a.service"}, "missing", ""},
		{"old alias", "a.service", files{"a.service": "[Install]\nAlias=m.target.wants/a.service"}, "etc:m.target.wants/a.service>a.service", ""},
		{"os-release", "a.service", files{"a.service": "[Install]\nWantedBy=%o.target", "/usr/lib/os-release": "ID=\"os\"\n"},
			"etc:os.target.wants/a.service>a.service", ""},
		{"hostname", "a.service", files{"a.service": "[Install]\nWantedBy=%H.target"}, "", "depends on the machine"},
		{"alias of another type", "a.service", files{"a.service": "[Install]\nAlias=a.socket"}, "", "must have the unit's type"},
		{"alias escapes", "a.service", files{"a.service": "[Install]\nAlias=../../x.service"}, "", "no directory"},
		{"target escapes", "a.service", files{"a.service": "[Install]\nWantedBy=../x.target m.target"}, "etc:m.target.wants/a.service>a.service", "not a unit name"},
		{"instance escapes", "a@.service", files{"a@.service": wanted + "DefaultInstance=../x"}, "", "DefaultInstance=../x"},
		{"whiteout", "a.service", files{"a.service": "[Install]\nAlias=.wh.b.service"}, "", "deletes a file"},
		{"long directory", "a.service", files{"a.service": "[Install]\nWantedBy=" + strings.Repeat("x", 245) + ".target"}, "", "longer than 255"},
		{"endless Also", "a@x.service", files{"a@.service": "[Install]\nAlso=" + strings.Repeat("a@%i0.service a@%i1.service ", 100)}, "", "more than 10000"},
		{"bad name", "../a.service", files{}, "missing", "not a unit name"},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan := must(units.New(unitstest.NewRoot(t, c.files)).Enable(c.unit))
			faults := strings.Join(plan.Faults, "\n")
			if got := describe(plan); got != c.want || (faults == "") != (c.fault == "") || !strings.Contains(faults, c.fault) {
				t.Errorf("got  %s with faults %q\nwant %s with %q", got, faults, c.want, c.fault)
			}
		})
	}
}

func TestDisable(t *testing.T) {
	all := units.New(unitstest.NewRoot(t, files{
		"a.service": "[Install]\nAlso=a.socket", "a.socket": "#", "t@.service": "#",
		"etc:alias.service":           "-> " + vendor + "a.service",
		"etc:m.wants/a.service":       "-> /gone",
		"etc:m.wants/alias.service":   "-> ../alias.service",
		"etc:s.requires/a.socket":     "-> " + vendor + "a.socket",
		"etc:m.wants/t@1.service":     "-> " + vendor + "t@.service",
		"etc:m.wants/t@2.service":     "-> " + vendor + "t@.service",
		"etc:t@3.service":             "-> /dev/null",
		"etc:m.wants/missing.service": "-> /gone",
	}))
	const ofA = "etc:alias.service etc:m.wants/a.service etc:m.wants/alias.service etc:s.requires/a.socket"
	for unit, want := range map[string]string{
		"a.service": ofA, "alias.service": ofA,
		"t@1.service":     "etc:m.wants/t@1.service",
		"t@.service":      "etc:m.wants/t@1.service etc:m.wants/t@2.service",
		"t@3.service":     "",
		"missing.service": "etc:m.wants/missing.service",
	} {
		if got := shorten(strings.Join(must(all.Disable(unit)), " ")); got != want {
			t.Errorf("%s: got %q, want %q", unit, got, want)
		}
	}
}

func TestDangling(t *testing.T) {
	root := unitstest.NewRoot(t, files{
		"/opt": "-> var/opt", "ovs.service": wanted, "t@.service": wanted, "masked.service": wanted,
		"etc:m.wants/ovs.service":    "-> " + units.Dir + "/ovs.service",
		"etc:m.wants/t@1.service":    "-> /old/t@.service",
		"etc:m.wants/masked.service": "-> /old/masked.service",
		"etc:m.wants/gone.service":   "-> ../gone.service",
		"etc:alias.service":          "-> /old/ovs.service",
		"etc:loop.service":           "-> loop.service",
		"etc:ovs.service.d/x.conf":   "-> /old/x.conf",
		// These stay.
		"etc:masked.service":           "-> /dev/null",
		"etc:m.wants/t@2.service":      "-> " + vendor + "t@.service",
		"etc:m.wants/run.service":      "-> /run/systemd/generator/run.service",
		"etc:m.wants/state.service":    "-> /opt/state.service",
		"etc:m.wants/declared.service": "-> /later",
	})
	var got []string
	for _, repair := range must(units.Dangling(root, func(link string) bool { return path.Base(link) == "declared.service" })) {
		got = append(got, shorten(repair.Path+">"+repair.New))
		if repair.Old != root.Links()[repair.Path] {
			t.Errorf("%s: Old is %q", repair.Path, repair.Old)
		}
	}
	want := []string{
		"etc:alias.service>ovs.service", "etc:loop.service>", "etc:m.wants/gone.service>", "etc:m.wants/masked.service>masked.service",
		"etc:m.wants/ovs.service>ovs.service", "etc:m.wants/t@1.service>t@.service", "etc:ovs.service.d/x.conf>",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func TestAnUnreadableUnitIsNotMissing(t *testing.T) {
	root := unitstest.NewRoot(t, files{
		"a.service": "[Install]\nWantedBy=%o.target\nAlso=b.socket", "b.socket": "#", "a.service.d/x.conf": "#",
		"/usr/lib/os-release":   "ID=m",
		"etc:m.wants/a.service": "-> " + vendor + "a.service",
		"etc:alias.service":     "-> /old/a.service",
	})
	treetest.EachRead(t, func(f *treetest.Fault) error {
		repairs, err := units.Dangling(f.Wrap(root), nil)
		if f.Hit() == (len(repairs) == 1) {
			t.Errorf("got %v with %v", repairs, err)
		}
		return err
	})
	treetest.EachRead(t, func(f *treetest.Fault) error {
		all := units.New(f.Wrap(root))
		_, errFind := all.Find("a.service")
		_, errMasked := all.Masked("a.service")
		_, errEnable := all.Enable("a.service")
		_, errDisable := all.Disable("a.service")
		return errors.Join(errFind, errMasked, errEnable, errDisable)
	})
}

func TestCheckName(t *testing.T) {
	for _, good := range []string{"a.service", "-.mount", `a\x2db.mount`, "a@.timer", "a@b@c:d.e.socket"} {
		if err := units.CheckName(good); err != nil {
			t.Error(err)
		}
	}
	for _, bad := range []string{
		"", "a", ".service", "@a.service", "a.conf", "../a.service", "a b.service", "a\n.service", "*.service", "é.service",
		".wh.a.service", strings.Repeat("a", 248) + ".service",
	} {
		if units.CheckName(bad) == nil {
			t.Errorf("%q passed", bad)
		}
	}
}

func TestPreset(t *testing.T) {
	got := units.Preset(
		[]string{"t@b.service", "z.service", "t@a.service", "t@a.service", "u@.service", "x\nenable *.service"},
		[]string{"t@c.service", "z.service", "d.service", "*.service"})
	const want = "enable t@.service a b\nenable u@.service\nenable z.service\ndisable d.service\ndisable t@c.service\n"
	if string(got) != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

type countingFS struct {
	tree.FS
	calls int
}

func (c *countingFS) Lstat(name string) (tree.Node, error) {
	c.calls++
	return c.FS.Lstat(name)
}

func (c *countingFS) List(dir string) ([]string, error) {
	names, err := c.FS.List(dir)
	c.calls += len(names)
	return names, err
}

func TestWorkIsLinear(t *testing.T) {
	work := func(count int) int {
		content := files{}
		for i := range count {
			unit := fmt.Sprintf("u%d.service", i)
			content[unit], content["etc:m.target.wants/"+unit] = wanted, "-> /old/"+unit
		}
		fsys := &countingFS{FS: unitstest.NewRoot(t, content)}
		all := units.New(fsys)
		for _, repair := range must(units.Dangling(fsys, nil)) {
			if unit := path.Base(repair.Path); len(must(all.Enable(unit)).Links) != 1 || len(must(all.Disable(unit))) != 1 {
				t.Fatalf("%s has no link", unit)
			}
		}
		return fsys.calls
	}
	if small, large := work(100), work(1000); large > 11*small {
		t.Errorf("100 units take %d lookups, and 1,000 take %d", small, large)
	}
}

// textFS gives one unit file the text under test.
type textFS struct {
	tree.FS
	text string
}

func (f textFS) ReadFile(string) ([]byte, error) { return []byte(f.text), nil }

func FuzzInstall(f *testing.F) {
	f.Add("\uFEFF[Install]\r\nWantedBy=\"a.target\" b@%i.target\\\n#c\n %p.target\nDefaultInstance=x\nAlias=b@.service\nAlso=%N.socket")
	f.Add("[Install]\nAlias=a.target.wants/a@x.service ../b.service\nUpheldBy=%n")
	root := unitstest.NewRoot(f, files{"a@.service": "#"})
	f.Fuzz(func(t *testing.T, text string) {
		for _, unit := range []string{"a@.service", "a@x.service"} {
			for _, link := range must(units.New(textFS{root, text}).Enable(unit)).Links {
				rest, inside := strings.CutPrefix(link.Path, units.Dir+"/")
				if !inside || strings.Count(rest, "/") > 1 || strings.Contains(link.Path, "/.wh.") ||
					units.CheckName(path.Base(rest)) != nil || link.Target != vendor+"a@.service" {
					t.Errorf("unsafe link %q", link)
				}
			}
		}
	})
}
