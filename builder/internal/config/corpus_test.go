package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	ign "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// brokenText finds, without the loader, the faults that a file's text gives away.
var brokenText = regexp.MustCompile(`(?m)mode: [67][0-7][0-7]\s*$|base64,[$<{]|^\s*inline:|^\s*(- )?(name|path|source|version|\S+/role): "?(data:,)?[\w-]*([$<]|\{\{)|^\s*contents: "?data:`)

// soundFault lists the errors that a file may get even though brokenText finds nothing.
var soundFault = regexp.MustCompile(`version is missing|also declared on line|also on line|must be (a map|a list|text)|wrong depth|would be lost|not a data, http|not absolute|placeholder`)

// stricter lists the errors for files that Ignition takes, and garbles.
var stricter = regexp.MustCompile(`key is also on line|contents: \{\{.* is an unexpanded placeholder`)

// TestCorpus reads real files, and compares with Ignition's parser where that takes them.
func TestCorpus(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testkit.Shared(t, "corpus"), "*", "*"))
	testkit.Must(t, err)
	loaded, compared := 0, 0
	for _, path := range paths {
		data, err := os.ReadFile(path)
		testkit.Must(t, err)
		in, problems := loadAnyPool(t, path)
		name := filepath.Base(path)
		want, accepted := parseWithIgnition(data)
		switch failed := problems.Count(problem.Error) > 0; {
		case strings.Contains(path, "/templates/"), strings.HasPrefix(name, "wrapped-"), strings.HasPrefix(name, "pool-"), brokenText.Match(data):
			if !failed {
				t.Errorf("%s is broken, and loads", path)
			}
		case failed:
			for _, p := range problems.All() {
				if p.Severity == problem.Error && (!soundFault.MatchString(p.Message) || p.File != path || p.Line == 0) {
					t.Errorf("unexpected: %s", p)
				}
			}
			if accepted && !stricter.MatchString(report(problems)) {
				t.Errorf("Ignition takes %s, but:\n%s", path, report(problems))
			}
		default:
			loaded++
			if accepted {
				compared++
				sameConfig(t, path, in.Ignition(), want)
			}
		}
	}
	t.Logf("%d files, %d loaded, %d compared", len(paths), loaded, compared)
	if loaded < 190 || compared < 90 {
		t.Errorf("only %d files loaded, and %d were compared", loaded, compared)
	}
}

func loadAnyPool(t *testing.T, path string) (in *config.Input, problems *problem.List) {
	for _, pool := range []string{"", "worker", "master"} {
		problems = &problem.List{}
		in = loadPaths(t, []string{path}, config.Options{Pool: pool, Offline: true, Provisioning: true}, problems)
		if !regexp.MustCompile("several roles|belongs to the pool").MatchString(report(problems)) {
			break
		}
	}
	return in, problems
}

// parseWithIgnition reads a file of one MachineConfig that draws no complaint from Ignition.
func parseWithIgnition(data []byte) (types.Config, bool) {
	var object struct{ Spec struct{ Config any } }
	if yaml.Unmarshal(data, &object) != nil || len(regexp.MustCompile(`kind"?: "?MachineConfig\b`).FindAll(data, 2)) != 1 {
		return types.Config{}, false
	}
	raw, err := json.Marshal(object.Spec.Config)
	if err != nil {
		return types.Config{}, false
	}
	parsed, found, err := ign.ParseCompatibleVersion(raw)
	return parsed, err == nil && len(found.Entries) == 0
}

func sameConfig(t *testing.T, path string, got, want types.Config) {
	t.Helper()
	want.KernelArguments = types.KernelArguments{}
	gotText, err := config.Marshal(got, true)
	testkit.Must(t, err)
	wantText, err := config.Marshal(want, true)
	testkit.Must(t, err)
	if string(gotText) != string(wantText) {
		t.Errorf("%s: Ignition reads\n%s\nand not\n%s", path, wantText, gotText)
	}
}
