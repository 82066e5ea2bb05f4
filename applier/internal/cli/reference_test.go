package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/manual/reference"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestReferenceOfCommands(t *testing.T) {
	const in = "applier/internal/"
	deployment := []string{in + "backend.Deployment"}
	page := reference.New(t, "hostlayer-applier")
	page.Commands(New(Machine{}), map[string][]string{
		"apply":     {in + "update.Applied"},
		"firstboot": {in + "firstboot.Result"},
		"gc":        {in + "backend.Collected"},
		"health":    deployment,
		"history":   {in + "update.History"},
		"install":   {in + "backend.Result"},
		"kargs":     {in + "update.Arguments"},
		"mount":     deployment,
		"pin":       {in + "backend.Listed"},
		"repair":    {in + "backend.Repaired"},
		"rollback":  {in + "update.RolledBack"},
		"status":    {in + "backend.Status"},
		"unpin":     {in + "backend.Listed"},
		"upgrade":   {in + "update.Upgraded"},
		"verify":    {in + "backend.Verification"},
	})
	page.Printf("## JSON")
	page.Types()
	page.Check("reference-applier.md")
}

func TestReferenceOfAHost(t *testing.T) {
	page := reference.New(t, "A host's settings, units, journal and metrics")
	page.Printf("## Settings")
	page.Printf("- `/etc/hostlayer/upgrade.json`: %s\n- `/etc/hostlayer/health.json`: %s",
		page.Link("internal/settings.Upgrade"), page.Link("internal/settings.Health"))
	page.Types()

	page.Printf("## Units")
	page.Printf("The applier's layer brings these, with links below `/usr`, where no preset and no `systemctl disable` reaches.")
	units, err := filepath.Glob(testkit.Checkout(t, "internal/hostfiles/units/hostlayer-*"))
	testkit.Must(t, err)
	rows := [][]string{{"Unit", "Job", "When"}}
	for _, unit := range units {
		text, err := os.ReadFile(unit)
		testkit.Must(t, err)
		rows = append(rows, []string{
			reference.Code(filepath.Base(unit)), captures(`(?m)^Description=(.*)`, string(text))[0],
			reference.Code(captures(`(?m)^((?:OnCalendar|OnUnitActiveSec|Condition\w+)=.*)`, string(text))...),
		})
	}
	page.Table(rows)

	page.Printf("## Journal")
	page.Printf("Entries also have `HOSTLAYER_DEPLOYMENT`, `HOSTLAYER_IMAGE` and `HOSTLAYER_DIGEST`. Try `journalctl HOSTLAYER_EVENT=rolled-back -o json`.")
	page.Values("applier/internal/systemd.Kind", "`HOSTLAYER_EVENT`", "`MESSAGE_ID`")

	page.Printf("## Metrics")
	page.Printf("[`status --metrics`](reference-applier.md#status) writes these gauges.")
	full := &backend.Status{Reason: backend.ReasonStaged, Booted: &backend.Deployment{}, LastUpgrade: &backend.LastUpgrade{}}
	rows = [][]string{{"Gauge", "Labels", "Meaning"}}
	for _, gauge := range regexp.MustCompile(`# HELP (\S+) (.*)\n.*\n(.*)`).FindAllStringSubmatch(metricsText(full, time.Time{}), -1) {
		rows = append(rows, []string{reference.Code(gauge[1]), reference.Code(captures(`(\w+)="`, gauge[3])...), gauge[2]})
	}
	page.Table(rows)
	page.Check("reference-host.md")
}

func TestReferenceOfADisk(t *testing.T) {
	page := reference.New(t, "A native host's disk")
	page.Printf("## Format")
	page.PackageDoc("applier/internal/native/sysroot")
	page.PackageDoc("applier/internal/native")
	page.Check("reference-disk.md")
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
