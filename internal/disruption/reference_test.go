package disruption

import (
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/manual/reference"
	"github.com/hostlayer/hostlayer/layers"
)

func TestReferenceOfTheDefaultPolicy(t *testing.T) {
	page := reference.New(t, "The default disruption policy")
	page.Printf("These are the MCO's rules. Each applies unless [your policy](review.md#the-policy) has the same path or name. A host skips a step whose unit it lacks.")
	table := defaults()
	rows := [][]string{{"Path or unit", "Steps"}}
	for _, rule := range slices.Concat(table.Files, table.Units, []layers.Rule{{Name: "sshkey", Steps: table.SSHKey}}) {
		var steps []string
		for _, step := range rule.Steps {
			steps = append(steps, strings.TrimSpace(string(step.Type)+" "+step.Unit))
		}
		rows = append(rows, []string{reference.Code(rule.Name), strings.Join(steps, ", ")})
	}
	page.Table(rows)
	page.Check("reference-policy.md")
}
