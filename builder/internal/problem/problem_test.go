package problem_test

import (
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestIgnore(t *testing.T) {
	at := problem.Place{File: "configs/web/app.yaml", Line: 3, Config: "50-app"}
	for rule, left := range map[string]int{
		"secret": 0, "config": 1,
		"secret:/etc/app/tls/key.pem": 0, "secret:/etc/app/*": 0, "secret:*.pem": 0, "secret:key.pem": 0, "secret:/etc/**/key.pem": 0,
		"secret:./configs/*": 0, "secret:app.yaml": 0, "secret:50-*": 0,
		"secret:/etc/app": 1, "secret:/usr/*": 1, "secret:*.crt": 1,
	} {
		var problems problem.List
		problems.Report(problem.Secret, at, "/etc/app/tls/key.pem", "a key")
		problems.Errorf(at, "an error")
		testkit.Must(t, problems.Ignore.Set(rule))
		if problems.Count(problem.Warning) != left || problems.Count(problem.Error) != 1 {
			t.Errorf("%s leaves %v", rule, problems.All())
		}
	}
}

func TestBadIgnoreRules(t *testing.T) {
	for rule, want := range map[string]string{
		"secrets": "did you mean secret?", "": "no check", "secret:[": "no pattern", "secret:": "no pattern",
	} {
		if err := new(problem.Ignores).Set(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", rule, err, want)
		}
	}
}
