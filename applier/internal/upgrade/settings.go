package upgrade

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
	// SettingsFile turns the timer on, and holds what the flags do not say.
	SettingsFile = "/etc/hostlayer/upgrade.json"
	// settingsFormat is the newest format of that file.
	settingsFormat = 1
	// period is that of hostlayer-upgrade.timer.
	period = 15 * time.Minute
)

// Settings say what a host follows, and how.
type Settings struct {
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

// ParseSettings reads SettingsFile. People write it, so an unknown field is an error.
func ParseSettings(data []byte) (s Settings, err error) {
	var head struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > settingsFormat {
		return s, errdefs.Errorf(errdefs.BadInput, "%s has format %d, and this release reads formats up to %d: use a newer hostlayer-applier", SettingsFile, head.Format, settingsFormat)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&s); err == nil {
		if _, end := decoder.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("text follows the object")
		}
	}
	if err != nil {
		return s, errdefs.Errorf(errdefs.BadInput, "%s: %w: it takes one JSON object, with the fields format, image, now, kured, sentinel, window and jitter", SettingsFile, err)
	}
	return s, nil
}

// schedule is the checked form of Settings.
type schedule struct {
	window window
	jitter time.Duration
	// sentinel is relative to /run.
	sentinel string
}

func (s *Settings) check() (c schedule, err error) {
	c.window, err = parseWindow(s.Window)
	problems := []error{err}
	if c.jitter, err = time.ParseDuration(cmp.Or(s.Jitter, "0")); err != nil || c.jitter < 0 {
		problems = append(problems, fmt.Errorf(`the jitter %q is no length of time: write it as "90s", "30m" or "2h"`, s.Jitter))
	}
	if s.Window != "" && errors.Join(problems...) == nil && c.window.length < c.jitter+period {
		problems = append(problems, fmt.Errorf("the window %q could be missed: make it at least %v long, which is the jitter and the timer's period", s.Window, c.jitter+period))
	}
	// Anywhere else it would outlast the reboot, and ask for another.
	name := strings.TrimPrefix(path.Clean(cmp.Or(s.Sentinel, "/run/reboot-required")), "/var")
	var inRun bool
	if c.sentinel, inRun = strings.CutPrefix(name, "/run/"); !inRun {
		problems = append(problems, fmt.Errorf("the sentinel %q is not below /run: name a file that a reboot removes", s.Sentinel))
	}
	if err := errors.Join(problems...); err != nil {
		return c, errdefs.Errorf(errdefs.BadInput, "%w\nthis comes from a flag, or from %s", err, SettingsFile)
	}
	return c, nil
}
