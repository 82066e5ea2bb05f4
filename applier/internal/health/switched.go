package health

import (
	"context"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// Switched checks d after a live switch as its boot would, and leaves the
// consequences to the caller. The units that the switch acted on count as changed.
func (b Boot) Switched(ctx context.Context, d *sysroot.Deployment, units []string) error {
	check, err := b.prepare(d)
	if err != nil {
		return err
	}
	if check.Changes == nil {
		check.Changes = Changes{}
	}
	for _, unit := range units {
		check.Changes[unit] = true
	}
	return check.Run(ctx)
}

// AwaitVerdict returns once the check of this boot has ended. Its verdict would otherwise go to the next deployment.
func (b Boot) AwaitVerdict(ctx context.Context) error {
	for said := false; ; said = true {
		units, err := b.Check.Systemd.Units(ctx)
		if err != nil || !units[ownUnit].Queued {
			return err
		}
		if !said {
			b.Host.Log.Infof("waiting for the health check of this boot")
		}
		select {
		case <-time.After(defaultInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
