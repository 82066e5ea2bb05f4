// Package live takes a native host to its staged deployment in the lightest
// safe way: under the running system, by a soft reboot, or by a reboot.
package live

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/remount"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Job is one move of a host.
type Job struct {
	Host *native.Host
	// Top is where the booted deployment is mounted, or "" for an offline host that is not.
	Top string
	// Services is nil for an offline host, which runs no steps and counts as healthy.
	Services Services
	// Check is the health check. units are those that the steps acted on.
	Check  func(ctx context.Context, d *sysroot.Deployment, units []string) error
	Record func(systemd.Event)
	// LeaveDrain keeps from a live switch for which a rule asks that the node be drained.
	LeaveDrain bool
}

// Outcome is the way to the staged deployment.
type Outcome struct {
	Action  disruption.Action `json:"action"`
	Steps   []disruption.Step `json:"steps"`
	Reasons []string          `json:"reasons"`
	// Switched is true once the host runs the deployment. Otherwise Action is still to come.
	Switched bool `json:"switched"`

	to *sysroot.Deployment
}

// Rebooting returns the Outcome of a host that has no lighter way.
func Rebooting(reason string) *Outcome {
	return &Outcome{Action: disruption.Reboot, Steps: []disruption.Step{}, Reasons: []string{reason}}
}

// Run makes the switch to the staged deployment, which has digest, if that can
// be done live. It returns nil if the host runs that deployment already.
func (j *Job) Run(ctx context.Context, digest string) (outcome *Outcome, err error) {
	err = j.Host.Switch(ctx, digest, func(w *native.Switch) error {
		changes, err := j.compare(w)
		if err != nil {
			outcome = Rebooting(fmt.Sprintf("the two images cannot be compared: %v", err))
			return nil
		}
		plan := changes.Plan()
		dirs := j.dirs(changes)
		j.adapt(&plan, w, dirs)
		outcome = &Outcome{Action: plan.Action, Steps: append([]disruption.Step{}, plan.Steps...), Reasons: append([]string{}, plan.Reasons...), to: w.To}
		if plan.Drain && j.LeaveDrain {
			outcome.Reasons = append(outcome.Reasons, "the policy asks that the node be drained")
			return nil
		}
		if plan.Drain {
			j.Host.Log.Warnf("the policy asks that the node be drained, which hostlayer does not do")
		}
		if !light(plan.Action) || j.Top == "" {
			return nil
		}
		err = (&move{Job: j, w: w, dirs: dirs, changes: changes, steps: plan.Steps}).run(ctx)
		outcome.Switched = err == nil
		return err
	})
	return outcome, err
}

func light(action disruption.Action) bool {
	return action == disruption.None || action == disruption.Live
}

func (j *Job) compare(w *native.Switch) (*disruption.Changes, error) {
	side := func(d *sysroot.Deployment) (disruption.Image, error) {
		if len(d.DiffIDs) == 0 {
			return disruption.Image{}, fmt.Errorf("deployment %d does not record its image's layers", d.Number)
		}
		image := layerfs.Image(j.Host.Root, d)
		contents, err := layers.ReadContents(func(name string) ([]byte, error) { return tree.Read(image, name) })
		return disruption.Image{Contents: contents, Layers: d.DiffIDs}, err
	}
	before, err := side(w.From)
	if err != nil {
		return nil, err
	}
	after, err := side(w.To)
	if err != nil {
		return nil, err
	}
	return disruption.Compare(before, after), nil
}

// dirs returns the directories to swap. The records in /usr differ in any two images.
func (j *Job) dirs(changes *disruption.Changes) []string {
	return slices.DeleteFunc(disruption.LiveDirs(), func(dir string) bool {
		return dir != "/etc" && dir != "/usr" &&
			!slices.ContainsFunc(changes.Paths, func(c disruption.Change[layers.Managed]) bool { return tree.Within(c.Name, dir) })
	})
}

// adapt makes the plan heavier where this host is not as its image describes it.
func (j *Job) adapt(plan *disruption.Plan, w *native.Switch, dirs []string) {
	reboot := func(reason string) {
		*plan = disruption.Plan{Action: disruption.Reboot, Drain: plan.Drain, Reasons: []string{reason}}
	}
	switch {
	case plan.Action == disruption.Reboot:
	case w.Interrupted:
		reboot("an earlier live switch did not finish")
	// Two overlays must not share an upper directory.
	case slices.Contains(j.Host.Root.InUse(), w.To.Number):
		reboot(fmt.Sprintf("deployment %d is still mounted from before a live switch", w.To.Number))
	// Only --force gets here. The plan has no steps for the local edits that it undoes.
	case light(plan.Action) && j.drifted(w.From):
		reboot("the host has drifted, and services may run on the edited files")
	case light(plan.Action) && j.Top != "":
		for _, dir := range dirs {
			node, _ := layerfs.Image(j.Host.Root, w.To).Lstat(dir)
			if m := remount.Holder(filepath.Join(j.Top, dir)); m == nil || m.FSType != "overlay" || m.Source != "hostlayer" || node.Type != layers.TypeDir {
				reboot("this host cannot swap " + dir + ": that takes Linux 5.12, and a directory of both images that no other mount covers")
			}
		}
	}
}

func (j *Job) drifted(d *sysroot.Deployment) bool {
	findings, err := drift.Check(j.Host.Root, d)
	return err != nil || len(findings) > 0
}

// Restarter ends a running system.
type Restarter interface {
	Reboot(context.Context) error
	SoftReboot(context.Context) error
}

// Restart starts the soft reboot or the reboot that is still to come.
func (o *Outcome) Restart(ctx context.Context, root *sysroot.Root, manager Restarter) error {
	// The shutdown's SIGTERM may overtake systemd's answer.
	ctx = context.WithoutCancel(ctx)
	if o.Action != disruption.SoftReboot {
		return manager.Reboot(ctx)
	}
	// hostlayer-next-root.service mounts the root, once all else has stopped.
	note := root.RunPath(sysroot.NextRootFile)
	err := os.MkdirAll(filepath.Dir(note), 0o700)
	if err == nil {
		err = sysroot.WriteDocument(note, &sysroot.NextRoot{Format: sysroot.FormatVersion, Number: o.to.Number, Digest: o.to.Digest})
	}
	if err == nil {
		err = manager.SoftReboot(ctx)
	}
	if err != nil {
		_ = os.Remove(note)
	}
	return err
}
