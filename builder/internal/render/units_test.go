package render_test

import (
	"reflect"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

const service = smallbase.Service

func wanted(unit string) tarball.File { return tarball.Symlink(wants+unit, libUnits+unit) }

func TestEnabling(t *testing.T) {
	const dropIn = etcUnits + "firstboot.service.d/override.conf"
	play(t, map[string]scene{
		"over a stale link, beside an absent and a static unit": {
			base: files{
				text(libUnits+"openvswitch.service", service), text(libUnits+"ovsdb-server.service", "[Service]\n"),
				tarball.Symlink(wants+"openvswitch.service", etcUnits+"openvswitch.service"),
			},
			configs:  []config{{enable("openvswitch.service"), enable("ovsdb-server.service"), file(etcUnits+"pivot.service.d/10.conf", "[Unit]\n")}},
			want:     paths{wants + "openvswitch.service": "-> " + libUnits + "openvswitch.service", wants + "ovsdb-server.service": "absent"},
			problems: []string{"c0.yaml:1: notice*repointed", "c0.yaml:2: warning*no [Install]"},
		},
		"keeps a drop-in that another config declared as a file": {
			base:    files{text(libUnits+"firstboot.service", "[Service]\n")},
			configs: []config{{file(dropIn, service)}, {enable("firstboot.service")}},
			want:    paths{dropIn: rootFile + service, wants + "firstboot.service": "-> " + libUnits + "firstboot.service"},
		},
		"a unit of the base makes no file": {
			configs: []config{{enable("chronyd.service")}},
			want:    paths{wants + "chronyd.service": "-> " + libUnits + "chronyd.service", etcUnits + "chronyd.service": "absent", preset: rootFile + "enable chronyd.service\n"},
		},
		"an instance": {
			configs: []config{{file(etcUnits+"echo@.service", service), enable("echo@foo.service")}},
			want:    paths{wants + "echo@foo.service": "-> " + etcUnits + "echo@.service", preset: rootFile + "enable echo@.service foo\n"},
		},
		"an absent or a masked unit": {
			configs:  []config{{enable("none.service"), enable("chronyd.service"), symlink(etcUnits+"chronyd.service", "/dev/null")}},
			want:     paths{wants + "none.service": "absent", wants + "chronyd.service": "absent", preset: "absent"},
			problems: []string{"c0.yaml:1: warning*none.service", "c0.yaml:2: warning*masked"},
		},
		"a unit of the applier": {
			configs: []config{{file(etcUnits+"hostlayer-verify.service.d/a.conf", service), enable("hostlayer-verify.service")}},
			want:    paths{wants + "hostlayer-verify.service": "-> " + libUnits + "hostlayer-verify.service"},
		},
		"two units with one alias": {
			base:     files{text(libUnits+"z.service", "[Install]\nAlias=dm.service\n"), text(libUnits+"a.service", "[Install]\nAlias=dm.service\n")},
			configs:  []config{{enable("z.service")}, {enable("a.service")}},
			want:     paths{etcUnits + "dm.service": "-> " + libUnits + "a.service"},
			problems: []string{"c1.yaml:1: warning*from z.service"},
		},
		"leaves a declared link and a masked alias": {
			base:     files{text(libUnits+"a.service", service+"Alias=b.service\n"), tarball.Symlink(etcUnits+"b.service", "/dev/null")},
			configs:  []config{{symlink(wants+"a.service", "/elsewhere"), enable("a.service")}},
			want:     paths{wants + "a.service": "-> /elsewhere", etcUnits + "b.service": "-> /dev/null"},
			problems: []string{"c0.yaml:2: warning*as c0 declares", "c0.yaml:2: warning*stays masked"},
		},
		"a bad name": {configs: []config{{enable("a b.service")}}, problems: []string{"c0.yaml:1: error*not a unit name"}},
	})
}

func TestDisablingAndUnmasking(t *testing.T) {
	pair := files{
		text(libUnits+"a.service", service+"Also=b.service\n"), text(libUnits+"b.service", service), wanted("a.service"), wanted("b.service"),
	}
	play(t, map[string]scene{
		"takes Also along": {
			base: pair, configs: []config{{disable("a.service")}},
			want: paths{wants + "a.service": "absent", wants + "b.service": "absent", preset: rootFile + "disable a.service\ndisable b.service\n"},
		},
		"Also does not disable what is enabled by name": {
			base: pair, configs: []config{{enable("b.service")}, {disable("a.service")}},
			want: paths{wants + "a.service": "absent", wants + "b.service": "-> " + libUnits + "b.service"},
		},
		"Also does not enable what is disabled by name": {
			base: pair, configs: []config{{disable("b.service")}, {enable("a.service")}},
			want: paths{wants + "a.service": "-> " + libUnits + "a.service", wants + "b.service": "absent", preset: rootFile + "ignore a.service\nenable a.service\ndisable b.service\n"},
		},
		"removes only an earlier config's link": {
			base:     pair[:2],
			configs:  []config{{symlink(wants+"chronyd.service", libUnits+"chronyd.service")}, {disable("chronyd.service"), disable("b.service"), symlink(wants+"b.service", libUnits+"b.service")}},
			want:     paths{wants + "chronyd.service": "absent", wants + "b.service": "-> " + libUnits + "b.service"},
			problems: []string{"c1.yaml:2: warning*c1 declares the link"},
		},
		"an unmasked unit and a shipped one stay disabled through a first boot": {
			base:    files{tarball.Symlink(etcUnits+"chronyd.service", "/dev/null")},
			configs: []config{{unmask("chronyd.service"), file(etcUnits+"new.service", service)}},
			want:    paths{etcUnits + "chronyd.service": "absent", preset: rootFile + "disable chronyd.service\ndisable new.service\n"},
		},
		"unmasking removes masks only": {
			base:     files{text(etcUnits+"real.service", service), text(etcUnits+"empty.service", ""), tarball.Symlink(libUnits+"vendor.service", "/dev/null")},
			configs:  []config{{symlink(etcUnits+"real.service", "/dev/null")}, {unmask("real.service"), unmask("empty.service"), unmask("vendor.service")}},
			want:     paths{etcUnits + "real.service": rootFile + service, etcUnits + "empty.service": "absent"},
			problems: []string{"c1.yaml:3: warning*stays masked"},
		},
	})
}

func TestDanglingLinks(t *testing.T) {
	play(t, map[string]scene{"are repointed or removed, unless they are meant": {
		base: files{
			tarball.Symlink(wants+"chronyd.service", etcUnits+"chronyd.service"), wanted("gone.service"), wanted("arrives.service"),
			tarball.Symlink(etcUnits+"masked.service", "/dev/null"), tarball.Symlink(wants+"late.service", "/run/late.service"),
		},
		configs: []config{{symlink(wants+"mine.service", "/nowhere"), file(libUnits+"arrives.service", service)}},
		want: paths{
			wants + "chronyd.service": "-> " + libUnits + "chronyd.service", wants + "gone.service": "absent",
			wants + "arrives.service": "-> " + libUnits + "arrives.service", wants + "mine.service": "-> /nowhere",
			etcUnits + "masked.service": "-> /dev/null", wants + "late.service": "-> /run/late.service",
			preset: rootFile + "enable arrives.service\n",
		},
		problems: []string{"notice*repointed the dangling link " + wants + "chronyd.service", "notice*removed the dangling link " + wants + "gone.service"},
	}})
}

func TestSummaryListsUnitLinks(t *testing.T) {
	got := run(t, newBase(t), merge(config{file(etcUnits+"a.service", service), enable("a.service")}, config{disable("chronyd.service")}), render.Options{})
	want := []layers.Unit{
		{Name: "a.service", Config: "c0", Enabled: new(true), Links: []string{wants + "a.service"}},
		{Name: "chronyd.service", Config: "c1", Enabled: new(false), Links: []string{wants + "chronyd.service"}},
	}
	if !reflect.DeepEqual(got.Contents.Summary.Units, want) {
		t.Errorf("units are %+v, want %+v", got.Contents.Summary.Units, want)
	}
}
