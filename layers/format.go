// Package layers defines the image format: the annotations that hostlayer puts
// on a manifest and the records that it puts in the layers. docs/image-format.md
// describes the same format in prose.
package layers

import (
	"fmt"
	"slices"
	"strings"
)

// FormatVersion is the newest image format that this release reads, and the one it writes.
const FormatVersion = 1

// Annotations of the manifest.
const (
	// AnnotationFormat holds the format version in decimal.
	AnnotationFormat = "io.hostlayer.format"
	// AnnotationNeeds holds a Needs as JSON.
	AnnotationNeeds = "io.hostlayer.needs"
)

// Annotations of the layers that hostlayer appends. Base layers get none.
const (
	// AnnotationRole holds one of the Role constants.
	AnnotationRole = "io.hostlayer.layer"
	// AnnotationConfig names the layer's MachineConfig, or several, separated by commas.
	AnnotationConfig = "io.hostlayer.config"
)

// Roles of the appended layers, from the lowest to the highest.
const (
	RolePackages = "packages"
	RoleApplier  = "applier"
	RoleConfig   = "config"
	RoleSummary  = "summary"
)

// Paths inside an image.
const (
	// Dir belongs to hostlayer; no config may write below it.
	Dir = "/usr/lib/hostlayer"
	// SummaryPath holds the Summary.
	SummaryPath = Dir + "/image.json"
	// RecordDir holds one Record for each MachineConfig.
	RecordDir = Dir + "/configs"
	// StateDir holds the state files, each below its resolved path.
	StateDir = Dir + "/state"
	// ApplierPath is the host's command.
	ApplierPath = "/usr/bin/hostlayer-applier"
	// InitPath is the first process of a native boot.
	InitPath = Dir + "/hostlayer-init"
)

// Files of the last layer that repeat the Summary for other programs.
const (
	KargsPath    = "/usr/lib/bootc/kargs.d/50-hostlayer.toml"
	PresetPath   = "/usr/lib/systemd/system-preset/00-hostlayer.preset"
	SysusersPath = "/usr/lib/sysusers.d/00-hostlayer.conf"
)

// RecordPath returns where the named MachineConfig's Record is.
func RecordPath(config string) string { return RecordDir + "/" + config + ".json" }

// StateRoots returns the top-level directories that belong to the machine, not to the image.
func StateRoots() []string { return []string{"/var", "/home", "/root", "/srv", "/mnt"} }

// IsState reports whether a resolved path is machine state.
func IsState(path string) bool { return isWithinAny(path, StateRoots()) }

func isWithinAny(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		rest, ok := strings.CutPrefix(path, root)
		return ok && (rest == "" || rest[0] == '/')
	})
}

// checkFormat refuses a format version that this release cannot read.
func checkFormat(version int) error {
	switch {
	case version > FormatVersion:
		return fmt.Errorf("the image has format %d, and this release reads formats up to %d: upgrade hostlayer first", version, FormatVersion)
	case version < 1:
		return fmt.Errorf("the image has format %d, which does not exist: build it again", version)
	}
	return nil
}
