package update

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// The refusals that the command line has advice for.
var (
	ErrFailedBefore  = errors.New("failed before")
	ErrDrifted       = errors.New("drifted")
	ErrDriftUnknown  = errors.New("the check for drift failed")
	ErrHasBootloader = errdefs.Errorf(errdefs.BadInput, "this host has a boot loader, which would never start an image that is staged without it")
	ErrEntryLost     = errors.New("the booted deployment has lost its boot entry")
)

// checkManaged refuses a command that would work against the Machine Config Operator.
func checkManaged(s *backend.State, command string) error {
	if s.MCO == "" {
		return nil
	}
	return errdefs.With(errdefs.BadInput, &backend.ManagedError{Command: command, Sign: s.MCO})
}

// checkDrift turns the result of a check for drift into the reason, if any, not to apply an image.
func checkDrift(findings []drift.Finding, err error) error {
	if err != nil {
		return errdefs.Mark(ErrDriftUnknown, fmt.Errorf("check for drift: %w", err))
	}
	if len(findings) == 0 {
		return nil
	}
	const shown = 3
	var names []string
	for _, finding := range findings[:min(shown, len(findings))] {
		names = append(names, textdiff.Line(finding.Path))
	}
	text := "the host has drifted from its booted image at " + strings.Join(names, ", ")
	if len(findings) > shown {
		text += fmt.Sprintf(" and %d more", len(findings)-shown)
	}
	return errdefs.With(errdefs.Drift, errdefs.Mark(ErrDrifted, errors.New(text)))
}

// step is what an apply has to do.
type step int

const (
	// stage makes a new deployment.
	stage step = iota + 1
	// keep leaves the staged deployment in place.
	keep
	// stay calls off whatever is staged.
	stay
)

// decideApply picks the step that makes wanted the next image to boot.
func decideApply(s *backend.State, wanted *backend.Deployment, force bool) (step, error) {
	staged := s.Staged.Holds(wanted)
	switch {
	// A deployment that was staged by force stays, though it has the booted image.
	case s.Booted.Holds(wanted) && !force && (!staged || !s.Staged.Applied || s.TriesArguments):
		return stay, nil
	// A queued rollback brings its old /etc along, where a forced apply wants the image's.
	case staged && !s.Staged.CutOff && !s.Staged.Unfit && (!s.RollbackQueued || !force && fallback(s) != nil):
		return keep, nil
	}
	if failed := banned(s, wanted); failed != nil && !force && (!staged || s.RollbackQueued) {
		return 0, errdefs.Mark(ErrFailedBefore, fmt.Errorf("%s failed on this host before: %s", wanted.Digest, failed.Cause))
	}
	return stage, nil
}

// isDownloaded reports whether ref is the name of the download, or its digest in the same place.
func isDownloaded(s *backend.State, ref registry.Ref) bool {
	d := s.Downloaded
	if d == nil {
		return false
	}
	from, err := registry.Parse(d.Image)
	named := ref.Digest != "" && (ref.Digest.String() == d.Digest || ref.Digest.String() == d.IndexDigest)
	return err == nil && (from == ref || named && from.Transport == ref.Transport && from.Name == ref.Name)
}

// banned returns the last failure that an image was to blame for, or nil.
func banned(s *backend.State, image *backend.Deployment) *backend.Deployment {
	for _, failed := range slices.Backward(s.Banned) {
		if failed.Holds(image) && slices.Contains(s.Retry, failed.Number) {
			break
		} else if failed.Holds(image) {
			return &failed
		}
	}
	return nil
}

// earnsRetry reports whether an update that failed only for the registry is tried
// again: once, and only if the previous deployment gets no answer either.
func earnsRetry(earlier []backend.Deployment, failed *backend.Deployment, outage bool) bool {
	return outage && !slices.ContainsFunc(earlier, func(d backend.Deployment) bool { return d.Digest == failed.Digest })
}

// fallback returns the rollback deployment, unless that is known not to work.
func fallback(s *backend.State) *backend.Slot {
	if s.Rollback == nil || s.Rollback.Cause != "" {
		return nil
	}
	return s.Rollback
}

// overruled says why an unattended upgrade must leave the tag's image alone, or
// returns "". It never undoes what a person has decided.
func overruled(s *backend.State, tag *backend.Deployment, restarts bool) string {
	back := fallback(s)
	switch {
	case s.RollbackQueued && back != nil:
		return "a rollback is staged: reboot, or apply the booted image to call it off"
	case s.Staged != nil && !s.Staged.Holds(tag) && s.Staged.Image != tag.Image:
		return fmt.Sprintf("%s is staged, which is not the followed tag: reboot, or apply %s", textdiff.Line(s.Staged.Image), textdiff.Line(tag.Image))
	case s.TriesArguments && !s.Booted.Holds(tag):
		return "other kernel arguments are staged: reboot, or apply the booted image to call them off"
	case rejected(s, tag):
		return fmt.Sprintf("the host was rolled back from %s: move the tag on, or apply it", tag.Digest)
	// An image that ostree lost at shutdown is not banned. With a reboot after each try, that would be a loop.
	case restarts && s.Failed.Holds(tag) && !s.Staged.Holds(tag) && !s.Booted.Holds(tag) && !slices.Contains(s.Retry, s.Failed.Number):
		return fmt.Sprintf("%s failed on this host: %s; apply it to try again", tag.Digest, s.Failed.Cause)
	}
	return ""
}

// timerUnstages reports whether a tag that names the booted image has anything to
// call off or to answer. Other kernel arguments, staged or failed, wait for a person.
func timerUnstages(s *backend.State) bool {
	return !s.TriesArguments && (s.Staged != nil || s.Failed != nil && !s.Booted.Holds(s.Failed))
}

// rolledBackFrom reports whether the rollback deployment is one that the host has turned away from.
func rolledBackFrom(s *backend.State) bool { return s.Rollback.Number > s.Booted.Number }

// rejected reports whether a person has rolled back from an image, and has not chosen it since.
func rejected(s *backend.State, image *backend.Deployment) bool {
	if s.Booted.Holds(image) || s.Staged.Holds(image) {
		return false
	}
	return slices.Contains(s.Rejected, image.Digest) || fallback(s).Holds(image) && rolledBackFrom(s)
}

// withdrawn reports whether the staged update came from the tag, which now names
// another image. That may be nil, for none that the host would take.
func withdrawn(s *backend.State, tag string, image *backend.Deployment) bool {
	return s.Staged != nil && !s.RollbackQueued && s.Staged.Image == tag && !s.Booted.Holds(&s.Staged.Deployment) && (image == nil || !s.Staged.Holds(image))
}

// goesBack reports whether taking an image would undo an update, which only the registry itself may ask for.
func goesBack(s *backend.State, image *backend.Deployment) bool {
	if s.Booted.Holds(image) {
		return s.Staged != nil && !s.Staged.Holds(image)
	}
	return !s.Staged.Holds(image) && (slices.Contains(s.Left, image.Digest) || fallback(s).Holds(image) || s.Staged != nil && banned(s, image) != nil)
}

// findDeployment returns the deployment with a number, or the booted one for nil.
func findDeployment(s *backend.State, number *int) (*backend.Slot, error) {
	if number == nil && s.Booted != nil {
		return s.Booted, nil
	} else if number == nil {
		return nil, backend.ErrNotBooted
	}
	var known []string
	for _, d := range s.Deployments {
		if d.Number == *number {
			return d, nil
		}
		known = append(known, strconv.Itoa(d.Number))
	}
	return nil, errdefs.Errorf(errdefs.BadInput, "there is no deployment %d: this host has %s", *number, strings.Join(known, ", "))
}

// rollbackTarget returns where a rollback goes: to the deployment with a number, or for nil to the rollback deployment.
func rollbackTarget(s *backend.State, number *int) (*backend.Slot, error) {
	if number == nil {
		return s.Rollback, checkRollback(s)
	}
	d, err := findDeployment(s, number)
	switch {
	case err != nil || d.Reachable && s.Booted != nil:
		return d, err
	case s.Booted != nil && d.Number == s.Booted.Number:
		return nil, errdefs.Errorf(errdefs.BadInput, "deployment %d is the booted one: to call off what is staged, apply its image", d.Number)
	}
	if s.Staged != nil && d.Number == s.Staged.Number {
		return nil, fmt.Errorf("deployment %d is the staged update: reboot to start it", d.Number)
	}
	return nil, fmt.Errorf("deployment %d has not booted healthy, or this host's tools cannot start it: apply its image, %s", d.Number, d.Image)
}

// checkPin refuses to keep a deployment that no rollback could go to.
func checkPin(s *backend.State, d *backend.Slot) error {
	booted := s.Booted != nil && d.Deployment == s.Booted.Deployment
	if d.Pinned || d.Reachable || booted && !s.Trial || d.Healthy && !booted {
		return nil
	}
	return fmt.Errorf("deployment %d has not passed its health check, so there is nothing to return to: pin it once it has", d.Number)
}

// checkArguments refuses a change of kernel arguments that would share its trial with something else.
func checkArguments(s *backend.State) error {
	switch {
	case s.Booted == nil:
		return backend.ErrNotBooted
	case s.Checking:
		return errors.New("the booted deployment has no verdict yet: wait for its health check")
	case s.RollbackQueued || s.Staged != nil && !s.Booted.Holds(&s.Staged.Deployment):
		return fmt.Errorf("deployment %d is staged, and would be blamed for a bad argument: reboot first, or apply the booted image to call it off", s.Staged.Number)
	}
	return nil
}

// editArguments deletes, then appends. A bare key deletes the argument with any value, and what is there is not appended again.
func editArguments(present, appended, deleted []string) ([]string, error) {
	next := slices.Clone(present)
	for _, arg := range deleted {
		matches := func(other string) bool {
			return other == arg || strings.HasPrefix(other, arg+"=") && !strings.Contains(arg, "=")
		}
		if !slices.ContainsFunc(present, matches) {
			return nil, errdefs.Errorf(errdefs.BadInput, "%q is not among this host's own kernel arguments, which are %q: those of the image are changed in its configs", arg, kargs.Join(present))
		}
		next = slices.DeleteFunc(next, matches)
	}
	kept := slices.Clone(next)
	for _, arg := range appended {
		if !slices.Contains(kept, arg) {
			next = append(next, arg)
		}
	}
	_, hadRoot := kargs.Lookup(present, "root")
	if _, hasRoot := kargs.Lookup(next, "root"); hadRoot && !hasRoot {
		return nil, errdefs.Errorf(errdefs.BadInput, "the host cannot boot without root=: append another in the same command")
	}
	return next, nil
}

// checkRollback refuses a rollback that has nowhere to go.
func checkRollback(s *backend.State) error {
	const none = "no other deployment has booted healthy, so there is none to roll back to"
	switch {
	case s.Booted != nil && s.Rollback == nil && s.Staged != nil:
		return errors.New(none + "; to drop the staged update, apply the booted image")
	case s.Booted == nil || s.Rollback == nil:
		return errors.New(none + ": apply the image that you want")
	case fallback(s) == nil:
		return fmt.Errorf("the only other deployment, %s, failed on this host: %s\napply the image that you want", s.Rollback.Digest, s.Rollback.Cause)
	}
	return nil
}

// checkDropRollback refuses to remove a rollback deployment that the host may yet need.
func checkDropRollback(s *backend.State) error {
	switch {
	case s.Rollback == nil:
		return nil
	case s.RollbackQueued:
		return fmt.Errorf("deployment %d is staged by a rollback, so the next boot starts the rollback deployment: boot it, or apply the booted image to call the rollback off", s.Rollback.Number)
	case s.Rollback.Pinned:
		return fmt.Errorf("the rollback deployment is pinned: run `hostlayer-applier unpin %d` first", s.Rollback.Number)
	case s.Booted != nil && (s.Trial || s.Booted.Failure != "" && !s.Booted.Healthy && fallback(s) != nil):
		return fmt.Errorf("deployment %d has not passed its health check, and deployment %d is its only fallback: wait for the check, or roll back", s.Booted.Number, s.Rollback.Number)
	}
	return nil
}

// fallsBack reports whether a failed health check is to end in a reboot. Anywhere
// else the host stays up, so that it never loops.
func fallsBack(s *backend.State) bool { return s.Trial && !s.FixedOrder && fallback(s) != nil }

// chooseWay makes the images' plan heavier where the host is not as its image describes it.
func chooseWay(s *backend.State, plan disruption.Plan, d *backend.Difference, drifted func() bool) disruption.Plan {
	var reason string
	switch {
	case plan.Action == disruption.Reboot:
	case s.Interrupted:
		reason = "an earlier live switch did not finish"
	case d.NoSoftReboot != "":
		reason = d.NoSoftReboot
	case plan.Action == disruption.SoftReboot:
	// Only a forced apply gets here. The plan has no steps for the local edits that it undoes.
	case drifted():
		reason = "the host has drifted, and services may run on the edited files"
	default:
		reason = d.NoSwitch
	}
	if reason == "" {
		return plan
	}
	return disruption.Plan{Action: disruption.Reboot, Drain: plan.Drain, Reasons: []string{reason}}
}

// summarize returns a host's status. The gravest reason comes first, and the others follow in the message.
func summarize(s *backend.State, badSettings error, findDrift func() ([]drift.Finding, error)) *backend.Status {
	status := &backend.Status{State: backend.Done, Booted: s.Booted.Describe(), Staged: s.Staged.Describe(), Rollback: fallback(s).Describe(), Failed: s.Failed}
	status.Deployments = []backend.Listed{}
	for _, d := range s.Deployments {
		status.Deployments = append(status.Deployments, backend.Listed{Deployment: d.Deployment, Pinned: d.Pinned})
	}
	if d := s.Downloaded; d != nil {
		status.Downloaded = &backend.Download{Image: d.Image, Digest: d.Digest}
	}
	raise := func(state backend.Phase, reason backend.Reason, format string, args ...any) {
		status.State, status.Reason = state, reason
		status.Message = strings.TrimSuffix(fmt.Sprintf(format, args...)+". Also, "+status.Message, ". Also, ")
	}
	if s.Staged != nil {
		raise(backend.Working, backend.ReasonStaged, "deployment %d is staged and starts at the next boot", s.Staged.Number)
	}
	if s.Checking {
		raise(backend.Working, backend.ReasonChecking, "the health check of the booted deployment has no verdict yet")
	}
	if s.Failed != nil && !s.Superseded {
		next := "apply a fixed image, or the booted one to stay on it"
		if slices.Contains(s.Retry, s.Failed.Number) {
			next = "the registry did not answer the previous deployment either, so the image gets one more try"
		}
		raise(backend.Degraded, backend.ReasonRolledBack, "%s failed on this host and was rolled back: %s; %s", s.Failed.Digest, s.Failed.Cause, next)
	}
	// Damage outranks all else, since it may be the cause of it.
	defer func() {
		if len(s.Damage) > 0 && !s.Switching {
			raise(backend.Degraded, backend.ReasonDamaged, "%s; run `hostlayer-applier repair`", describeDamage(s.Damage))
		}
	}()
	switch {
	case s.Booted == nil:
		return status
	case s.Switching:
		// Drift means nothing meanwhile.
		raise(backend.Working, backend.ReasonSwitching, "a live switch is under way")
		return status
	case s.Interrupted:
		raise(backend.Degraded, backend.ReasonInterrupted, "a live switch did not finish, so services may run on the files of either image; reboot")
	}
	// After a rollback that left the host no better off, RolledBack says more.
	if s.Booted.Failure != "" && !s.Checking && status.State != backend.Degraded {
		raise(backend.Degraded, backend.ReasonUnhealthy, "the booted deployment failed its health check: %s; `hostlayer-applier health` checks again", s.Booted.Failure)
	}
	if findings, err := findDrift(); errors.Is(err, backend.ErrDamaged) {
		raise(backend.Degraded, backend.ReasonUnreadable, "the check for drift failed: %v; run `hostlayer-applier repair`", err)
	} else if err != nil {
		raise(backend.Degraded, backend.ReasonUnreadable, "the check for drift failed: %v", err)
	} else if len(findings) > 0 {
		raise(backend.Degraded, backend.ReasonDrift, "%v; `hostlayer-applier verify` shows how", checkDrift(findings, nil))
	}
	if s.Outdated != nil && s.MCO == "" {
		raise(backend.Degraded, backend.ReasonCannotUpdate, "%v", s.Outdated)
	}
	if badSettings != nil {
		raise(backend.Degraded, backend.ReasonCannotUpdate, "the applier cannot use its settings: %s", strings.ReplaceAll(badSettings.Error(), "\n", "; "))
	}
	return status
}

// describeDamage names the first damaged path, and counts the others.
func describeDamage(damage []backend.Damage) string {
	text := fmt.Sprintf("%s is damaged: %s", textdiff.Line(damage[0].Path), damage[0].Problem)
	if len(damage) > 1 {
		text += fmt.Sprintf(" (and %s)", notice.Count(len(damage)-1, "more path"))
	}
	return text
}
