package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/project"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// inFolder makes a new working directory with files, given as names and texts in turn.
func inFolder(t *testing.T, files ...string) {
	t.Chdir(t.TempDir())
	writeFiles(t, files...)
}

func writeFiles(t *testing.T, files ...string) {
	for i := 0; i < len(files); i += 2 {
		testkit.Must(t, os.MkdirAll(filepath.Dir(files[i]), 0o755))
		testkit.Must(t, os.WriteFile(files[i], []byte(files[i+1]), 0o644))
	}
}

func butaneFile(path, more string) string {
	return "variant: fcos\nversion: 1.6.0\nstorage:\n  files:\n  - {path: " + path + ", contents: {inline: text}" + more + "}\n"
}

func twoPools(t *testing.T, base string) {
	inFolder(t, "repo/hostlayer.yaml", "version: 1\nbase: "+base+"\nnoApplier: true\nexclude: old\nlabel: [team=os]\npools:\n"+
		"  worker: {to: 'oci:out:worker', paths: [common]}\n"+
		"  edge: {to: ['oci:out:edge'], paths: [common, edge], exclude: [draft.bu]}\n",
		"repo/common/a.bu", butaneFile("/etc/a", ", overwite: true"), "repo/common/old/a.yaml", "[",
		"repo/edge/b.bu", butaneFile("/etc/b", ""), "repo/edge/draft.bu", "[")
}

func TestAProjectDoesEveryPool(t *testing.T) {
	twoPools(t, newBase(t))
	type pool struct {
		Pool string
		build.Result
	}
	built := decode[[]pool](t, run(t, "", "build", "--json", "--project", "repo/hostlayer.yaml").Want(t, 0, "\n0 errors and 1 warning\n"))
	if len(built) != 2 || built[0].Pool != "worker" || len(built[0].Layers) != 1 || len(built[1].Layers) != 2 || !strings.HasPrefix(built[1].Image, "oci:repo/out@") {
		t.Fatalf("got %+v", built)
	}

	t.Chdir("repo")
	if got := run(t, "", "lint", "--json").Want(t, 0); decode[lintResult](t, got).Warnings != 1 || strings.Count(got.Stderr, "overwite") != 1 {
		t.Errorf("a shared config's warning must count once: %s%s", got.Stdout, got.Stderr)
	}
	run(t, "", "lint", "--strict", "--format", "github").Want(t, 2, "::error file=common/a.bu,line=5")
	if got := decode[build.Result](t, run(t, "", "build", "--json", "--pool", "edge", "--to", "oci:other").Want(t, 0)); got.Image != "oci:other@"+built[1].Digest.String() {
		t.Errorf("got %+v", got)
	}
	if got := decode[build.Result](t, run(t, "", "build", "--json", "--pool", "edge", "--label", "team=other", "--dry-run").Want(t, 0)); got.Digest == built[1].Digest {
		t.Error("the flag did not override the file")
	}
	run(t, "", "render").Want(t, 0, "rendered-worker-", "\n---\n", "rendered-edge-")
	run(t, "", "diff", "--exit-code").Want(t, 0, "Pool worker", "Pool edge")
	writeFiles(t, "edge/b.bu", butaneFile("/etc/c", ""))
	if got := run(t, "", "diff", "--exit-code", "--format", "markdown").Want(t, 3, "## Pool `edge`", "/etc/c").Stdout; strings.LastIndex(got, "<!-- hostlayer diff -->") != 0 {
		t.Errorf("got %s", got)
	}
	run(t, "", "diff", "--pool", "worker", "oci:out:edge").Want(t, 0, "/etc/b")

	run(t, "", "diff", "oci:out:edge").Want(t, 2, "choose one with --pool")
	run(t, "", "build", "--to", "oci:same").Want(t, 2, "the pool worker writes oci:same too")
	run(t, "", "build", "--pool", "egde").Want(t, 2, "one of worker, edge")
	run(t, "", "lint", "--project", "hostlayer.yaml", "common").Want(t, 2, "one of the two")
	run(t, "", "lint", "edge/b.bu").Want(t, 0, "selected 1 of 1")
}

func TestAnExcludedPathAboveTheProjectStartsAtItsFile(t *testing.T) {
	inFolder(t, "ci/hostlayer.yaml", "version: 1\nexclude: [../configs/old]\npools: {worker: {paths: [../configs]}}\n",
		"configs/a.bu", butaneFile("/etc/a", ""), "configs/old/b.bu", butaneFile("/etc/b", ""))
	run(t, "", "lint", "--project", "ci/hostlayer.yaml").Want(t, 0, "selected 1 of 1")
	t.Chdir("ci")
	run(t, "", "lint").Want(t, 0, "selected 1 of 1")
}

func TestNoPoolIsWrittenWhileAnotherIsWrong(t *testing.T) {
	twoPools(t, newBase(t))
	t.Chdir("repo")
	writeFiles(t, "edge/b.bu", butaneFile("/etc/b", ", mode: 644"))
	run(t, "", "build").Want(t, 2, "edge/b.bu:5: error", "1 error and 1 warning")
	if _, err := os.Stat("out"); err == nil {
		t.Error("an image was written")
	}
}

func TestPoolsReadASharedBaseOnce(t *testing.T) {
	rs := newRunners(t)
	twoPools(t, rs.host+"/base:1")
	var reads atomic.Int32
	rs.spoilWith(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, rs.baseLayer) {
			reads.Add(1)
		}
		return false
	})
	for _, command := range [][]string{{"lint"}, {"build", "--dry-run"}} {
		run(t, "", append(command, "--tls-verify=false", "--project", "repo/hostlayer.yaml")...).Want(t, 0)
		if got := reads.Swap(0); got != 1 {
			t.Errorf("%s read the base %d times", command, got)
		}
	}
}

func TestChecksOfContentsNameTheUsersFile(t *testing.T) {
	const unit = "[Service]\nExecStrat=/bin/true\n"
	inFolder(t, "a.bu", "variant: fcos\nversion: 1.6.0\nsystemd: {units: [{name: a.service, contents_local: a.service}]}\nstorage: {trees: [{local: tree}]}",
		"a.service", unit, "tree/etc/systemd/system/b.service", unit,
		"base/kustomization.yaml", "resources: [c.yaml]", "base/c.yaml", machineConfig(""),
		"prod/kustomization.yaml", "resources: [../base]\npatches:\n- target: {kind: MachineConfig}\n  patch: |\n    - op: add\n      path: /spec/config/systemd\n"+
			"      value:\n        units:\n        - name: c.service\n          contents: |\n            [Service]\n            ExecStrat=/bin/true\n")
	var got []string
	for _, p := range decode[lintResult](t, run(t, "", "lint", "--json", "--base", newBase(t), "-k", "prod", "a.bu").Want(t, 0)).Problems {
		if p.Check == problem.UnitKey {
			got = append(got, fmt.Sprint(p.File, ":", p.Line))
		}
	}
	if want := "a.service:2 prod/kustomization.yaml:12 tree/etc/systemd/system/b.service:2"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestProjectProblems(t *testing.T) {
	const pools = "pools: {worker: {paths: [a]}}\n"
	for text, want := range map[string]string{
		"version: 1\ncache-repo: x\n" + pools:                `hostlayer.yaml:2: error: cache-repo: unknown key; did you mean "cacheRepo"?`,
		"version: 1\npools:\n  a:\n    path: [a]\n":          `hostlayer.yaml:4: error: pools.a.path: unknown key; did you mean "paths"?`,
		"version: 1\nto: oci:a\n" + pools:                    "hostlayer.yaml:2: error: to: each pool has its own",
		"version: 1\nbase: ${BASE}\n" + pools:                "hostlayer.yaml:2: error: base: ${BASE} is a placeholder",
		"version: 1\nbase: UPPER\n" + pools:                  "hostlayer.yaml:2: error: base: \"UPPER\" is not an image reference",
		"version: 1\nsignKey:\n" + pools:                     "hostlayer.yaml:2: error: signKey: the value is missing",
		"version: 1\nstrict: maybe\n" + pools:                "hostlayer.yaml:2: error: strict: this must be true or false",
		"version: 1\nminFree: lots\n" + pools:                "hostlayer.yaml:2: error: minFree: \"lots\" is not a size",
		"version: 1\nignore:\n- secret\n- secrets\n" + pools: "hostlayer.yaml:4: error: ignore[1]: there is no check",
		"version: 2\n" + pools:                               "only version 1",
		pools:                                                "the version is missing",
		"version: 1\npools: [a]\n":                           "must be a map of 1 to 256 pools",
		"version: 1\npools: {a b: {paths: a}}\n":             "cannot name a pool",
		"version: 1\npools: {a: }\n":                         "the pool has no configs",
		"version: 1\n" + pools:                               "a: error: cannot read it",
		"":                                                   "one YAML map",
	} {
		inFolder(t, project.FileName, text)
		if got := decode[lintResult](t, run(t, "", "lint", "--json").Want(t, 2, want)); got.Errors == 0 {
			t.Errorf("%q: the JSON has no error", text)
		}
	}
	inFolder(t)
	run(t, "", "lint").Want(t, 2, "hostlayer init")
	writeFiles(t, project.FileName, "version: 1\n"+pools)
	run(t, "", "build").Want(t, 2, "hostlayer.yaml:2: error: pools.worker: the pool has no image")
}

func TestAProjectIgnoresAndProvisions(t *testing.T) {
	inFolder(t, "repo/hostlayer.yaml", "version: 1\nstrict: true\nignore: ['config:configs/*.bu']\npools: {a: {paths: configs, provisioningOut: disks.ign}}",
		"repo/configs/a.bu", butaneFile("/etc/a", ", overwite: true")+"boot_device: {luks: {tpm2: true}}")
	run(t, "", "lint", "--project", "repo/hostlayer.yaml").Want(t, 0, "0 errors and 0 warnings")
	run(t, "", "render", "--project", "repo/hostlayer.yaml").Want(t, 0, "luks-root")
	run(t, "", "lint", "--project", "repo/hostlayer.yaml", "--ignore", "secret").Want(t, 2, "overwite")
}

func FuzzProject(f *testing.F) {
	f.Add("version: 1\nbase: oci:a:b\nexclude: [a]\npools: {w: {paths: [a, /b], to: r.example/a, strict: yes, kustomize: ..}}")
	keys := projectKeys()
	f.Fuzz(func(t *testing.T, text string) {
		var problems problem.List
		pools := project.Parse("dir/p", []byte(text), keys, &problems)
		if problems.Count(problem.Error) > 0 {
			return
		}
		if len(pools) == 0 {
			t.Error("no pool, and no error")
		}
		for _, pool := range pools {
			if len(pool.Values[project.Paths])+len(pool.Values[project.Kustomize]) == 0 {
				t.Errorf("%s has no configs", pool.Name)
			}
		}
	})
}

func TestInitStartsAProjectThatBuilds(t *testing.T) {
	base := newBase(t)
	inFolder(t)
	run(t, "", "init", "--base", base, "new/project").Want(t, 0, "new/project/.github/workflows/node-image.yml")
	t.Chdir("new/project")
	run(t, "", "build", "--strict", "--no-applier").Want(t, 0, "oci:images@sha256:")
	run(t, "", "inspect", "oci:images:worker", "/etc/motd.d/50-worker").Want(t, 0, "50-worker")

	inFolder(t, ".gitlab-ci.yml", "mine")
	run(t, "", "init", "--ci", "gitlab").Want(t, 2, ".gitlab-ci.yml exists")
	run(t, "", "init", "--to", "Not a name").Want(t, 2, "--to:")
	if left, _ := os.ReadDir("."); len(left) != 1 {
		t.Errorf("left behind: %v", left)
	}
	run(t, "", "init", "--ci", "none").Want(t, 0, "Name your base image")
	run(t, "", "lint", "--strict").Want(t, 0)
}

func TestOutputIsSummedUp(t *testing.T) {
	text := machineConfig(motd) + "---\nkind: KubeletConfig\n" + strings.Repeat("---\nkind: Role\n---\nkind: Secret\n---\nkind: Role\n", 100)
	for i := range 40 {
		text += fmt.Sprintf("---\nkind: MachineConfig\nmetadata: {name: c%d}\nspec: {colour: red, config: {ignition: {version: 3.4.0}, storage: {files: [{path: '/etc/%[1]d '}]}}}\n", i)
	}
	got := run(t, text, "lint", "--json", "-").Want(t, 0,
		"notice: skipped 300 documents that are no MachineConfigs: 200 Role, 100 Secret", "stdin:11: notice: skipped a KubeletConfig",
		"(and 39 more like it: stdin:", "(and 34 more of its kind: stdin:")
	if lines := strings.Split(strings.TrimSpace(got.Stderr), "\n"); len(lines) != 11 || lines[10] != "0 errors and 80 warnings" {
		t.Errorf("got %d lines:\n%s", len(lines), got.Stderr)
	}
	if count := len(decode[lintResult](t, got).Problems); count != 382 {
		t.Errorf("the JSON has %d problems", count)
	}
	if quiet := run(t, text, "lint", "-q", "-").Want(t, 0, "80 warnings"); strings.Contains(quiet.Stderr, "notice") {
		t.Error(quiet.Stderr)
	}
	if quiet := runBuild(t, machineConfig(motd), newBase(t), "oci:"+t.TempDir(), "--quiet", "--dry-run").Want(t, 0); quiet.Stderr != "" {
		t.Error(quiet.Stderr)
	}
}

func TestASourceWithAHashIsDownloadedOnce(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, "remote")
	}))
	defer server.Close()
	text := machineConfig(strings.Replace(motd, "'data:,hello'", server.URL+", verification: {hash: "+fetch.Hash([]byte("remote"))+"}", 1))
	base, dir := newBase(t), t.TempDir()
	build := func(want int32, flags ...string) string {
		t.Helper()
		got := runBuild(t, text, base, "oci:"+dir+"/out", append(flags, "--cache-dir", dir+"/cache")...).Want(t, 0)
		if requests.Load() != want {
			t.Errorf("%d downloads, want %d", requests.Load(), want)
		}
		return got.Stdout
	}
	first := build(1)
	run(t, text, "render", "--offline", "--cache-dir", dir+"/cache", "-").Want(t, 0)
	if build(1) != first || build(1, "--offline") != first {
		t.Error("the cache changed the image")
	}
	entries, _ := filepath.Glob(dir + "/cache/downloads/*")
	testkit.Must(t, os.WriteFile(entries[0], []byte("damage"), 0o600))
	if build(2) != first || build(2, "--offline") != first {
		t.Error("a damaged entry changed the image")
	}
}
