package config_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// machineConfig has the first line of body on line 5.
func machineConfig(name, role, body string) string {
	return fmt.Sprintf("---\nkind: MachineConfig\nmetadata: {name: %s, labels: {%s: %s}}\nspec:\n  %s\n",
		name, spec.RoleLabel, role, strings.ReplaceAll(body, "\n", "\n  "))
}

// ignition has the first line of sections on line 7.
func ignition(name, version, sections string) string {
	return machineConfig(name, "worker", "config:\n  ignition: {version: "+version+"}\n  "+strings.ReplaceAll(sections, "\n", "\n  "))
}

func v3(name, sections string) string { return ignition(name, "3.4.0", sections) }
func v2(name, sections string) string { return ignition(name, "2.2.0", sections) }
func files(entries string) string     { return "storage: {files: [" + entries + "]}" }
func units(entries string) string     { return "systemd: {units: [" + entries + "]}" }
func sourced(url string) string       { return files(`{path: /a, contents: {source: "` + url + `"}}`) }
func base64URL(data []byte) string    { return "data:;base64," + base64.StdEncoding.EncodeToString(data) }

func gzipped(t *testing.T, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	testkit.Must(t, err)
	testkit.Must(t, w.Close())
	return out.Bytes()
}

func load(t testing.TB, text string, opts config.Options) (*config.Input, *problem.List) {
	t.Helper()
	problems := &problem.List{}
	return loadFrom(t, source.Options{Paths: []string{"-"}, Stdin: strings.NewReader(text)}, opts, problems), problems
}

func loadPaths(t testing.TB, paths []string, opts config.Options, problems *problem.List) *config.Input {
	return loadFrom(t, source.Options{Paths: paths}, opts, problems)
}

func loadFrom(t testing.TB, from source.Options, opts config.Options, problems *problem.List) *config.Input {
	return config.Merge(t.Context(), source.Read(t.Context(), from, problems), opts, problems)
}

func mustLoad(t *testing.T, text string, opts config.Options) *config.Input {
	t.Helper()
	in, problems := load(t, text, opts)
	if problems.Count(problem.Error) > 0 {
		t.Fatalf("unexpected errors:\n%s", report(problems))
	}
	return in
}

func report(problems *problem.List) string {
	var lines []string
	for _, p := range problems.All() {
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "\n")
}

// wantProblem looks for one line that has every part of want, which are split by "*".
func wantProblem(t *testing.T, problems *problem.List, want string) {
	t.Helper()
	for _, p := range problems.All() {
		if !slices.ContainsFunc(strings.Split(want, "*"), func(part string) bool { return !strings.Contains(p.String(), part) }) {
			return
		}
	}
	t.Errorf("no problem has %q:\n%s", want, report(problems))
}

// describe lists a spec without its places.
func describe(s *spec.Spec) string {
	var lines []string
	for _, n := range s.Nodes {
		line := fmt.Sprintf("%s %s", n.Type, n.Path)
		if n.Mode != nil {
			line += fmt.Sprintf(" %#o", *n.Mode)
		}
		if n.HasContents {
			line += fmt.Sprintf(" %q", n.Contents)
		}
		for _, data := range n.Append {
			line += fmt.Sprintf(" +%q", data)
		}
		if n.Target != "" {
			line += " -> " + n.Target
		}
		lines = append(lines, line)
	}
	for _, u := range s.Units {
		line := "unit " + u.Name
		if u.Enabled != nil {
			line += fmt.Sprint(" enabled=", *u.Enabled)
		}
		if u.Mask != nil {
			line += fmt.Sprint(" mask=", *u.Mask)
		}
		lines = append(lines, line)
	}
	for _, u := range s.Users {
		lines = append(lines, fmt.Sprint("user ", u.Name, " ", u.SSHAuthorizedKeys, u.Groups))
	}
	for _, argument := range s.KernelArguments {
		lines = append(lines, "karg "+argument.Text)
	}
	return strings.Join(lines, "; ")
}

func TestMeaning(t *testing.T) {
	const (
		dropinPath = "/etc/systemd/system/a.service.d/o.conf"
		unitPath   = "/etc/systemd/system/a.service"
	)
	asFile := files(`{path: ` + dropinPath + `, mode: 0600, filesystem: root, contents: {source: "data:,file"}}`)
	asDropin := units(`{name: a.service, dropins: [{name: o.conf, contents: dropin}]}`)
	packed := files(`{path: /a, contents: {compression: gzip, source: "` + base64URL(gzipped(t, []byte("plain"))) +
		`", verification: {hash: sha256-a116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475}}}`)
	for _, c := range []struct{ name, input, want string }{
		{"2.2 file", v2("a", files(`{path: /etc//test, mode: 420, filesystem: root, contents: {source: "data:text/plain;charset=utf;base64,aGk="}}`)), `file /etc/test 0644 "hi"`},
		{"2.0 file with no source or mode", ignition("a", "2.0.0", files(`{path: /a}`)), `file /a ""`},
		{"2.x append keeps the first entry", v2("a", files(`{path: /a, contents: {source: "data:,1"}}, {path: /a, append: true, contents: {source: "data:,2"}}`)), `file /a "1" +"2"`},
		{"2.x repeat wins whole", v2("a", files(`{path: /a, mode: 0600, contents: {source: "data:,1"}}, {path: /a, contents: {source: "data:,2"}}`)), `file /a "2"`},
		{"2.x enable", v2("a", units(`{name: a.service, enable: true}, {name: b.service, enable: false, mask: false, contents: ""}, {name: c.service, enable: true, enabled: false}`)),
			"unit a.service enabled=true; unit b.service; unit c.service enabled=false"},
		{"2.x create", v2("a", `passwd: {users: [{name: u, create: {groups: [wheel]}}]}`), "user u [] [wheel]"},
		{"gzip and hash", v3("a", packed), `file /a "plain"`},
		{"new source drops gzip and hash", v3("a", packed) + v3("b", sourced("data:,new")), `file /a "new"`},
		{"mode only keeps gzip", v3("a", packed) + v3("b", files(`{path: /a, mode: 0600}`)), `file /a 0600 "plain"`},
		{"no source", v3("a", files(`{path: /a, overwrite: true}`)), "file /a"},
		{"plus stays", v3("a", sourced("data:,a+b%20c")), `file /a "a+b c"`},
		{"wrapped base64", v3("a", sourced(`data:;base64,aGVs\n bG8\n`)), `file /a "hello"`},
		{"special bits", ignition("a", "3.6.0", files(`{path: /a, mode: 2541}`)), "file /a 04755"},
		{"file, link, file", v3("a", files(`{path: /a, mode: 0600}`)) + v3("b", `storage: {links: [{path: /a, target: b}]}`) + v3("c", sourced("data:,c")), `file /a "c"`},
		{"hard link", v3("a", `storage: {links: [{path: /a, target: /b, hard: true}]}`), "hardlink /a -> /b"},
		{"enabled with no contents", v3("a", units(`{name: auditd.service, enabled: true}`)), "unit auditd.service enabled=true"},
		{"text that only systemd parses", v3("a", units(`{name: a.service, contents: "[Unit]\nstray"}`)), `file ` + unitPath + ` 0644 "[Unit]\nstray"; unit a.service`},
		{"file, then drop-in", v3("a", asFile) + v3("b", asDropin), `file ` + dropinPath + ` 0644 "dropin"; unit a.service`},
		{"drop-in, then file", v3("a", asDropin) + v3("b", asFile), `file ` + dropinPath + ` 0600 "file"; unit a.service`},
		{"both in one config", v3("a", asFile+"\n"+asDropin), `file ` + dropinPath + ` 0644 "dropin"; unit a.service`},
		{"drop-in, then its mode", v3("a", asDropin) + v3("b", files(`{path: `+dropinPath+`, mode: 0600}`)), `file ` + dropinPath + ` 0600 "dropin"; unit a.service`},
		{"enabling does not bring old text back", v3("a", units(`{name: a.service, contents: old}`)) + v3("b", files(`{path: `+unitPath+`, contents: {source: "data:,new"}}`)) + v3("c", units(`{name: a.service, enabled: true}`)),
			`file ` + unitPath + ` "new"; unit a.service enabled=true`},
		{"mask", v3("a", units(`{name: a.service, contents: x, mask: true}`)), "symlink " + unitPath + " -> /dev/null; unit a.service mask=true"},
		{"unmask", v3("a", units(`{name: a.service, contents: x, mask: true}`)) + v3("b", units(`{name: a.service, mask: false}`)), `file ` + unitPath + ` 0644 "x"; unit a.service mask=false`},
		{"keys are a union", v3("a", `passwd: {users: [{name: core, sshAuthorizedKeys: [k1, k2]}]}`) + v3("b", `passwd: {users: [{name: core, sshAuthorizedKeys: [k3, k1]}]}`), "user core [k1 k2 k3] []"},
		{"kernel arguments", machineConfig("a", "worker", `kernelArguments: ["a=1 b=1", a=1, 'c="x y"']`) + v3("b", "kernelArguments: {shouldExist: [a=1, d], shouldNotExist: [b=1]}"),
			`karg a=1; karg a=1; karg c="x y"; karg d`},
		{"anchors", v3("a", files(`&f {path: /a, mode: 0600}, {<<: *f, path: /b}`)), "file /a 0600; file /b 0600"},
	} {
		t.Run(c.name, func(t *testing.T) {
			in := mustLoad(t, c.input, config.Options{})
			if got := describe(in.Spec); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			for _, asJSON := range []bool{false, true} {
				rendered, err := in.Rendered(asJSON)
				testkit.Must(t, err)
				if got := describe(mustLoad(t, string(rendered), config.Options{}).Spec); got != c.want {
					t.Errorf("rendered and read again: %s\n%s", got, rendered)
				}
			}
		})
	}
}

func TestOrigin(t *testing.T) {
	in := mustLoad(t, v3("c", sourced("data:,c"))+v3("a", sourced("data:,a"))+v3("b", sourced("data:,b")), config.Options{})
	got := in.Spec.Nodes[0].Origin
	want := problem.Place{File: "stdin", Line: 7, Config: "c", Field: "spec.config.storage.files[0]"}
	if got.Place != want || got.Rank != 2 || !slices.Equal(got.Overrides, []string{"a", "b"}) {
		t.Errorf("got %+v", got)
	}
}

func TestSettings(t *testing.T) {
	generated := strings.Replace(machineConfig("c", "worker", "osImageURL: release"), "metadata: {", "metadata: {annotations: {machineconfiguration.openshift.io/generated-by-controller-version: v}, ", 1)
	s := mustLoad(t, machineConfig("a", "worker", "{kernelType: realtime, fips: true, osImageURL: mine, extensions: [x]}")+
		machineConfig("b", "worker", "{kernelType: default, fips: false, osImageURL: '', extensions: [x]}")+generated, config.Options{}).Spec
	if s.KernelType.Text != "realtime" || s.FIPS == nil || s.OSImageURL.Text != "mine" || len(s.Extensions) != 2 {
		t.Errorf("got %+v", s)
	}
}

func TestProvisioning(t *testing.T) {
	text := v2("a", `storage: {filesystems: [{name: data, mount: {device: /dev/sdb, format: xfs}}], files: [{path: /a}]}`)
	_, problems := load(t, text, config.Options{})
	wantProblem(t, problems, "stdin:7: error: a: spec.config.storage.filesystems*cannot set up disks")
	got, err := mustLoad(t, text, config.Options{Provisioning: true}).Provisioning()
	testkit.Must(t, err)
	want := `{"ignition":{"version":"3.5.0"},"storage":{"filesystems":[{"device":"/dev/sdb","format":"xfs"}]}}`
	if strings.Join(strings.Fields(string(got)), "") != want {
		t.Errorf("got %s", got)
	}
}

func TestFolders(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"deep/er/unnamed.YML": "kind: MachineConfig\nspec: {fips: true}",
		"bare.ign":            `{"ignition": {"version": "3.0.0"}}`,
		"policy.yaml":         "kind: MachineConfiguration\nspec: {count: 1, name: '1'}",
		"own.yaml":            "kind: MachineConfig\nmetadata: {annotations: {" + config.GeneratedAnnotation + ": 'true'}}\nspec: {osImageURL: frozen}",
		".git/x.yaml":         "[",
		"README.md":           "[",
	} {
		path := filepath.Join(dir, name)
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.Must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	testkit.Must(t, os.Symlink("..", filepath.Join(dir, "deep/loop")))
	problems := &problem.List{}
	in := loadPaths(t, []string{dir, filepath.Join(dir, "bare.ign")}, config.Options{}, problems)
	if problems.Count(problem.Error) > 0 || !slices.Equal(in.Spec.Configs, []string{"bare", "unnamed"}) {
		t.Errorf("got %v\n%s", in.Spec.Configs, report(problems))
	}
	wantProblem(t, problems, "own.yaml*notice*skipped")
	wantProblem(t, problems, "notice*README.md")
	wantProblem(t, problems, "notice*no spec.nodeDisruptionPolicy")
	loadPaths(t, []string{filepath.Join(dir, "absent")}, config.Options{}, problems)
	wantProblem(t, problems, "absent: error: cannot read")
}

func BenchmarkLoad(b *testing.B) {
	for _, count := range []int{50, 1000} {
		dir := b.TempDir()
		for i := range count {
			sections := "storage:\n  files:"
			for j := range 10 {
				sections += fmt.Sprintf("\n  - path: /etc/%d/%d\n    mode: 0644\n    overwrite: true\n    contents:\n      source: %s", i, j, base64URL(make([]byte, 200)))
			}
			name := fmt.Sprint("c", i)
			testkit.Must(b, os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(v3(name, sections)), 0o644))
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				if in := loadPaths(b, []string{dir}, config.Options{}, &problem.List{}); len(in.Spec.Nodes) != 10*count {
					b.Fatal("files are missing")
				}
			}
		})
	}
}
