package systemd

import (
	"strconv"

	"github.com/coreos/go-systemd/v22/journal"
)

// Kind is what happened to a deployment. Its fields never change between releases.
type Kind struct {
	name, id string
	priority journal.Priority
}

// The kinds of Event.
var (
	// Staged is written when apply, upgrade or firstboot stages an image.
	Staged = Kind{"staged", "736db853ce7c4a599fa64a78d34f965f", journal.PriNotice}
	// Switched is written when a live switch has swapped the files.
	Switched = Kind{"switched", "5b0c1de2a6f94c7e8d31f47a90be62c5", journal.PriNotice}
	// Healthy is written when the health check passes.
	Healthy = Kind{"healthy", "7494e40c275a417caa1b6fbc7102026c", journal.PriInfo}
	// Failed is written when it fails.
	Failed = Kind{"failed", "3909de7844ff429f83381b70cc8357b8", journal.PriErr}
	// RolledBack is written when a check ends while status shows a failed deployment.
	RolledBack = Kind{"rolled-back", "c7f672d8cf994cabb0f112fd9e242569", journal.PriWarning}
	// Damaged is written when a deep check finds damage.
	Damaged = Kind{"damaged", "e1c5a7d04b9f4f3c86a2d95b17f0c6e8", journal.PriErr}
	// Repaired is written when some was repaired.
	Repaired = Kind{"repaired", "2f8b6c39d7a14e05b3c4e1a9680d5f72", journal.PriNotice}
	// Drift is written when the regular check finds new drift.
	Drift = Kind{"drift", "7ab33a1286a943289568f872cc35ec8f", journal.PriWarning}
)

// Event is a structured journal entry.
type Event struct {
	Kind          Kind
	Message       string
	Deployment    int
	Image, Digest string
}

// Journal takes an entry. On a host it is go-systemd's journal.Send.
type Journal func(message string, priority journal.Priority, fields map[string]string) error

// Record writes an event.
func (j Journal) Record(e Event) error {
	return j(e.Message, e.Kind.priority, map[string]string{
		"MESSAGE_ID":           e.Kind.id,
		"SYSLOG_IDENTIFIER":    "hostlayer",
		"HOSTLAYER_EVENT":      e.Kind.name,
		"HOSTLAYER_DEPLOYMENT": strconv.Itoa(e.Deployment),
		"HOSTLAYER_IMAGE":      e.Image,
		"HOSTLAYER_DIGEST":     e.Digest,
	})
}
