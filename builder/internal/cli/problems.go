package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// report lists the problems, and returns the error with which the command ends.
func report(cmd *cobra.Command, problems *problem.List, err error) error {
	if run := projectOf(cmd); run != nil {
		listProblems(cmd, run.add(problems.All(), isSet(cmd, "strict")))
		return err
	}
	listProblems(cmd, problems.All())
	return total(cmd, problems, err)
}

// total ends the output with the number of problems: as the error, if they stop the command.
func total(cmd *cobra.Command, problems *problem.List, err error) error {
	errs, warnings := problems.Count(problem.Error), problems.Count(problem.Warning)
	totals := notice.Count(errs, "error") + " and " + notice.Count(warnings, "warning")
	switch stopped := errors.Is(err, build.ErrProblems); {
	case stopped && errs == 0:
		return errdefs.Errorf(errdefs.BadInput, "%s, which --strict does not allow", notice.Count(warnings, "warning"))
	case stopped:
		return errdefs.Errorf(errdefs.BadInput, "%s", totals)
	case (err == nil || errors.Is(err, command.ErrReported)) && (errs+warnings > 0 || cmd.Name() == "lint" && !isSet(cmd, "quiet")):
		fmt.Fprintln(cmd.ErrOrStderr(), totals)
	}
	return err
}

func listProblems(cmd *cobra.Command, problems []problem.Problem) {
	if isSet(cmd, "quiet") {
		problems = slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool { return p.Severity == problem.Notice })
	}
	for _, line := range summarize(problems) {
		fmt.Fprintln(cmd.ErrOrStderr(), oneLine(line))
	}
}

// Of warnings or notices that differ only in names, the first mostAlike get a
// line each. A line names up to mostPlaces further places.
const (
	mostAlike  = 5
	mostPlaces = 3
)

// particulars matches the parts of a message that change from one place to the next.
var particulars = document.Pattern(`"[^"]*"|\S*[/\d]\S*`)

// summarize gives each error and each difference of a cut-over a line, and groups the other problems.
func summarize(problems []problem.Problem) (lines []string) {
	type group struct {
		severity problem.Severity
		check    problem.Check
		message  string
	}
	exact := func(p problem.Problem) group { return group{p.Severity, p.Check, p.Message} }
	loose := func(p problem.Problem) group {
		// These three cover many different mistakes.
		if p.Check != problem.General && p.Check != problem.NodeKind && p.Check != problem.FileSyntax {
			return group{p.Severity, p.Check, ""}
		}
		return group{p.Severity, p.Check, particulars().ReplaceAllString(p.Message, "")}
	}
	same, alike, shown := map[group][]problem.Problem{}, map[group][]problem.Problem{}, map[group]int{}
	for _, p := range problems {
		same[exact(p)], alike[loose(p)] = append(same[exact(p)], p), append(alike[loose(p)], p)
	}
	for _, p := range problems {
		repeats, kind := same[exact(p)], loose(p)
		switch {
		case p.Severity == problem.Error, p.Check == problem.CutoverDiffers:
			lines = append(lines, p.String())
		case repeats == nil || alike[kind] == nil:
		case p.Check == problem.OtherKind && len(alike[kind]) > 1:
			lines = append(lines, countKinds(alike[kind]))
			delete(alike, kind)
		case shown[kind] == mostAlike:
			rest := slices.DeleteFunc(alike[kind], func(p problem.Problem) bool { return same[exact(p)] == nil })
			lines = append(lines, p.String()+others("and %d more of its kind", rest[1:]))
			delete(alike, kind)
		default:
			lines = append(lines, p.String()+others("and %d more like it", repeats[1:]))
			shown[kind]++
			delete(same, exact(p))
		}
	}
	return lines
}

// others names the places of the problems that have no line of their own.
func others(count string, problems []problem.Problem) string {
	if len(problems) == 0 {
		return ""
	}
	var places []string
	for _, p := range problems[:min(len(problems), mostPlaces)] {
		places = append(places, cmp.Or(strings.TrimSuffix(fmt.Sprintf("%s:%d", p.File, p.Line), ":0"), p.Path, "elsewhere"))
	}
	if len(problems) > mostPlaces {
		places = append(places, "...; lint --json lists all")
	}
	return " (" + fmt.Sprintf(count, len(problems)) + ": " + strings.Join(places, ", ") + ")"
}

// countKinds sums up the skipped documents, whose messages quote their kind.
func countKinds(skipped []problem.Problem) string {
	const most = 8
	counts := map[string]int{}
	for _, p := range skipped {
		_, kind, _ := strings.Cut(p.Message, `"`)
		counts[cmp.Or(strings.TrimSuffix(kind, `"`), "with no kind")]++
	}
	kinds := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	var parts []string
	for _, kind := range kinds[:min(len(kinds), most)] {
		parts = append(parts, fmt.Sprintf("%d %.60s", counts[kind], kind))
	}
	if len(kinds) > most {
		parts = append(parts, "and "+notice.Count(len(kinds)-most, "more kind"))
	}
	message := fmt.Sprintf("skipped %d documents that are no MachineConfigs: %s", len(skipped), strings.Join(parts, ", "))
	return problem.Problem{Severity: problem.Notice, Check: problem.OtherKind, Message: message}.String()
}

// printForPrograms writes all problems to stdout, if lint's format asks for that.
func printForPrograms(out io.Writer, format string, problems *problem.List, cutovers []*mco.Cutover, strict bool) error {
	switch format {
	case "json":
		return command.PrintJSON(out, lintResult{append([]problem.Problem{}, problems.All()...), problems.Count(problem.Error), problems.Count(problem.Warning), cutovers})
	case "github":
		for _, p := range problems.All() {
			fmt.Fprintln(out, annotation(p, strict))
		}
	}
	return nil
}

// oneLine keeps text from a config from steering a terminal or a CI runner.
func oneLine(text string) string { return textdiff.Inert(textdiff.Line(text)) }

var (
	escapeMessage  = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// annotation writes a problem as a workflow command of GitHub Actions.
func annotation(p problem.Problem, strict bool) string {
	if strict && p.Severity == problem.Warning {
		p.Severity = problem.Error
	}
	var properties []string
	if p.File != "" {
		properties = append(properties, "file="+escapeProperty.Replace(p.File))
		if p.Line > 0 {
			properties = append(properties, "line="+strconv.Itoa(p.Line))
		}
	}
	if title := strings.TrimSpace(p.Config + " " + p.Field); title != "" {
		properties = append(properties, "title="+escapeProperty.Replace(title))
	}
	head := strings.TrimSpace(string(p.Severity) + " " + strings.Join(properties, ","))
	return textdiff.Line("::" + head + "::" + escapeMessage.Replace(p.Text()))
}
