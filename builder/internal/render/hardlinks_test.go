package render_test

import (
	"slices"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

func TestHardLinkReplacesAFile(t *testing.T) {
	const link, target = "/etc/etcd/generated_certs/node/ca.crt", "/etc/etcd/ca/ca.crt"
	s := merge(config{file(target, "new", mode(0o600))}, config{hardlink(link, target), hardlink("/etc/chain", link)})
	first := run(t, newBase(t, files{text(link, "stale")}), s, render.Options{})
	if problems := first.problems.All(); len(problems) > 0 {
		t.Errorf("problems: %v", problems)
	}
	if first.root[link] != first.root[target] || first.root["/etc/chain"] != first.root[target] || show(first.root, link) != "file 600 0:0 new" {
		t.Errorf("%s is %s, and not one inode with its target", link, show(first.root, link))
	}
	if !slices.ContainsFunc(first.Contents.Managed(), func(m layers.Managed) bool { return m.Path == link && m.Config == "c1" }) {
		t.Errorf("the records do not credit c1 with the link: %+v", first.Contents.Managed())
	}
	// A base that has the link already gives the same layers.
	again := run(t, newBase(t, files{text(target, "new"), {Path: link, Type: layers.TypeHardlink, Target: target}}), s, render.Options{})
	if changed := changedLayers(t, first, again); len(changed) > 0 {
		t.Errorf("layers %v changed", changed)
	}
}

func TestHardLinksAcrossMountsAreCopies(t *testing.T) {
	got := run(t, newBase(t), merge(config{
		file("/etc/a", "1"), hardlink("/usr/a", "/etc/a"),
		file("/var/b", "2"), hardlink("/var/c", "/var/b"), hardlink("/home/c", "/var/b"),
	}), render.Options{Applier: true})
	for _, pair := range []struct {
		link, target string
		shared       bool
	}{{"/usr/a", "/etc/a", false}, {state + "/var/c", state + "/var/b", true}, {state + "/home/c", state + "/var/b", false}} {
		if (got.root[pair.link] == got.root[pair.target]) != pair.shared || show(got.root, pair.link) != show(got.root, pair.target) {
			t.Errorf("%s is %s; want the bytes of %s, and one inode: %v", pair.link, show(got.root, pair.link), pair.target, pair.shared)
		}
	}
}

func TestHardLinkTargets(t *testing.T) {
	play(t, map[string]scene{
		"a file or a symlink of the base is copied": {
			base:    files{tarball.Regular("/usr/bin/tool", 0o750, []byte("t"))},
			configs: []config{{hardlink("/usr/bin/twin", "/bin/tool"), hardlink("/etc/release", "/etc/os-release")}},
			want:    paths{"/usr/bin/twin": "file 750 0:0 t", "/etc/release": "-> ../usr/lib/os-release"},
		},
		"missing, a directory, or a circle": {
			configs:  []config{{hardlink("/etc/a", "/etc/none"), hardlink("/etc/b", "/usr"), hardlink("/etc/c", "/etc/c")}},
			problems: []string{"c0.yaml:1: error*neither in the base", "c0.yaml:2: error*not a file", "c0.yaml:3: error*reaches no file"},
		},
	})
}
