package render_test

import (
	"flag"
	"fmt"
	"path"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Few names, so that paths collide with each other and with the base.
var anyPath = rapid.Custom(func(t *rapid.T) string {
	top := rapid.SampledFrom([]string{"/etc", "/etc", "/lib", "/usr/lib", "/opt", "/var", "/home/ann", wants}).Draw(t, "top")
	parts := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "a.service"}), 1, 3).Draw(t, "parts")
	return path.Join(top, path.Join(parts...))
})

func drawItem(t *rapid.T, serial int) any {
	name := anyPath.Draw(t, "path")
	options := rapid.SliceOfN(rapid.SampledFrom([]option{overwrite, overwrite, mode(0o2750), owner("core", "wheel")}), 0, 2).Draw(t, "options")
	switch rapid.IntRange(0, 8).Draw(t, "kind") {
	case 0:
		return dir(name, options...)
	case 1:
		return symlink(name, anyPath.Draw(t, "target"), options...)
	case 2:
		return hardlink(name, anyPath.Draw(t, "target"))
	case 3:
		return file(name, "", noSource, appending("more"))
	case 4:
		return spec.Unit{Name: "a.service", Enabled: new(rapid.Bool().Draw(t, "enabled"))}
	case 5:
		return spec.User{Name: "ann", SSHAuthorizedKeys: []string{key}}
	}
	return file(name, fmt.Sprint("body ", serial), options...)
}

func drawSpec(t *rapid.T) *spec.Spec {
	configs := make([]config, rapid.IntRange(1, 4).Draw(t, "configs"))
	seen := map[string]bool{}
	for i := range configs {
		for range rapid.IntRange(0, 5).Draw(t, "items") {
			item := drawItem(t, len(seen))
			identity := fmt.Sprintf("%T", item)
			if node, ok := item.(spec.Node); ok {
				identity = node.Path
			}
			if !seen[identity] {
				seen[identity], configs[i] = true, append(configs[i], item)
			}
		}
	}
	return merge(configs...)
}

func TestStackedLayersEqualTheRenderedTree(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		testkit.Must(t, seed.Value.Set("1"))
	}
	crowd := files{
		tarball.Dir("/etc/a", 0o750), text("/etc/a/a", "base"), text("/etc/a/b/c", "base"), tarball.Symlink("/etc/b", "../lib/a"),
		text("/usr/lib/a/a", "base"), text("/var/a/a", "base"), text(libUnits+"a.service", service), tarball.Symlink(wants+"a.service", "/gone"),
	}
	bases := []stack{newBase(t, crowd), newBase(t, crowd, coreOS())}
	rapid.Check(t, func(t *rapid.T) {
		base, s := bases[rapid.IntRange(0, 1).Draw(t, "base")], drawSpec(t)
		opts := render.Options{Applier: true, MaxLayers: rapid.IntRange(0, 3).Draw(t, "limit")}
		got := run(t, base, s, opts)
		if got.problems.Count(problem.Error) == 0 {
			checkFilesArrive(t, base, s, got)
		}
		slices.Reverse(s.Nodes)
		if changed := changedLayers(t, got, run(t, base, s, opts)); len(changed) > 0 {
			t.Errorf("the order of the nodes changes layers %v", changed)
		}
	})
}

// checkFilesArrive places the state files as a host does, and then reads each
// file by the path that its config gave.
func checkFilesArrive(t *rapid.T, base stack, s *spec.Spec, got result) {
	for _, m := range got.Contents.Managed() {
		if layers.IsState(m.Path) && (!m.Implied || base[m.Path] == nil) {
			got.root[m.Path] = got.root[m.ShipPath()]
		}
	}
	for _, node := range s.Nodes {
		if !node.HasContents {
			continue
		}
		resolved, err := tree.ResolveParent(got.root, node.Path)
		data, _ := got.root.ReadFile(resolved)
		overridden := slices.ContainsFunc(got.Contents.Managed(), func(m layers.Managed) bool {
			return m.Path == resolved && (slices.Contains(m.Overrides, node.Config) || m.Config > node.Config)
		})
		if err != nil || string(data) != string(node.Contents) && !overridden {
			t.Errorf("%s reads %q (%v), want %q", node.Path, data, err, node.Contents)
		}
	}
}
