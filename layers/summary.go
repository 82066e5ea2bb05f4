package layers

// Summary holds what spans configs. It never depends on a config file's bytes,
// apart from [Install] sections and account files, so that an edit changes one layer.
type Summary struct {
	Format int `json:"format"`
	// Configs names the MachineConfigs in merge order.
	Configs []string `json:"configs"`
	// KernelArguments has one argument in each element, with its quotes.
	KernelArguments []string `json:"kernelArguments,omitempty"`
	Units           []Unit   `json:"units,omitempty"`
	Users           []User   `json:"users,omitempty"`
	Groups          []Group  `json:"groups,omitempty"`
	// Paths lists the links, whiteouts and generated files of the last layer.
	// Account files are not among them: a host merges those line by line.
	Paths []Entry `json:"paths,omitempty"`
}

// Unit is the state that the configs ask of a systemd unit.
type Unit struct {
	Name string `json:"name"`
	// Config is the last MachineConfig that named the unit.
	Config string `json:"config"`
	// Enabled and Masked are nil where no config decided.
	Enabled *bool `json:"enabled,omitempty"`
	Masked  *bool `json:"masked,omitempty"`
	// Links are the paths of the symlinks that enable the unit. They are all
	// present while it is enabled, and all absent while it is disabled.
	Links []string `json:"links,omitempty"`
}

// User is an account that the configs declare. Its values are in the image's
// account files; Fields says which of them a config set.
type User struct {
	Name   string `json:"name"`
	Config string `json:"config"`
	// Absent is true for `shouldExist: false`.
	Absent bool `json:"absent,omitempty"`
	// Fields holds the Field constants of what the configs set.
	Fields []string `json:"fields,omitempty"`
	// Groups are the supplementary groups that the configs ask for.
	Groups []string `json:"groups,omitempty"`
}

// Group is a group that the configs declare; see User.
type Group struct {
	Name   string   `json:"name"`
	Config string   `json:"config"`
	Absent bool     `json:"absent,omitempty"`
	Fields []string `json:"fields,omitempty"`
}

// The fields of an account that a config can set.
const (
	FieldPassword     = "passwordHash"
	FieldID           = "id"
	FieldPrimaryGroup = "primaryGroup"
	FieldGecos        = "gecos"
	FieldHome         = "homeDir"
	FieldShell        = "shell"
)
