package check

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// The two notations of systemd.time(7).

const timeUnits = `usec|us|µs|μs|msec|ms|seconds?|sec|s|minutes?|min|m|hours?|hr|h|days?|d|weeks?|w|months?|M|years?|y`

var timeSpan = document.Pattern(`^(infinity|(\+?(\d+(\.\d+)?|\.\d+)\s*(` + timeUnits + `)?\s*)+)$`)

func isTimeSpan(text string) bool { return isNumber(text) || timeSpan().MatchString(text) }

var (
	shorthands = []string{
		"minutely", "hourly", "daily", "weekly", "monthly", "quarterly", "yearly", "annually", "anually",
		"semiannually", "semi-annually", "biannually", "bi-annually",
	}
	weekdays = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
)

// isCalendar takes [weekdays] [date] [time] [zone]. Any word with a capital may be a zone.
func isCalendar(text string) bool {
	words := strings.Fields(text)
	if last := len(words) - 1; last > 0 && isZone(words[last]) {
		words = words[:last]
	}
	if len(words) == 1 && (slices.Contains(shorthands, strings.ToLower(words[0])) || words[0][0] == '@' && isNumber(words[0][1:])) {
		return true
	}
	for _, part := range []func(string) bool{isWeekdays, isDate, isClock} {
		if len(words) > 0 && part(words[0]) {
			words = words[1:]
		}
	}
	return len(words) == 0
}

func isZone(word string) bool {
	return strings.EqualFold(word, "UTC") ||
		'A' <= word[0] && word[0] <= 'Z' && !isWeekdays(word) && !slices.Contains([]string{"AM", "PM"}, word) && !slices.Contains(shorthands, strings.ToLower(word))
}

func isWeekdays(word string) bool {
	day := func(name string) int {
		return slices.IndexFunc(weekdays, func(day string) bool { return strings.EqualFold(name, day) || strings.EqualFold(name, day[:3]) })
	}
	for item := range strings.SplitSeq(strings.TrimSuffix(word, ","), ",") {
		from, to, isRange := strings.Cut(strings.Replace(item, "..", "-", 1), "-")
		if day(from) < 0 || isRange && day(to) < day(from) {
			return false
		}
	}
	return true
}

func isDate(word string) bool {
	parts := strings.Split(strings.Replace(word, "~", "-", 1), "-")
	if len(parts) == 3 && (isComponent(parts[0], 1970, 2199) || isComponent(parts[0], 0, 99)) {
		parts = parts[1:]
	}
	return len(parts) == 2 && isComponent(parts[0], 1, 12) && isComponent(parts[1], 1, 31)
}

func isClock(word string) bool {
	parts := strings.Split(word, ":")
	if len(parts) == 3 && isComponent(parts[2], 0, 59.999999) {
		parts = parts[:2]
	}
	return len(parts) == 2 && isComponent(parts[0], 0, 23) && isComponent(parts[1], 0, 59)
}

// isComponent takes *, or a list of FROM[..TO][/STEP].
func isComponent(text string, least, most float64) bool {
	number := func(digits string) float64 {
		value, err := strconv.ParseFloat(digits, 64)
		if err != nil || !isNumber(strings.Replace(digits, ".", "", 1)) {
			return -1
		}
		return value
	}
	if text == "*" {
		return true
	}
	for item := range strings.SplitSeq(text, ",") {
		span, step, repeats := strings.Cut(item, "/")
		from, to, isRange := strings.Cut(span, "..")
		if !isRange {
			to = from
		}
		if number(from) < least || number(to) < number(from) || number(from) > most || !repeats && number(to) > most || repeats && number(step) <= 0 {
			return false
		}
	}
	return true
}
