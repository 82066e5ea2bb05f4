package layers

// Type is the kind of thing at a path.
type Type string

// The types of an Entry.
const (
	TypeFile     Type = "file"
	TypeDir      Type = "dir"
	TypeSymlink  Type = "symlink"
	TypeHardlink Type = "hardlink"
	// TypeAbsent is a path that must not exist.
	TypeAbsent Type = "absent"
)

// Entry describes one path that an image manages.
type Entry struct {
	// Path is where a host sees the entry: absolute, with no symlink among its parents.
	Path string `json:"path"`
	Type Type   `json:"type"`
	// Mode holds the twelve permission bits, as chmod(2) takes them. JSON has it in decimal.
	Mode uint32 `json:"mode"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
	// User and Group are set where the config named the owner. A host keeps its
	// own IDs, so there the names outrank UID and GID.
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
	// Size and SHA256 describe the bytes of a file or a hard link.
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// Target is a symlink's text, or the Path of a hard link's file.
	Target string `json:"target,omitempty"`
	// Whiteout marks an absent path at which the base has something.
	Whiteout bool `json:"whiteout,omitempty"`
	// Implied marks a state directory that no config declared. A host makes it
	// if it is missing, and otherwise leaves it alone.
	Implied bool `json:"implied,omitempty"`
	// Declared is the path as the config spelled it, where that differs from Path.
	Declared string `json:"declared,omitempty"`
	// DeclaredBy names the config that declared a hard link, where the link is in
	// the layer and the Record of another config: the one that set its target.
	DeclaredBy string `json:"declaredBy,omitempty"`
	// Overrides names the earlier configs that also set the path, in merge order.
	Overrides []string `json:"overrides,omitempty"`
}

// ShipPath returns where the entry is inside the image.
func (e Entry) ShipPath() string {
	if IsState(e.Path) {
		return StateDir + e.Path
	}
	return e.Path
}

// Record lists the paths that one MachineConfig was the last to set.
type Record struct {
	Format int     `json:"format"`
	Config string  `json:"config"`
	Paths  []Entry `json:"paths"`
}
