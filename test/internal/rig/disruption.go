package rig

import (
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// DisruptionPolicy returns a MachineConfiguration. rules is YAML that goes below nodeDisruptionPolicy.
func DisruptionPolicy(rules string) string {
	return "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\nspec:\n  nodeDisruptionPolicy:\n" + indent(rules)
}

// Way is how a host gets to an image.
type Way struct {
	Action   string
	Steps    []struct{ Type, Unit string }
	Reasons  []string
	Drain    bool
	Switched bool
}

// Predict returns the way that `hostlayer diff` names.
func (p *Pipeline) Predict(from, to Image) Way {
	p.t.Helper()
	return Decode[Way](p.t, testkit.Run(p.t, Builder(p.t), "diff", "--json", "--tls-verify=false", "--cache-dir", p.CacheDir, from.Image, to.Image).Want(p.t, 0).Stdout)
}

// Taken returns the way from the output of `apply --now --json`.
func Taken(t testing.TB, result testkit.Result) Way {
	t.Helper()
	return Decode[struct{ Way Way }](t, result.Want(t, 0).Stdout).Way
}
