package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// event is a line of `go test -json`. Test is empty for a whole package.
type event struct{ Action, Package, Test, Output string }

var (
	logLine = regexp.MustCompile(`^\s+\S+\.go:\d+: (.*)`)
	// verboseLine matches what `go test` prints only with -v.
	verboseLine = regexp.MustCompile(`^(=== (RUN|PAUSE|CONT|NAME) |PASS\n|\? .*\[no test files\])`)
)

// report prints what `go test` would without -v, and then the counts of tests and subtests.
func report(out io.Writer, events io.Reader) error {
	type test struct{ pkg, name string }
	running := map[test][]string{}
	counts, skips := map[string]int{}, map[string]int{}
	for decoder := json.NewDecoder(events); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			// The go command would block on a full pipe.
			_, _ = io.Copy(out, io.MultiReader(decoder.Buffered(), events))
			return err
		}
		key := test{e.Package, e.Test}
		switch {
		case verboseLine.MatchString(e.Output):
		case e.Test == "":
			fmt.Fprint(out, e.Output)
		case e.Action == "output":
			running[key] = append(running[key], e.Output)
		case e.Action == "pass" || e.Action == "fail" || e.Action == "skip":
			counts[e.Action]++
			switch e.Action {
			case "fail":
				fmt.Fprint(out, strings.Join(running[key], ""))
			case "skip":
				skips[skipReason(running[key])]++
			}
			delete(running, key)
		}
	}
	// A crash or a timeout leaves tests with no result, and its cause in their output.
	for key, lines := range running {
		fmt.Fprintf(out, "--- UNFINISHED: %s (%s)\n%s", key.name, key.pkg, strings.Join(lines, ""))
	}
	fmt.Fprintf(out, "\n%d passed, %d failed, %d skipped\n", counts["pass"], counts["fail"]+len(running), counts["skip"])
	for _, reason := range slices.SortedFunc(maps.Keys(skips), func(a, b string) int {
		return cmp.Or(skips[b]-skips[a], strings.Compare(a, b))
	}) {
		fmt.Fprintf(out, "%5d  %s\n", skips[reason], reason)
	}
	return nil
}

// skipReason returns the last message that a test logged.
func skipReason(output []string) string {
	for _, line := range slices.Backward(output) {
		if match := logLine.FindStringSubmatch(line); match != nil && match[1] != "" {
			return match[1]
		}
	}
	return "no reason given"
}
