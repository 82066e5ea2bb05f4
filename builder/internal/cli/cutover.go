package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// reportCutovers prints the cut-overs, or leaves them for the end of a project's run.
func reportCutovers(cmd *cobra.Command, cutovers []*mco.Cutover) {
	if run := projectOf(cmd); run == nil {
		printCutovers(cmd, cutovers)
	} else if !run.rehearsing {
		run.cutovers = append(run.cutovers, cutovers...)
	}
}

func printCutovers(cmd *cobra.Command, cutovers []*mco.Cutover) {
	line := func(format string, args ...any) {
		fmt.Fprintln(cmd.ErrOrStderr(), oneLine(fmt.Sprintf(format, args...)))
	}
	list := func(title string, names []string) {
		if len(names) == 0 {
			names = []string{"(none)"}
		}
		line("  %s: %s", title, strings.Join(names, " "))
	}
	for _, c := range cutovers {
		switch {
		case c.Checked:
			line("cut-over of the pool %s: %s and %s", c.Pool, notice.Count(len(c.Differences), "difference"), notice.Count(len(c.Refusals), "refusal"))
		case isSet(cmd, "quiet"):
			continue
		default:
			line("cut-over of the pool %s, by the input alone; --cluster checks it", c.Pool)
		}
		apply := []string{c.Config}
		for _, kept := range c.Keep {
			if kept.Apply {
				apply = append(apply, kept.Name)
			}
		}
		list("pause", c.Pause)
		list("apply", apply)
		if len(c.Differences) > 0 && len(c.Delete) > 0 {
			list("delete, if the differences are meant", c.Delete)
		} else {
			list("safe to delete", c.Delete)
		}
		if len(c.Keep) > 0 {
			line("  must stay:")
		}
		for _, kept := range c.Keep {
			line("    %s: %s", kept.Name, kept.Reason)
		}
	}
}
