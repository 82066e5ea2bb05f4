package units_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/internal/units/unitstest"
)

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// install writes a section in the many ways that systemd accepts. Its aliases
// start with tag, so that no two units claim one.
func (g generator) install(tag, at string, also ...string) string {
	lines := []string{g.pick("[Install]", " [Install] ", "[Install]\n# WantedBy=comment.target \\", "[X-Own]\nWantedBy=no.target\n[Install]")}
	for range 1 + g.IntN(4) {
		key := g.pick("WantedBy", "WantedBy", "RequiredBy") + g.pick("=", " = ", "=\t")
		switch g.IntN(9) {
		case 0:
			lines = append(lines, g.pick(key, "Alias=", "Also=", "wantedby=lower.target", "no assignment"))
		case 1:
			lines = append(lines, "Alias="+tag+g.pick("-one", "-%p", "-%j")+at+".service")
		case 2:
			lines = append(lines, "Also="+g.pick(append(also, "absent.service")...))
		case 3:
			if at != "" {
				lines = append(lines, "DefaultInstance="+g.pick("dflt", "%p", ""))
			}
		default:
			target := func() string {
				return g.pick("a.target", "b.target", `"q.target"`, `'s'q.target`, `x\x2dy.target`, "%p.target", "t-%j.target",
					"%u-%U.target", "c@%i.target", "d@.target", "e@one.target", "i-%i.target")
			}
			lines = append(lines, key+target()+g.pick(" ", "\t", "\\\n", " \\\n; note\n  ")+target()+g.pick("", " ", " \\\n"))
		}
	}
	return strings.ReplaceAll(g.pick("", "", "\uFEFF")+strings.Join(lines, "\n")+g.pick("\n", ""), "\n", g.pick("\n", "\n", "\r\n"))
}

func (g generator) root() map[string]string {
	files := map[string]string{
		"/lib":            "-> usr/lib",
		"etc:keep":        "a file",
		"other.service":   "-> web-a.service",
		"/opt/ln.service": g.install("ln", ""),
		"etc:ln.service":  "-> /opt/ln.service",
		"helper.socket":   "[Install]\nWantedBy=sockets.target\nAlso=web-a.service\n",
		"static.service":  "[Service]\nExecStart=/bin/true\n",
		"empty.service":   "",
	}
	also := []string{"helper.socket", "static.service", "web-b.service", "empty.service"}
	for _, unit := range []string{"web-a", "web-b", "web-t@"} {
		tag, at := unit[4:5], unit[5:]
		files[unit+".service"] = "[Install]\nWantedBy=hidden.target\n"
		files[g.pick("", "/usr/local/lib/systemd/system/")+unit+".service"] = g.install(tag, at, also...)
		dirs := []string{unit + ".service.d"}
		if at != "" {
			dirs = append(dirs, unit+"x.service.d")
		}
		for range g.IntN(4) {
			name := g.pick("", "etc:") + g.pick(dirs...) + "/" + g.pick("10.conf", "20.conf", "30.txt", ".40.conf")
			files[name] = g.pick(g.install(tag, at, also...), g.install(tag, at, also...), "")
		}
	}
	files["web-.service.d/5.conf"] = "[Install]\nWantedBy=prefix.target\n"
	files["service.d/5.conf"] = "[Install]\nWantedBy=type.target\n"
	return files
}

func TestAgreesWithSystemctl(t *testing.T) {
	systemctl := testkit.NeedProgram(t, "systemctl")
	links, removed := 0, 0
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g := generator{rand.New(rand.NewPCG(seed, 1))}
			files := g.root()
			root := unitstest.NewRoot(t, files)
			judge := unitstest.Judge{Root: root, Systemctl: func(args ...string) (string, error) {
				output, err := exec.Command(systemctl, append([]string{"--root", string(root)}, args...)...).CombinedOutput()
				return string(output), err
			}}
			pristine := root.Links()
			for _, unit := range []string{"web-a", "web-t@", "web-t@x", "other", "ln", g.pick("static", "empty", "absent")} {
				links += len(judge.Enable(t, unit+".service").Links)
				removed += judge.Disable(t, g.pick(unit, unit, unit, "web-t@", "web-b")+".service")
				root.SetLinks(t, pristine)
			}
			unit := g.pick("web-a", "web-b", "web-t@x") + ".service"
			judge.Enable(t, unit)
			judge.Mask(t, unit)
			judge.Disable(t, unit)
			if t.Failed() {
				for name, text := range files {
					t.Logf("%s: %q", name, text)
				}
			}
		})
	}
	if links == 0 || removed == 0 {
		t.Errorf("the generated units made %d links and removed %d", links, removed)
	}
}

func TestPresetAgreesWithTheLinks(t *testing.T) {
	systemctl := testkit.NeedProgram(t, "systemctl")
	enabled, disabled := []string{"t@b.service", `t@a\x2db.service`, `on\x2d1.service`, "d@.service"}, []string{"t@c.service", "off.service"}
	root := unitstest.NewRoot(t, files{
		"t@.service": wanted, "d@.service": wanted + "DefaultInstance=d\n", `on\x2d1.service`: wanted, "off.service": wanted,
		"/usr/lib/systemd/system-preset/00.preset": string(units.Preset(enabled, disabled)),
		"/usr/lib/systemd/system-preset/99.preset": "enable off.service\ndisable *\n",
	})
	var want []string
	for _, unit := range enabled {
		want = append(want, must(units.New(root).Enable(unit)).Links[0].Path)
	}
	output, err := exec.Command(systemctl, "--root", string(root), "preset-all").CombinedOutput()
	if got := slices.Sorted(maps.Keys(root.Links())); err != nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("presets gave %q, want %q (%v: %s)", got, want, err, output)
	}
}
