package tool

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// carousel is rpm-ostree's rollback: the deployment behind the booted one goes first, or else the booted one.
type carousel struct {
	Tool
	order []string
}

func (c *carousel) State(context.Context) (*State, error) {
	return &State{RollbackQueued: c.order[0] != "booted"}, nil
}

func (c *carousel) Swap(context.Context) error {
	i := min(slices.Index(c.order, "booted")+1, len(c.order)-1)
	c.order = slices.Concat(c.order[i:i+1], c.order[:i], c.order[i+1:])
	return nil
}

func TestStayGetsPastAPinnedDeployment(t *testing.T) {
	host := &carousel{order: []string{"queued", "booted", "pinned"}}
	testkit.Must(t, Stay(t.Context(), host, &State{RollbackQueued: true}))
	if host.order[0] != "booted" {
		t.Errorf("the boot order is %q", host.order)
	}
}

func TestBootcDropsItsOwnRollbackDeployment(t *testing.T) {
	booted, old := strings.Repeat("a", 64), strings.Repeat("b", 64)
	run, calls := scripted(t, map[string]string{"bootc": "exit 2", "ostree": `test "$2" != status || printf '%s\n' ` +
		`'* os ` + booted + `.0' '    Version: 2' '  other ` + old + `.0' '    Pinned: yes' '  os ` + old + `.0 (rollback)'`})
	testkit.Must(t, bootc{run: run}.Clean(t.Context(), &Deployment{Stateroot: "os", Checksum: old}))
	if got := calls(); !strings.Contains(got, "ostree admin undeploy 2") || !strings.Contains(got, "ostree admin cleanup") {
		t.Errorf("the calls were %q", got)
	}
	if err := (bootc{run: run}).Clean(t.Context(), &Deployment{Stateroot: "os", Checksum: old, Serial: 1}); err == nil || strings.Contains(calls(), "undeploy") {
		t.Errorf("an unlisted deployment leads to %v", err)
	}
}
