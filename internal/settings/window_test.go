package settings

import (
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestWindow(t *testing.T) {
	for text, c := range map[string]struct{ open, closed string }{
		"":                        {"Sun 00:00,Wed 23:59", ""},
		"02:00-04:00":             {"Mon 02:00,Sat 03:59", "Mon 01:59,Mon 04:00"},
		"Sat,sun 00:00-24:00":     {"Sat 00:00,Sun 23:59", "Fri 23:59,Mon 00:00"},
		"Fri-Mon 9:00-10:00":      {"Fri 09:00,Sun 09:30,Mon 09:59", "Tue 09:00,Thu 09:00"},
		"Mon-Tue,Sat 22:00-01:30": {"Mon 22:00,Wed 01:29,Sun 00:00", "Mon 01:00,Wed 01:30,Wed 22:00,Sat 00:00"},
	} {
		w, err := parseWindow(text)
		testkit.Must(t, err)
		for want, moments := range map[bool]string{true: c.open, false: c.closed} {
			for moment := range strings.FieldsFuncSeq(moments, func(r rune) bool { return r == ',' }) {
				at, err := time.Parse("Mon 15:04", moment)
				testkit.Must(t, err)
				for at.Weekday().String()[:3] != moment[:3] {
					at = at.AddDate(0, 0, 1)
				}
				if w.Contains(at) != want {
					t.Errorf("%q at %s: want open = %v", text, moment, want)
				}
			}
		}
	}
	for _, text := range []string{"Mon", "02:00", "02:00-02:00", "25:00-26:00", "Monday 02:00-03:00", "Mon, Tue 02:00-03:00", "02:00-03:00 UTC", "Mon- 02:00-03:00"} {
		if _, err := parseWindow(text); err == nil || !strings.Contains(err.Error(), "write it as") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
