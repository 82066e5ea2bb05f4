package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Window is a time of day, on some days of the week, by the host's clock.
type Window struct {
	// days are those on which it opens. It may close on the next.
	days          [7]bool
	opens, length time.Duration
}

var dayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

// parseWindow reads "[DAYS] HH:MM-HH:MM". An empty text is always open.
func parseWindow(text string) (Window, error) {
	w := Window{length: day}
	fields := strings.Fields(text)
	days := "sun-sat"
	if len(fields) == 2 {
		days, fields = fields[0], fields[1:]
	}
	err := w.setDays(days)
	if len(fields) > 0 && err == nil {
		err = w.setTimes(strings.Join(fields, " "))
	}
	if err != nil {
		return w, fmt.Errorf(`the window %q %w: write it as "02:00-04:00" or "Mon-Thu,Sat 22:00-01:30"`, text, err)
	}
	return w, nil
}

func (w *Window) setDays(text string) error {
	for part := range strings.SplitSeq(strings.ToLower(text), ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, last := slices.Index(dayNames, from), slices.Index(dayNames, to)
		if first < 0 || last < 0 {
			return errors.New("names an unknown day")
		}
		for ; first != last; first = (first + 1) % 7 {
			w.days[first] = true
		}
		w.days[last] = true
	}
	return nil
}

func (w *Window) setTimes(text string) error {
	from, to, _ := strings.Cut(text, "-")
	opens, errOpens := time.Parse("15:04", from)
	closes, errCloses := time.Parse("15:04", strings.Replace(to, "24:00", "00:00", 1))
	if errOpens != nil || errCloses != nil {
		return errors.New("has no two times of day")
	}
	w.opens = sinceMidnight(opens)
	if w.length = sinceMidnight(closes) - w.opens; w.length == 0 && to != "24:00" {
		return errors.New("closes as it opens")
	}
	if w.length <= 0 {
		w.length += day
	}
	return nil
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

// Contains reports whether the window is open at t.
func (w Window) Contains(t time.Time) bool {
	open := sinceMidnight(t) - w.opens
	if open < 0 {
		return w.days[(t.Weekday()+6)%7] && open+day < w.length
	}
	return w.days[t.Weekday()] && open < w.length
}
