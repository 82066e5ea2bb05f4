package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestReportOfARealRun(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod": "module sample\n",
		"mixed/a_test.go": `package a
			import "testing"
			func TestPasses(t *testing.T) { t.Log("chatter") }
			func TestFails(t *testing.T)  { t.Error("the cause") }
			func TestOne(t *testing.T)    { t.Log("chatter"); t.Skip("needs root") }
			func TestTwo(t *testing.T)    { t.Run("part", func(t *testing.T) { t.Skip("needs root") }) }
			func TestMute(t *testing.T)   { t.SkipNow() }`,
		"exits/a_test.go": `package a
			import ("os"; "testing")
			func TestExits(t *testing.T) { println("last words"); os.Exit(3) }`,
		"broken/a_test.go": "package a\nvar _ = missing\n",
	} {
		testkit.Must(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	cmd := exec.Command("go", "test", "-json", "-vet=off", "./...")
	cmd.Dir = dir
	var out strings.Builder
	testkit.Must(t, report(&out, strings.NewReader(testkit.RunCommand(t, cmd).Want(t, 1).Stdout)))

	got := out.String()
	for _, phrase := range []string{"the cause", "FAIL: TestFails", "last words", "undefined: missing"} {
		if !strings.Contains(got, phrase) {
			t.Errorf("the report lacks %q:\n%s", phrase, got)
		}
	}
	const end = "2 passed, 2 failed, 3 skipped\n    2  needs root\n    1  no reason given\n"
	if !strings.HasSuffix(got, end) || strings.Contains(got, "chatter") {
		t.Errorf("want no log of a test that did not fail, and the end %q:\n%s", end, got)
	}
}
