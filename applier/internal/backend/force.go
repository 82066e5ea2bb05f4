package backend

import (
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// TakeForceFile sets Force if the force file is there, and removes the file unless this is
// a dry run. A real apply calls it first under its lock, so that the file never outlives
// the run it was meant for.
func (o *ApplyOptions) TakeForceFile(root *sysroot.Root, log *notice.Log) error {
	if o.DryRun {
		o.Force = o.Force || drift.ForcePresent(root)
		return nil
	}
	forced, err := drift.ConsumeForce(root)
	if err != nil {
		return err
	}
	if forced {
		log.Infof("found and removed the force file, which lets this one apply through")
		o.Force = true
	}
	return nil
}
