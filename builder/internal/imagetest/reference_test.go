package imagetest

import (
	"testing"

	"github.com/hostlayer/hostlayer/internal/manual/reference"
)

func TestReferenceOfValidators(t *testing.T) {
	page := reference.New(t, "Validators")
	page.Printf("[`hostlayer test`](testing.md#validators) runs each one if a config sets a path that it reads.")
	rows := [][]string{{"Name", "Reads", "Command"}}
	for _, v := range validators {
		reads := reference.Code(v.paths...)
		if v.interpreters != nil {
			reads = "Scripts for " + reference.Code(v.interpreters...)
		}
		rows = append(rows, []string{reference.Code(v.name), reads, reference.Code(v.command)})
	}
	page.Table(rows)
	page.Check("reference-validators.md")
}
