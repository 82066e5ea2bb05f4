// Package spec is what the selected MachineConfigs ask for, merged and decoded.
// Package config produces it, and package render needs nothing else of the input.
package spec

import (
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/layers"
)

// Names in the head of a MachineConfig.
const (
	APIVersion = "machineconfiguration.openshift.io/v1"
	RoleLabel  = "machineconfiguration.openshift.io/role"
)

// Spec is the merged input.
type Spec struct {
	// Configs names the MachineConfigs in merge order. Each name is safe as a
	// file name and holds no comma.
	Configs []string
	// Nodes has each declared path once. The contents, drop-ins and masks of
	// units are among them, as plain paths below /etc/systemd/system.
	Nodes  []Node
	Units  []Unit
	Users  []User
	Groups []Group
	// KernelArguments has one argument in each element, in order, with repeats and quotes.
	KernelArguments []Value
	Extensions      []Value
	// KernelType and OSImageURL have an empty Text where they are the default.
	KernelType Value
	OSImageURL Value
	// ExtensionsImage is baseOSExtensionsContainerImage, which only the MCO can use.
	ExtensionsImage Value
	// FIPS is where a config asked for it, or nil.
	FIPS *problem.Place
	// Policy is a MachineConfiguration's, and PolicyPlace where that has it.
	Policy      layers.Policy
	PolicyPlace problem.Place
}

// Origin tells where something was set last.
type Origin struct {
	problem.Place
	// Rank is the position of Place.Config in Spec.Configs.
	Rank int
	// Overrides names the earlier configs that also set it, in merge order.
	Overrides []string
}

// Value is a text with its place.
type Value struct {
	Text  string
	Place problem.Place
}

// TextStart is where a text begins in a file of the user's: line n of the text is
// line Line+n-1 of File. It is zero for a text whose lines no file shows, as
// those of a data URL; Origin.Place is then the nearest there is.
type TextStart struct {
	File string
	Line int
}

// Owner is a user or a group, by ID or by name. Its zero value is unset.
type Owner struct {
	ID   *int
	Name string
}

// Node is a file, directory, symlink or hard link.
type Node struct {
	Origin
	// Path is clean and absolute, and not yet resolved through the base's symlinks.
	Path string
	Type layers.Type
	// Mode is nil where no config set it.
	Mode        *uint32
	User, Group Owner
	// Overwrite is nil where no config set it.
	Overwrite *bool
	// HasContents is false for a file with no source, which keeps the bytes of
	// the base's file, if there is one and Overwrite is not true.
	HasContents bool
	Contents    []byte
	// ContentsStart tells where the user wrote Contents.
	ContentsStart TextStart
	// Append follows the contents, and AppendStarts has an element for each of its own.
	Append       [][]byte
	AppendStarts []TextStart
	// Target is a link's target as written.
	Target string
}

// Unit is the state asked of a unit. Every unit that a config names is listed.
type Unit struct {
	Origin
	Name string
	// Enabled and Mask are nil where no config decided. A true Mask also has its
	// link in Spec.Nodes; a false one asks to remove the base's.
	Enabled, Mask *bool
}

// User is an account. A nil field is one that no config set.
type User struct {
	Origin
	Name                                              string
	PasswordHash, Gecos, HomeDir, PrimaryGroup, Shell *string
	UID                                               *int
	Groups, SSHAuthorizedKeys                         []string
	NoCreateHome, NoUserGroup, System                 bool
	// Absent is true for `shouldExist: false`.
	Absent bool
}

// Group is a group; see User.
type Group struct {
	Origin
	Name           string
	GID            *int
	PasswordHash   *string
	System, Absent bool
}
