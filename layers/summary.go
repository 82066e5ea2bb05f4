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
	// AccountFiles describes the account files of the last layer, so that two
	// images can be compared. They are not managed paths.
	AccountFiles []Entry `json:"accountFiles,omitempty"`
	Stack        Stack   `json:"stack,omitzero"`
	Boot         Boot    `json:"boot,omitzero"`
	Policy       Policy  `json:"disruptionPolicy,omitzero"`
	// Writable lists the directories whose changes a native host keeps as machine
	// state. They are resolved and sorted, and none lies in another.
	Writable []string `json:"writable,omitempty"`
}

// IsWritable reports whether a resolved path is one of Writable, or lies in one.
func (s *Summary) IsWritable(path string) bool { return isWithinAny(path, s.Writable) }

// Stack counts the layers below the last one. Unlike the annotations, it is at
// hand on a host, and it shows where another tool has added or squashed layers.
type Stack struct {
	// Base includes the layers of packages and of regenerated files.
	Base    int `json:"base"`
	Applier int `json:"applier"`
	Configs int `json:"configs"`
}

// Boot is what decides whether a soft reboot can reach the image.
type Boot struct {
	// Version is the kernel's, and empty where the image has none.
	Version string `json:"version,omitempty"`
	// Kernel and Initramfs are zero where there is no such file.
	Kernel    BootFile `json:"kernel,omitzero"`
	Initramfs BootFile `json:"initramfs,omitzero"`
	// KargsD holds the kernel arguments of the files in kargs.d that are not hostlayer's, as one line.
	KargsD string `json:"kargsD,omitempty"`
	// SoftReboot is true if the image's systemd can do one.
	SoftReboot bool `json:"softReboot,omitempty"`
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
	// Fields names the fields of the account that the configs set.
	Fields []string `json:"fields,omitempty"`
	// Groups are the supplementary groups that the configs ask for.
	Groups []string `json:"groups,omitempty"`
	// Values has the account's fields as the image has them, by those names. The password hash is there
	// only as its own SHA-256.
	Values map[string]string `json:"values,omitempty"`
	// KeyFile is the Path of the file that holds the user's SSH keys.
	KeyFile string `json:"keyFile,omitempty"`
}

// Group is a group that the configs declare; see User.
type Group struct {
	Name   string            `json:"name"`
	Config string            `json:"config"`
	Absent bool              `json:"absent,omitempty"`
	Fields []string          `json:"fields,omitempty"`
	Values map[string]string `json:"values,omitempty"`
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
