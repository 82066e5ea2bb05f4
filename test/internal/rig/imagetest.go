package rig

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// TestResult is one of the results that `hostlayer test --json` prints.
type TestResult struct {
	Name, Outcome, Output string
	Blame                 []struct{ Config, Path string }
}

// TestReport is all of them.
type TestReport struct {
	Results []TestResult
	t       testing.TB
}

// ImageTest returns the command `hostlayer test --json` with args. When the test ends, its TMPDIR must be empty.
func ImageTest(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	scratch := t.TempDir()
	t.Cleanup(func() {
		if left := TreeAt(t, scratch).Names("/"); len(left) > 0 {
			t.Errorf("hostlayer test %q left %v", args, left)
		}
	})
	cmd := exec.Command(Builder(t), append([]string{"test", "--json", "--tls-verify=false"}, args...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
	return cmd
}

// Tested runs an ImageTest, which must exit with code.
func Tested(t testing.TB, cmd *exec.Cmd, code int) TestReport {
	t.Helper()
	report := Decode[TestReport](t, testkit.RunCommand(t, cmd).Want(t, code, `"results"`).Stdout)
	report.t = t
	return report
}

// Want checks that a test ended so and printed each phrase, and returns its result.
func (r TestReport) Want(name, outcome string, phrases ...string) TestResult {
	r.t.Helper()
	for _, result := range r.Results {
		if result.Name != name {
			continue
		}
		if result.Outcome != outcome {
			r.t.Errorf("%s is %s, want %s:\n%s", name, result.Outcome, outcome, result.Output)
		}
		for _, phrase := range phrases {
			if !strings.Contains(result.Output, phrase) {
				r.t.Errorf("the output of %s lacks %q:\n%s", name, phrase, result.Output)
			}
		}
		return result
	}
	r.t.Errorf("there is no result %s in %+v", name, r.Results)
	return TestResult{}
}
