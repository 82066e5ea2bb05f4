package cli

import (
	"testing"

	"github.com/hostlayer/hostlayer/internal/manual/reference"
)

func TestReferenceOfCommands(t *testing.T) {
	const api = "operator/internal/api."
	page := reference.New(t, "hostlayer-operator")
	page.Commands(New(), nil)
	page.Printf("## Resources")
	page.Printf("You write a %s, and the operator a %s for each node.", page.Link(api+"HostPool"), page.Link(api+"HostNode"))
	page.Types()
	page.Check("reference-operator.md")
}
