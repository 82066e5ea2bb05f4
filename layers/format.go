// Package layers defines the image format: the annotations that hostlayer puts
// on a manifest and the records that it puts in the layers.
//
// An image is an OCI image: the base's layers, untouched, and hostlayer's on top. Editing a
// file's contents changes one layer; an edit to [Install] or to an account file changes the
// last one.
//
//   - Overridden contents are in no layer. A hard link is in its target's layer.
//   - Each layer has all the parents of its entries, with the same mode and owner as every
//     other rendered layer. Removals are single whiteouts, never opaque directories.
//   - Entries are sorted, with time 0 and numeric owners.
//   - Past 120 layers in all, neighbouring configs share one. The cuts go by a hash of the
//     names, so adding or removing a config moves one cut at most.
//   - Records have mode 0600. State files ship below /usr/lib/hostlayer/state, which has
//     mode 0700.
//
// The manifest, the summary and each record carry the format version. A release refuses a
// version newer than its own, and ignores fields that it does not know. An image with no
// summary is a foreign one, which manages no paths.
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
	// AnnotationFormat holds the format version in decimal. It is on the manifest, as are the next two.
	AnnotationFormat = "io.hostlayer.format"
	// AnnotationNeeds holds a Needs as JSON.
	AnnotationNeeds = "io.hostlayer.needs"
	// AnnotationBaseLabels holds, as JSON, the base's value of each label that the build set, or null. A
	// build on this image puts those back.
	AnnotationBaseLabels = "io.hostlayer.base-labels"
)

// Annotations of the layers that hostlayer appends. Base layers get none.
const (
	// AnnotationRole holds the role of a layer that hostlayer appended.
	AnnotationRole = "io.hostlayer.layer"
	// AnnotationConfig names the layer's MachineConfig, or several, separated by commas.
	AnnotationConfig = "io.hostlayer.config"
)

// Roles of the appended layers, from the lowest to the highest.
const (
	// RolePackages holds what installing `extensions` and `kernelType` changed, if a config asks for them.
	RolePackages = "packages"
	// RoleRegenerated holds modules.dep and the initramfs, if the packages file asks for
	// them. To a host it is part of the base.
	RoleRegenerated = "regenerated"
	// RoleApplier holds the two host programs and their units.
	RoleApplier = "applier"
	// RoleConfig holds the paths that one MachineConfig was the last to set, and its record. These layers
	// are in merge order.
	RoleConfig = "config"
	// RoleSummary holds what spans configs: unit links and whiteouts, the preset, kargs.d, account files,
	// sysusers.d and the summary.
	RoleSummary = "summary"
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
