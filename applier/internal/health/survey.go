package health

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/systemd"
)

// Survey is how a host's units fare at one moment. A unit in neither list has not shown how it does.
type Survey struct {
	// Ran holds the units that run well or have ended well, and Failing those that do not.
	Ran     []string `json:"ran,omitempty"`
	Failing []string `json:"failing,omitempty"`
}

// waitsForNetwork matches the units that fail on a network that is only slow. The registry's answer stands in for them.
var waitsForNetwork = []string{"*wait-online*.service"}

// unjudged matches the units whose end says nothing about an image: what hardware
// and logins make, and our own, which fail whenever the registry is down.
var unjudged = slices.Concat(waitsForNetwork, []string{"*.device", "*.scope", "*.slice", "*.target", "hostlayer-firstboot.service", "hostlayer-upgrade.service", "hostlayer-agent-command.service"})

// steady is how long a service that has restarted must have run to count as well.
const steady = time.Minute

// Update returns the survey of this moment. A unit that has stopped since, as in a shutdown, stays as s has it.
func (s Survey) Update(ctx context.Context, manager Manager) (Survey, error) {
	units, err := manager.Units(ctx)
	if err != nil {
		return s, err
	}
	well := map[string]bool{}
	for _, name := range s.Ran {
		well[name] = true
	}
	for _, name := range s.Failing {
		well[name] = false
	}
	for name, unit := range units {
		if matches(unjudged, name) || unit.Load == "not-found" {
			continue
		}
		if ok, known, err := runsWell(ctx, manager, unit); err != nil {
			return s, err
		} else if known {
			well[name] = ok
		}
	}
	var now Survey
	for _, name := range slices.Sorted(maps.Keys(well)) {
		if well[name] {
			now.Ran = append(now.Ran, name)
		} else {
			now.Failing = append(now.Failing, name)
		}
	}
	return now, nil
}

func runsWell(ctx context.Context, manager Manager, unit systemd.Unit) (well, known bool, err error) {
	switch {
	case unit.Active == "failed" || unit.Load == "bad-setting" || unit.Load == "error":
		return false, true, nil
	case !isService(unit.Name):
		return true, unit.Active == "active", nil
	}
	run, err := manager.LastRun(ctx, unit.Name)
	// A timer's task may need the network, and runs at a boot that follows a missed time.
	if err != nil || run.Ago == 0 || run.ByTimer {
		return false, false, err
	}
	service, err := manager.Service(ctx, unit.Name)
	switch {
	case service.Result != "success":
		return false, true, err
	case unit.Active == "activating" && !unit.Restarting():
		// One that hangs would fail every update.
		return false, run.Ago > DefaultDeadline, err
	}
	return service.Restarts == 0 || run.Ago > steady || unit.Restarting(), true, err
}
