package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// inputAdvice names the flags that fix problems in reading and merging configs.
var inputAdvice = command.Advice{
	command.On(config.ErrPoolName, "--pool"),
	command.On(config.ErrDisks, "%s; pass --provisioning-out FILE to get this section as an Ignition config for the installer, or remove it"),
	command.On(fetch.ErrOffline, "%s, which --offline forbids; embed it as a data URL, or drop --offline"),
}

func init() { advice = append(advice, inputAdvice...) }

// report lists the problems, and returns the error with which the command ends.
func report(stderr io.Writer, problems *problem.List, err error) error {
	for _, p := range problems.All() {
		fmt.Fprintln(stderr, oneLine(p.String()))
	}
	if !errors.Is(err, build.ErrProblems) {
		return err
	}
	errs, warnings := problems.Count(problem.Error), problems.Count(problem.Warning)
	if errs == 0 {
		return errdefs.Errorf(errdefs.BadInput, "%s, which --strict does not allow", notice.Count(warnings, "warning"))
	}
	return errdefs.Errorf(errdefs.BadInput, "%s and %s", notice.Count(errs, "error"), notice.Count(warnings, "warning"))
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
	return "::" + head + "::" + escapeMessage.Replace(p.Message)
}
