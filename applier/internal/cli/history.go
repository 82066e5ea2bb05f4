package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/user"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) history() *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: "Show who moved the host, when, and how it ended",
		Long: `Show the last 100 moves, the oldest first: each apply, upgrade, firstboot, kargs and
rollback that changed what boots next.`,
		Example: "  hostlayer-applier history",
		Args:    cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*update.History, error) {
			return host.History(cmd.Context())
		}, func(out io.Writer, history *update.History) {
			if len(history.Moves) == 0 {
				fmt.Fprintln(out, "No move is recorded.")
			}
			for _, m := range history.Moves {
				fmt.Fprintln(out, textdiff.Line(strings.TrimSuffix(fmt.Sprintf("%s  %s by %s: %s, %s", m.Time.Format(time.RFC3339), m.Command, m.By, m.Outcome, m.Cause), ", ")))
				fmt.Fprintf(out, "  from %s\n  to   %s (deployment %d, %s)\n", cmp.Or(m.From, "nothing"), m.To, m.Deployment, textdiff.Line(m.Image))
			}
		}),
	}
}

// caller names the person behind this process or, if there is none, its service.
func caller() string {
	if name := os.Getenv("SUDO_USER"); name != "" {
		return name
	}
	// A login's ID lasts through su.
	login, _ := os.ReadFile("/proc/self/loginuid")
	if who, err := user.LookupId(string(login)); err == nil {
		return who.Username
	}
	cgroup, _ := os.ReadFile("/proc/self/cgroup")
	if unit := path.Base(strings.TrimSpace(string(cgroup))); strings.HasSuffix(unit, ".service") {
		return unit
	}
	return "root"
}
