package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// layoutPipeline builds into a folder, with no registry and no host in mind.
func layoutPipeline(t *testing.T) *rig.Pipeline {
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), "oci:"+t.TempDir())
	pipeline.Flags = append(pipeline.Flags, "--no-applier")
	return pipeline
}

func TestFilesAsTheyComeGiveOneImage(t *testing.T) {
	t.Parallel()
	clean := rig.Config("50-a", "3.4.0", `
		storage:
		  files:
		    - path: /etc/a
		      mode: 416
		      contents:
		        source: data:;base64,aGVsbG8=
		systemd:
		  units:
		    - name: a.service
		      enabled: true
		      contents: |
		        [Install]
		        WantedBy=multi-user.target
	`)
	const bare = `{"ignition": {"version": "3.4.0"},
		"storage": {"files": [{"path": "/etc/a", "mode": 416, "contents": {"source": "data:,hello"}}]},
		"systemd": {"units": [{"name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target\n"}]}}`
	with := func(old, now string) string {
		if !strings.Contains(clean, old) {
			t.Fatalf("the clean file has no %q", old)
		}
		return strings.ReplaceAll(clean, old, now)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with("\n", "\r\n"))
	testkit.Must(t, err)
	exported := with("metadata:\n", "metadata:\n  creationTimestamp: \"2026-01-02T03:04:05Z\"\n  generation: 2\n  resourceVersion: \"7\"\n")

	pipeline := layoutPipeline(t)
	want := pipeline.Build(clean).Digest
	if pipeline.Build(with("416", "420")).Digest == want {
		t.Fatal("another mode gives the same digest")
	}
	for name, text := range map[string]string{
		"crlf.yaml":          with("\n", "\r\n"),
		"bom.yaml":           "\ufeff" + clean,
		"powershell.yaml":    utf16,
		"0640.yaml":          with("416", "0640"),
		"0o640.yaml":         with("416", "0o640"),
		"quoted.yaml":        with("416", `"0640"`),
		"unpadded.yaml":      with("aGVsbG8=", "aGVsbG8"),
		"wrapped.yaml":       with("data:;base64,aGVsbG8=", "|\n              data:;base64,aGVs\n              bG8="),
		"documents.yaml":     "---\nkind: Namespace\n---\n" + clean + "---\n",
		"oc-get.yaml":        "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(exported, "\n", "\n  "),
		"nested/deep/in.yml": clean,
		"spec-2.yaml":        with("3.4.0", "2.2.0"),
		"object.json":        `{"kind": "MachineConfig", "metadata": {"name": "50-a"}, "spec": {"config": ` + bare + `}}`,
		"50-a.ign":           bare,
	} {
		folder := rig.TreeAt(t, t.TempDir())
		folder.Write(name, text)
		if got := rig.Built(t, pipeline.Try("--strict", folder.Dir)); got.Digest != want {
			t.Errorf("%s gives %s, want %s", name, got.Digest, want)
		}
	}
	piped := exec.Command(rig.Builder(t), pipeline.Args("-")...)
	piped.Stdin = strings.NewReader(clean)
	if got := rig.Built(t, testkit.RunCommand(t, piped)); got.Digest != want {
		t.Errorf("stdin gives %s, want %s", got.Digest, want)
	}
}

func TestBadInputIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	out := rig.TreeAt(t, t.TempDir())
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), "oci:"+out.Path("image"))
	pipeline.CacheDir = out.Path("cache")
	pipeline.Try(rig.Folder(t,
		rig.Config("50-depth", "3.2.0", "")+"      systemd:\n        units: [{name: a.service, enabled: true}]\n",
		rig.FileConfig("60-relative", "home/x", "x"),
		rig.FileConfig("70-sound", "/etc/a", "a"),
	)).Want(t, 2,
		"0000.yaml:11: error: 50-depth: spec.config.ignition.systemd", "belongs under spec.config",
		"0001.yaml:13: error: 60-relative: spec.config.storage.files[0].path", "start it with /")
	if left := out.Names("/"); len(left) > 0 {
		t.Errorf("the refused build wrote %v", left)
	}
}

func TestAPoolSaysWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	worker := rig.FileConfig("50-worker", "/etc/a", "a")
	folder := rig.Folder(t, worker, strings.ReplaceAll(worker, "worker", "master"),
		strings.Replace(rig.FileConfig("50-none", "/etc/b", "b"), "machineconfiguration.openshift.io/role", "tier", 1))
	pipeline := layoutPipeline(t)
	pipeline.Try(folder).Want(t, 2, "several roles", "--pool")
	pipeline.Try("--pool", "worker", "--strict", folder).Want(t, 2, "0002.yaml:1: warning: 50-none", "no role")

	image := rig.Built(t, pipeline.Try("--pool", "worker", folder).Want(t, 0, "50-master (master)"))
	if len(image.Layers) != 1 || len(image.Warnings) != 1 || !strings.Contains(image.Warnings[0], "50-none") {
		t.Errorf("layers %v, warnings %q", image.Layers, image.Warnings)
	}
}

func TestLintListsEveryProblemInEachFormat(t *testing.T) {
	t.Parallel()
	folder := rig.Folder(t,
		rig.Config("50-a", "3.4.0", `
			storage:
			  files:
			    - {path: /etc/a, mode: 644}
			    - {path: /etc/b, overwite: true}
		`),
		rig.Config("60-b", "3.4.0", "storage: {files: [{path: /etc/c, contents: {inline: c}}]}"))
	lint := func(args ...string) testkit.Result {
		cmd := exec.Command(rig.Builder(t), append([]string{"lint"}, args...)...)
		cmd.Dir = folder
		return testkit.RunCommand(t, cmd)
	}
	lint(".").Want(t, 2, "0000.yaml:13: error", "write 0644", "0000.yaml:14: warning", `did you mean "overwrite"`, "0001.yaml:11: error", "2 errors and 1 warning")

	type finding struct {
		Severity, File, Config, Field string
		Line                          int
	}
	got := rig.Decode[struct {
		Problems         []finding
		Errors, Warnings int
	}](t, lint("--json", ".").Want(t, 2).Stdout)
	want := finding{"error", "0001.yaml", "60-b", "spec.config.storage.files[0].contents.inline", 11}
	if got.Errors != 2 || got.Warnings != 1 || got.Problems[len(got.Problems)-1] != want {
		t.Errorf("got %+v", got)
	}

	annotations := lint("--format", "github", ".").Want(t, 2).Stdout
	for _, start := range []string{"::error file=0000.yaml,line=13,", "::warning file=0000.yaml,line=14,", "::error file=0001.yaml,line=11,"} {
		if !strings.Contains("\n"+annotations, "\n"+start) {
			t.Errorf("no line starts with %q:\n%s", start, annotations)
		}
	}
	lint("--strict", "--butane", testkit.Checkout(t, "examples/configs")).Want(t, 0)
}

func TestRenderPrintsTheMergedConfig(t *testing.T) {
	t.Parallel()
	folder := rig.Folder(t,
		rig.FileConfig("99-late", "/etc/a", "late")+"  kernelArguments: [b=2]\n",
		rig.FileConfig("100-early", "/etc/a", "early", "/etc/b", "b")+"  kernelArguments: [a=1 a=1]\n")
	render := func(args ...string) string {
		return testkit.Run(t, rig.Builder(t), append([]string{"render"}, args...)...).Want(t, 0).Stdout
	}
	type file struct {
		Path     string
		Contents struct{ Source string }
	}
	merged := rig.Decode[struct {
		Spec struct {
			KernelArguments []string
			Config          struct{ Storage struct{ Files []file } }
		}
	}](t, render("--json", folder)).Spec
	files := merged.Config.Storage.Files
	if strings.Join(merged.KernelArguments, ",") != "a=1,a=1,b=2" || len(files) != 2 || files[0].Contents.Source != rig.DataURL("late") {
		t.Errorf("got %+v", merged)
	}
	first := render(folder)
	if again := render(filepath.Join(rig.Folder(t, first), "0000.yaml")); again != first {
		t.Errorf("rendering the output gives\n%s\nwant\n%s", again, first)
	}
}
