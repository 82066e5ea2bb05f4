package health

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/systemd"
)

const (
	// Unit runs the check at each boot.
	Unit = "hostlayer-health.service"
	goal = "multi-user.target"
)

// finding is what one look at the units shows: a verdict, an obstacle that may pass, or neither.
type finding struct {
	verdict  error
	obstacle string
	// unchanged is true if it is about a unit that the update did not touch.
	unchanged bool
}

func (w *watch) look(ctx context.Context) (finding, error) {
	units, err := w.Systemd.Units(ctx)
	if err != nil {
		return finding{}, err
	}
	// Units that fail as they are stopped say nothing about the update.
	if shutdown := units["shutdown.target"]; shutdown.Queued || shutdown.Active == "active" {
		return finding{verdict: ErrInterrupted}, nil
	}
	watched := slices.DeleteFunc(slices.Sorted(maps.Keys(units)), func(name string) bool { return !w.watches(name) })
	for _, name := range watched {
		cause := w.failure(ctx, units[name])
		if cause == "" {
			continue
		}
		found := finding{verdict: fmt.Errorf("%s, which this update changed, %s", name, cause)}
		if !w.Changes.Has(name) {
			found = finding{verdict: fmt.Errorf("%s, which ran before this update, %s", name, cause), unchanged: true}
		}
		// The verdict goes into the boot entry. Without that partition, the bad image would boot again.
		if units["boot.mount"].Queued {
			found.verdict, found.obstacle = nil, found.verdict.Error()
		}
		return found, nil
	}
	if target := units[goal]; target.Active != "active" && !target.Queued {
		return finding{obstacle: goal + " was not reached"}, nil
	}
	seen := map[string]bool{}
	if blocker, err := w.blocker(ctx, units, goal, seen); blocker != "" || err != nil {
		return finding{obstacle: goal + " was not reached: " + blocker + " is still starting", unchanged: !w.Changes.Has(blocker)}, err
	}
	var found finding
	for _, name := range watched {
		obstacle, err := w.obstacleOf(ctx, units, name, seen)
		if err != nil {
			return finding{}, err
		}
		if found.obstacle == "" {
			found = finding{obstacle: obstacle, unchanged: !w.Changes.Has(name)}
		}
	}
	return found, nil
}

// watches reports whether a failure of the unit would be the update's fault.
func (w *watch) watches(name string) bool {
	if name == Unit || matches(w.Ignore, name) || slices.Contains(w.Before.Failing, name) {
		return false
	}
	return w.Changes.Has(name) && (len(w.Before.Ran) == 0 || !matches(waitsForNetwork, name)) || slices.Contains(w.Before.Ran, name)
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// A name may have a backslash of its own.
		matched, _ := path.Match(pattern, name)
		return matched || pattern == name
	})
}

// failure says how a unit has failed for good, or returns "".
func (w *watch) failure(ctx context.Context, unit systemd.Unit) string {
	switch {
	case unit.Load == "bad-setting" || unit.Load == "error":
		return "cannot be loaded (" + unit.Load + ")"
	case unit.Active != "failed" || unit.Restarting() || unit.Queued:
		return ""
	case isService(unit.Name):
		if service, err := w.Systemd.Service(ctx, unit.Name); err == nil {
			return "failed (" + service.Result + ")"
		}
	}
	return "failed"
}

// blocker returns a unit whose job holds up name's. Jobs that wait for the check
// itself, as those after boot-complete.target do, cannot be waited for in turn.
func (w *watch) blocker(ctx context.Context, units map[string]systemd.Unit, name string, seen map[string]bool) (string, error) {
	if name == Unit || !units[name].Queued || seen[name] {
		return "", nil
	}
	seen[name] = true
	if units[name].Active == "activating" {
		return name, nil
	}
	after, err := w.Systemd.Related(ctx, name, systemd.After)
	if err != nil {
		return "", err
	}
	after = slices.DeleteFunc(slices.Clone(after), func(earlier string) bool { return !units[earlier].Queued })
	if len(after) == 0 {
		return name, nil
	}
	for _, earlier := range after {
		if blocker, err := w.blocker(ctx, units, earlier, seen); blocker != "" || err != nil {
			return blocker, err
		}
	}
	return "", nil
}

// obstacleOf says why a watched unit that has not failed is not well either.
func (w *watch) obstacleOf(ctx context.Context, units map[string]systemd.Unit, name string, seen map[string]bool) (string, error) {
	unit := units[name]
	if isService(name) && unit.Active != "inactive" {
		service, err := w.Systemd.Service(ctx, name)
		if err != nil {
			return "", err
		}
		if service.Restarts > w.restarts[name] {
			w.restarted, w.restartedAt = name, time.Now()
		}
		w.restarts[name] = service.Restarts
		if unit.Restarting() {
			// Restart=always with a long pause is a way to run a task regularly.
			if service.Result == "success" {
				return "", nil
			}
			return fmt.Sprintf("%s keeps restarting (%s)", name, service.Result), nil
		}
	}
	switch {
	case unit.Active == "activating":
		return name + " is still starting", nil
	case unit.Queued:
		blocker, err := w.blocker(ctx, units, name, seen)
		if blocker == "" {
			return "", err
		}
		return name + " has not started: the job of " + blocker + " has not ended", nil
	case unit.Active == "inactive":
		return w.failedRequirement(ctx, units, name)
	}
	return "", nil
}

// failedRequirement finds a unit that was to start and never did, which systemd does not call failed.
func (w *watch) failedRequirement(ctx context.Context, units map[string]systemd.Unit, name string) (string, error) {
	required, err := w.Systemd.Related(ctx, name, systemd.Requires)
	i := slices.IndexFunc(required, func(other string) bool { return units[other].Active == "failed" || units[other].Load == "not-found" })
	if i < 0 {
		return "", err
	}
	wanting, err := w.Systemd.Related(ctx, name, systemd.WantedBy)
	if !slices.ContainsFunc(wanting, func(other string) bool { return units[other].Active == "active" || units[other].Queued }) {
		return "", err
	}
	return name + " has not started: it requires " + required[i] + ", which failed or is missing", nil
}

func isService(name string) bool { return strings.HasSuffix(name, ".service") }
