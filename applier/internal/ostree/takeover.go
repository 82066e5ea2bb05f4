package ostree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/internal/durable"
)

const (
	// adoptedFile, in runDir, ends the health check's wait. It holds the error, if there was one.
	adoptedFile  = "adopted"
	waitInterval = 200 * time.Millisecond
)

// Adoption is the outcome of Adopt.
type Adoption struct {
	// Changed lists the paths in /etc that were given another version.
	Changed   []string `json:"changed"`
	Rebooting bool     `json:"rebooting"`
}

// Adopt makes /etc and the state files those of the booted image, early in a
// boot. Systemd has read the old /etc by then, so a change there leads to one
// more boot, though never twice in a row.
func (h *Host) Adopt(ctx context.Context, reboot func(context.Context) error) (*Adoption, error) {
	result := &Adoption{Changed: []string{}}
	again, err := h.adopt(ctx, result)
	if again {
		h.Log.Infof("rebooting once more, so that the host starts with the image's /etc")
		// The shutdown's SIGTERM may overtake systemd's answer, which is then no refusal.
		if err = reboot(context.WithoutCancel(ctx)); err == nil || ctx.Err() != nil {
			result.Rebooting = true
			return result, nil //nolint:nilerr // the reboot is under way
		}
	}
	var outcome []byte
	if err != nil {
		outcome = []byte(err.Error())
	}
	return result, errors.Join(err, durable.WriteFile(filepath.Join(h.Root.Run, runDir, adoptedFile), outcome, 0o600))
}

func (h *Host) adopt(ctx context.Context, result *Adoption) (reboot bool, err error) {
	past, err := h.readHistory()
	if err != nil {
		return false, err
	}
	if past.Arrival == "" {
		past.Arrival = h.arrival()
		h.saveIfPossible(past)
	}
	if stamp := h.shutdownFailure(); len(stamp) > 0 {
		_ = os.WriteFile(h.path(keptStamp), stamp, 0o600) // The journal has it too.
	}
	system, err := adopt.Open(h.Root.Top, h.Log)
	if err != nil {
		return false, err
	}
	bootID, err := h.bootID()
	if err != nil {
		return false, err
	}
	renew := past.Update != nil && past.Update.Renew && past.Update.Boot != bootID
	changed, err := system.Adopt(ctx, renew)
	if result.Changed = append(result.Changed, changed...); err != nil {
		return false, err
	}
	reboot = len(changed) > 0 && system.BootsAgain() && (renew || past.Rebooted != system.State.Deployment)
	if len(changed) > 0 && !reboot {
		h.Log.Warnf("what has already read these files sees the image's versions at the next boot")
	}
	if renew {
		past.Update = nil
	}
	switch {
	case reboot:
		// Without this note, the reboots might never end.
		past.Rebooted = system.State.Deployment
		err = h.save(past)
	case renew || len(changed) == 0 && past.Rebooted != "":
		past.Rebooted = ""
		h.saveIfPossible(past)
	}
	return reboot && err == nil, err
}

// adopts reports whether an image runs Adopt when it boots.
func adopts(image adopt.Image) bool {
	_, err := image.Lstat("/usr/lib/systemd/system/hostlayer-adopt.service")
	return !errors.Is(err, fs.ErrNotExist)
}

// awaitAdoption returns the error of this boot's Adopt. Units that fail before it may do so for an old file.
func (h *Host) awaitAdoption(ctx context.Context, deadline time.Duration) error {
	if !adopts(adopt.Image(h.Root.Top)) {
		return nil
	}
	for limit := time.After(deadline); ; {
		if outcome, err := os.ReadFile(filepath.Join(h.Root.Run, runDir, adoptedFile)); len(outcome) > 0 {
			return fmt.Errorf("its files could not be put in place: %s", outcome)
		} else if err == nil {
			return nil
		}
		select {
		case <-time.After(waitInterval):
		case <-limit:
			return fmt.Errorf("hostlayer-adopt.service did not finish within %v", deadline)
		case <-ctx.Done():
			return health.ErrInterrupted
		}
	}
}
