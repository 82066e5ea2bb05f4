package config_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestAFolderSaysWhereItDiffersFromItsTools(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"base/kustomization.yaml": "resources:\n- a.yaml\n# - retired.yaml\n",
		"base/a.yaml":             v3("a", ""),
		"base/a.bu":               "variant: openshift",
		"base/retired.yaml":       v3("retired", ""),
		"prod/kustomization.yaml": "kind: Kustomization\nresources:\n- ../base\n- ../../elsewhere\nnamePrefix: prod-\n",
		"forgotten.bu":            "variant: openshift",
		"chrony.yaml.j2":          "{{ x }}",
		".old/b.yaml":             v3("b", ""),
		"policy.yaml":             "kind: MachineConfiguration",
	} {
		path := filepath.Join(dir, name)
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.Must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	problems := &problem.List{}
	loadPaths(t, []string{dir}, config.Options{}, problems)
	warnings := []string{
		"retired.yaml:2: warning*no Kustomization lists",
		"prod/kustomization.yaml:4: warning*elsewhere*not in the input",
		"prod/kustomization.yaml:5: warning*namePrefix*not applied",
		"forgotten.bu: warning*not in the image",
		"chrony.yaml.j2: warning*not in the image",
	}
	for _, want := range append(warnings, "notice*.old*nothing hidden", "policy.yaml:1: notice") {
		wantProblem(t, problems, want)
	}
	if problems.Count(problem.Warning) != len(warnings) || problems.Count(problem.Error) > 0 {
		t.Errorf("further problems:\n%s", report(problems))
	}
}

func TestAFolderMayHoldOtherToolsFiles(t *testing.T) {
	const chart = "kind: Deployment\n{{- if .Values.x }}\n"
	for _, c := range []struct {
		text  string
		named bool
		want  string
	}{
		{chart, false, "other.yaml:2: warning*names no MachineConfig*template"},
		{"password: !vault x\n", false, "other.yaml:1: warning*!vault"},
		{chart, true, "other.yaml:2: error*template"},
		{"kind: MachineConfig\n{{- if .Values.x }}\n", false, "other.yaml:2: error*template"},
		{"\xff\xfe[\x00", false, "other.yaml:1: error"},
	} {
		dir := t.TempDir()
		paths := []string{filepath.Join(dir, "a.yaml"), filepath.Join(dir, "other.yaml")}
		testkit.Must(t, os.WriteFile(paths[0], []byte(v3("a", "")), 0o644))
		testkit.Must(t, os.WriteFile(paths[1], []byte(c.text), 0o644))
		if !c.named {
			paths = []string{dir}
		}
		problems := &problem.List{}
		loadPaths(t, paths, config.Options{}, problems)
		wantProblem(t, problems, c.want)
		if problems.Count(problem.Error)+problems.Count(problem.Warning) != 1 {
			t.Errorf("further problems:\n%s", report(problems))
		}
	}
}
