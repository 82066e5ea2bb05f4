// Package drift finds, shows and undoes local changes to what an image manages.
package drift

import (
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Kind is a way in which a path differs from the image.
type Kind string

// The kinds of Change.
const (
	Missing Kind = "missing"
	// Present is a path that the image removes or does not have.
	Present  Kind = "present"
	Type     Kind = "type"
	Contents Kind = "contents"
	Mode     Kind = "mode"
	Owner    Kind = "owner"
	Target   Kind = "target"
	// ACL and Capabilities are those of a regular file.
	ACL          Kind = "acl"
	Capabilities Kind = "capabilities"
	// Enabled, Disabled, Masked and Unmasked say what became of the finding's unit.
	Enabled  Kind = "enabled"
	Disabled Kind = "disabled"
	Masked   Kind = "masked"
	Unmasked Kind = "unmasked"
)

// Change is one difference. Image and Host hold the two values, where it has them.
type Change struct {
	Kind  Kind   `json:"kind"`
	Image string `json:"image,omitempty"`
	Host  string `json:"host,omitempty"`
}

// Finding is a path that differs from the booted image.
type Finding struct {
	Path string `json:"path"`
	// Config is the MachineConfig that owns the path, or empty for what spans configs.
	Config string `json:"config,omitempty"`
	// Unit is set where the path changes a unit's state.
	Unit    string   `json:"unit,omitempty"`
	Changes []Change `json:"changes"`
	// Diff leads from the image's contents to the host's. Withheld says why there is none.
	Diff     string `json:"diff,omitempty"`
	Withheld string `json:"withheld,omitempty"`

	// local tells one edit of the file from another. It may be the hash of a secret.
	local string
}

// Host is a booted system, however it is laid out.
type Host struct {
	// State has the image, its records, the tree that the host sees, and the state directories.
	State *statefiles.Job
	// Etc is where changes to /etc are written.
	Etc safefs.Dir
	// View returns the tree that the host sees at this moment.
	View func() tree.FS
}
