package layers

// Policy is a MachineConfiguration's nodeDisruptionPolicy: what a running host
// does about a change. It holds the user's rules only, not the defaults.
type Policy struct {
	Files []Rule `json:"files,omitempty"`
	Units []Rule `json:"units,omitempty"`
	// SSHKey covers every change to users, groups and SSH keys.
	SSHKey []Step `json:"sshkey,omitempty"`
}

// Rule gives the steps for a unit, or for a path and all below it.
type Rule struct {
	// Name is a unit's name or a clean absolute path.
	Name  string `json:"name"`
	Steps []Step `json:"steps"`
}

// Step is one action of a Rule.
type Step struct {
	Type StepType `json:"type"`
	// Unit is set for a reload and a restart.
	Unit string `json:"unit,omitempty"`
}

// StepType is spelled as in a MachineConfiguration.
type StepType string

// The types of a Step. A host takes one that it does not know for StepReboot.
const (
	StepNone         StepType = "None"
	StepReload       StepType = "Reload"
	StepRestart      StepType = "Restart"
	StepDaemonReload StepType = "DaemonReload"
	StepDrain        StepType = "Drain"
	StepReboot       StepType = "Reboot"
)
