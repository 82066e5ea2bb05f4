package settings

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

const (
	// UpgradeFile turns the timer on, and holds what the flags do not say.
	UpgradeFile   = "/etc/hostlayer/upgrade.json"
	upgradeFields = "format, image, now, kured, sentinel, window and jitter"
	// period is that of hostlayer-upgrade.timer.
	period = 15 * time.Minute
)

// Upgrade says what a host follows, and how.
type Upgrade struct {
	// Format is 1.
	Format int `json:"format"`
	// Image is the tag to follow. It defaults to the name under which the booted image was applied, unless
	// that has a digest.
	Image string `json:"image"`
	// Now moves to an update as `apply --now` does. Without it or Kured, an update is only staged.
	Now bool `json:"now"`
	// Kured leaves reboots to kured.
	Kured bool `json:"kured"`
	// Sentinel is the file that kured watches, below /run; by default /run/reboot-required.
	Sentinel string `json:"sentinel"`
	// Window is `[DAYS] HH:MM-HH:MM` in the host's time zone; by default always. The days, such as
	// `Mon-Thu,Sat`, are those on which it opens. It must last for Jitter and 15 minutes more.
	Window string `json:"window"`
	// Jitter is the longest random wait before each look, such as "30m".
	Jitter string `json:"jitter"`
}

// ParseUpgrade reads UpgradeFile.
func ParseUpgrade(data []byte) (s Upgrade, err error) {
	if err = parse(data, &s, upgradeFields); err != nil {
		err = fmt.Errorf("%s: %w", UpgradeFile, err)
	}
	return s, err
}

// Schedule is the checked form of Upgrade.
type Schedule struct {
	Window Window
	Jitter time.Duration
	// Sentinel is relative to /run.
	Sentinel string
}

// Check lists every problem of the settings.
func (s *Upgrade) Check() (Schedule, error) {
	c, err := s.schedule()
	if err != nil {
		err = errdefs.Errorf(errdefs.BadInput, "%w\nthis comes from a flag, or from %s", err, UpgradeFile)
	}
	return c, err
}

func (s *Upgrade) schedule() (c Schedule, err error) {
	c.Window, err = parseWindow(s.Window)
	problems := []error{err}
	if c.Jitter, err = time.ParseDuration(cmp.Or(s.Jitter, "0")); err != nil || c.Jitter < 0 {
		problems = append(problems, fmt.Errorf(`the jitter %q is no length of time: write it as "90s", "30m" or "2h"`, s.Jitter))
	}
	if s.Window != "" && errors.Join(problems...) == nil && c.Window.length < c.Jitter+period {
		problems = append(problems, fmt.Errorf("the window %q could be missed: make it at least %v long, which is the jitter and the timer's period", s.Window, c.Jitter+period))
	}
	// Anywhere else it would outlast the reboot, and ask for another.
	name := strings.TrimPrefix(path.Clean(cmp.Or(s.Sentinel, "/run/reboot-required")), "/var")
	var inRun bool
	if c.Sentinel, inRun = strings.CutPrefix(name, "/run/"); !inRun {
		problems = append(problems, fmt.Errorf("the sentinel %q is not below /run: name a file that a reboot removes", s.Sentinel))
	}
	if s.Image != "" {
		_, err := registry.Parse(s.Image)
		problems = append(problems, err)
	}
	return c, errors.Join(problems...)
}
