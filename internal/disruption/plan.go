package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Action is what a running host does to reach an image.
type Action string

// The actions, from the lightest to the heaviest.
const (
	// None means that the two images differ at most in their records.
	None Action = "none"
	// Live swaps the files under the running system, and then runs the steps, if any.
	Live       Action = "live"
	SoftReboot Action = "soft-reboot"
	Reboot     Action = "reboot"
)

// Plan is the lightest safe way from one image to another.
type Plan struct {
	Action Action
	// Steps is set for Live only, in the order in which they run.
	Steps []Step
	// Drain is true if a rule asks that the node be drained first, which is a cluster's job.
	Drain bool
	// Reasons say why nothing lighter will do. They quote paths as they are.
	Reasons []string
}

// Step is a daemon-reload, or the reload or restart of a unit.
type Step struct {
	layers.Step
	// Optional marks a step of the default table, which names OpenShift's
	// services. A host that does not run the unit skips it.
	Optional bool `json:"optional,omitempty"`
}

// String has the form "restart web.service".
func (s Step) String() string {
	if s.Type == layers.StepDaemonReload {
		return "daemon-reload"
	}
	return strings.ToLower(string(s.Type)) + " " + s.Unit
}

// planner sorts the changes by what they take.
type planner struct {
	*Changes
	policy policy
	// lists holds each distinct list of steps once.
	lists [][]Step
	drain bool
	// live, soft and full are the reasons for each action.
	live, soft, full []string
}

// Plan goes by the policy of the image that the host moves to.
func (c *Changes) Plan() Plan {
	// Two images whose layers are unknown are not the same image.
	if len(c.after.Layers) > 0 && slices.Equal(c.before.Layers, c.after.Layers) {
		return Plan{Action: None}
	}
	if !c.before.Described() || !c.after.Described() {
		return Plan{Action: Reboot, Reasons: []string{"an image has layers that no hostlayer record describes"}}
	}
	p := &planner{Changes: c, policy: withDefaults(c.after.Contents.Summary.Policy)}
	p.classifyImage()
	p.classifyConfigs()
	if len(p.soft) > 0 && len(p.full) == 0 {
		if obstacle := p.softRebootObstacle(); obstacle != "" {
			p.full = append(p.full, obstacle)
		}
	}
	switch {
	case len(p.full) > 0:
		return Plan{Action: Reboot, Drain: p.drain, Reasons: slices.Concat(p.full, p.soft)}
	case len(p.soft) > 0:
		return Plan{Action: SoftReboot, Drain: p.drain, Reasons: p.soft}
	case len(p.live) > 0:
		return Plan{Action: Live, Drain: p.drain, Steps: p.steps(), Reasons: p.live}
	}
	return Plan{Action: None}
}

func (p *planner) classifyImage() {
	old, next := p.before.Contents.Summary.Boot, p.after.Contents.Summary.Boot
	if old.Version != next.Version || old.Kernel != next.Kernel {
		p.full = append(p.full, "the kernel changes")
	} else if old.Initramfs != next.Initramfs {
		p.full = append(p.full, "the initramfs changes")
	}
	if p.KernelArguments || old.KargsD != next.KargsD {
		p.full = append(p.full, "the kernel arguments change")
	}
	if p.Base {
		p.soft = append(p.soft, "the base or its packages change; a host reboots if that changes the network's or the kernel's settings")
	}
	if p.Applier {
		p.soft = append(p.soft, "the applier changes")
	}
	if !slices.Equal(p.before.Contents.Summary.Writable, p.after.Contents.Summary.Writable) {
		p.soft = append(p.soft, "the writable directories change")
	}
}

// softRebootObstacle leaves out what classifyImage has found already.
func (p *planner) softRebootObstacle() string {
	old, next := p.before.Contents.Summary.Boot, p.after.Contents.Summary.Boot
	unknown := func(file layers.BootFile) bool { return file.Size > 0 && file.SHA256 == "" }
	switch {
	case !old.SoftReboot || !next.SoftReboot:
		return "a soft reboot needs systemd 254 or later in both images"
	case p.Base && (next.Version == "" || unknown(next.Kernel) || unknown(next.Initramfs)):
		return "the records do not show that the new base has the same kernel and initramfs"
	}
	return ""
}

// classifyConfigs goes through files, units and accounts, in the MCO's order.
func (p *planner) classifyConfigs() {
	touched, unruled := map[string]bool{}, map[string]bool{}
	for _, change := range p.Paths {
		entry := cmp.Or(change.After, change.Before)
		match := p.policy.forPath([]string{change.Name, entry.Declared})
		unit, dir := p.unitOf(change.Name)
		held := heldByKernel(change.Name, change.Kind)
		// A rule for all of /etc says nothing of what a unit or the kernel needs.
		if match != nil && (dir != "" && len(match.Name) <= len(dir) || len(match.Name) < len(held)) {
			match = nil
		}
		touched[unit] = true
		// Its overlay stays on the image that the host started with.
		if p.before.Contents.Summary.IsWritable(change.Name) {
			p.soft = append(p.soft, change.Name+" is in a writable directory, which a running host cannot swap")
		}
		switch {
		case match != nil:
			p.follow(match, change.Name)
			if !swappable(change.Name) {
				p.soft = append(p.soft, change.Name+" is outside the directories that a running host can swap")
			}
		case p.keyFiles[change.Name]: // It counts for its user.
		case unit != "":
			unruled[unit] = true
		case held != "":
			p.full = append(p.full, change.Name+" is a setting that the kernel keeps through a soft reboot")
		default:
			p.follow(nil, change.Name)
		}
	}
	for _, change := range p.Units {
		if match := p.policy.forUnit(change.Name); match == nil && slices.Contains(networkUnits, change.Name) && (unruled[change.Name] || !touched[change.Name]) {
			p.full = append(p.full, change.Name+" sets up the network, which the kernel keeps through a soft reboot")
		} else if match != nil || unruled[change.Name] || !touched[change.Name] {
			p.follow(match, "the unit "+change.Name)
		}
	}
	if p.accounts() {
		p.follow(&p.policy.accounts, "users, groups and SSH keys")
	}
}

// LiveDirs returns the directories of the image that a live switch replaces. The root itself stays.
func LiveDirs() []string { return []string{"/etc", "/usr", "/opt"} }

func swappable(name string) bool {
	return layers.IsState(name) || slices.ContainsFunc(LiveDirs(), func(dir string) bool { return tree.Within(name, dir) })
}

// follow takes in the rule for a subject, which is nil where there is none.
func (p *planner) follow(match *rule, subject string) {
	if match == nil || len(match.Steps) == 0 {
		p.soft = append(p.soft, "no policy covers "+subject)
		return
	}
	var steps []Step
	var words []string
	for _, step := range match.Steps {
		namesUnit := step.Type == layers.StepReload || step.Type == layers.StepRestart
		switch {
		case step.Type == layers.StepNone:
			words = append(words, "no action")
		case step.Type == layers.StepDrain:
			p.drain, words = true, append(words, "drain")
		case step.Type == layers.StepDaemonReload, namesUnit && units.CheckName(step.Unit) == nil:
			steps = append(steps, Step{step, match.isDefault && namesUnit})
			words = append(words, Step{Step: step}.String())
		default:
			p.full = append(p.full, "the policy asks for a reboot for "+subject)
			return
		}
	}
	whose := "the policy"
	if match.isDefault {
		whose = "the default policy"
	}
	p.live = append(p.live, fmt.Sprintf("%s for %s: %s", whose, subject, strings.Join(words, ", ")))
	// Single steps may repeat, since their order within a rule matters.
	if !slices.ContainsFunc(p.lists, func(other []Step) bool { return slices.Equal(other, steps) }) {
		p.lists = append(p.lists, steps)
	}
}

// steps starts with a daemon-reload where a unit, or what a generator makes one
// from, changed: a restart before one would run the old definition.
func (p *planner) steps() []Step {
	steps := slices.Concat(p.lists...)
	if len(steps) > 0 && (len(p.Units) > 0 || slices.ContainsFunc(p.Paths, p.definesUnits)) {
		steps = append([]Step{{Step: layers.Step{Type: layers.StepDaemonReload}}}, steps...)
	}
	return slices.Compact(steps)
}

// generatorInputs are what systemd reads at a daemon-reload, apart from unit files.
var generatorInputs = strings.Fields(`/etc/containers/systemd /usr/share/containers/systemd /etc/fstab /etc/crypttab /etc/init.d /etc/rc.local
	/etc/systemd/system.conf /etc/systemd/system.conf.d /etc/systemd/system-generators /usr/lib/systemd/system-generators /usr/local/lib/systemd/system-generators`)

func (p *planner) definesUnits(change Change[layers.Managed]) bool {
	_, unitDir := p.unitOf(change.Name)
	return unitDir != "" || slices.ContainsFunc(generatorInputs, func(dir string) bool { return tree.Within(change.Name, dir) })
}
