// Package settings reads the files in /etc/hostlayer with which people tell the applier what to do.
package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

const (
	// UpgradeFile turns the timer on, and holds what the flags do not say.
	UpgradeFile = "/etc/hostlayer/upgrade.json"
	// upgradeFormat is the newest format of that file.
	upgradeFormat = 1
	// period is that of hostlayer-upgrade.timer.
	period = 15 * time.Minute
)

// Upgrade says what a host follows, and how.
type Upgrade struct {
	Format int `json:"format"`
	// Image defaults to the name under which the booted image was applied.
	Image string `json:"image"`
	// Now switches to an update, and Kured leaves reboots to kured. With neither it is only staged.
	Now   bool `json:"now"`
	Kured bool `json:"kured"`
	// Sentinel is the file that kured watches.
	Sentinel string `json:"sentinel"`
	Window   string `json:"window"`
	// Jitter is the longest wait before the check, such as "30m".
	Jitter string `json:"jitter"`
}

// ParseUpgrade reads UpgradeFile. People write it, so an unknown field is an error.
func ParseUpgrade(data []byte) (s Upgrade, err error) {
	var head struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > upgradeFormat {
		return s, errdefs.Errorf(errdefs.BadInput, "%s has format %d, and this release reads formats up to %d: use a newer hostlayer-applier", UpgradeFile, head.Format, upgradeFormat)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&s); err == nil {
		if _, end := decoder.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("text follows the object")
		}
	}
	if err != nil {
		return s, errdefs.Errorf(errdefs.BadInput, "%s: %w: it takes one JSON object, with the fields format, image, now, kured, sentinel, window and jitter", UpgradeFile, err)
	}
	return s, nil
}

// Schedule is the checked form of Upgrade.
type Schedule struct {
	Window Window
	Jitter time.Duration
	// Sentinel is relative to /run.
	Sentinel string
}

// Check lists every problem of the settings.
func (s *Upgrade) Check() (c Schedule, err error) {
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
	if err := errors.Join(problems...); err != nil {
		return c, errdefs.Errorf(errdefs.BadInput, "%w\nthis comes from a flag, or from %s", err, UpgradeFile)
	}
	return c, nil
}
