package config

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// The limits of OpenShift's API, so that one document serves a cluster too.
const (
	maxRules = 50
	maxSteps = 10
)

type disruptionPolicy struct {
	Files  []fileRule `json:"files"`
	Units  []unitRule `json:"units"`
	SSHKey *keyRule   `json:"sshkey"`
}

type fileRule struct {
	Path    string       `json:"path"`
	Actions []ruleAction `json:"actions"`
}

type unitRule struct {
	Name    string       `json:"name"`
	Actions []ruleAction `json:"actions"`
}

type keyRule struct {
	Actions []ruleAction `json:"actions"`
}

type ruleAction struct {
	Type    layers.StepType `json:"type"`
	Reload  *actionService  `json:"reload"`
	Restart *actionService  `json:"restart"`
}

type actionService struct {
	ServiceName string `json:"serviceName"`
}

// readPolicy takes the nodeDisruptionPolicy of the one MachineConfiguration that has it.
func readPolicy(documents []document.Cursor, into *spec.Spec) {
	var first *document.Cursor
	for _, doc := range documents {
		at := doc.At("spec", "nodeDisruptionPolicy")
		switch {
		case at.Is(document.Null):
			reportNoPolicy(doc)
		case first != nil:
			at.Errorf("there is also a policy at %s:%d, and an image has one; join the two", first.Place.File, first.Place.Line)
		default:
			first, into.Policy, into.PolicyPlace = &at, bindPolicy(at), at.Place
		}
	}
}

func reportNoPolicy(doc document.Cursor) {
	lost := doc.Find(func(n *document.Node) bool { return strings.EqualFold(n.Key, "actions") })
	if lost == nil || doc.Get("status").Find(func(n *document.Node) bool { return n == lost }) != nil {
		doc.Notef("skipped a MachineConfiguration with no spec.nodeDisruptionPolicy")
		return
	}
	doc.Place.Line = lost.Line
	doc.Errorf("these actions would be lost; put their rule under spec.nodeDisruptionPolicy")
}

func bindPolicy(at document.Cursor) (policy layers.Policy) {
	var written disruptionPolicy
	document.Bind(&written, at, nil)
	for i, rule := range written.Files {
		here := at.At("files").Index(i)
		if !path.IsAbs(rule.Path) || strings.ContainsFunc(rule.Path, unicode.IsControl) {
			here.At("path").Errorf("%q is not an absolute path; write one such as /etc/chrony.conf", rule.Path)
		} else if strings.ContainsAny(rule.Path, "*?[") {
			here.At("path").Warnf("%q is no pattern, and matches only that very name; name the directory to cover all below it", rule.Path)
		}
		policy.Files = addRule(policy.Files, here, path.Clean(rule.Path), rule.Actions)
	}
	for i, rule := range written.Units {
		here := at.At("units").Index(i)
		if err := units.CheckName(rule.Name); err != nil {
			here.At("name").Errorf("%v", err)
		}
		policy.Units = addRule(policy.Units, here, rule.Name, rule.Actions)
	}
	if written.SSHKey != nil && !at.At("sshkey").Empty() {
		policy.SSHKey = readSteps(at.At("sshkey", "actions"), written.SSHKey.Actions)
	}
	// The order of rules means nothing, so it may not change the digest.
	for _, rules := range [][]layers.Rule{policy.Files, policy.Units} {
		slices.SortFunc(rules, func(a, b layers.Rule) int { return strings.Compare(a.Name, b.Name) })
	}
	return policy
}

func addRule(rules []layers.Rule, at document.Cursor, name string, actions []ruleAction) []layers.Rule {
	if len(rules) == maxRules {
		at.Warnf("OpenShift takes at most %d rules in a list; cover several files with a rule for their directory", maxRules)
	}
	if slices.ContainsFunc(rules, func(rule layers.Rule) bool { return rule.Name == name }) {
		at.Errorf("%q has a rule already; join the two", name)
	}
	return append(rules, layers.Rule{Name: name, Steps: readSteps(at.At("actions"), actions)})
}

func readSteps(at document.Cursor, actions []ruleAction) (steps []layers.Step) {
	if len(actions) == 0 {
		at.Errorf("the rule has no action; add one, such as {type: None}")
	} else if len(actions) > maxSteps {
		at.Warnf("OpenShift takes at most %d actions in a rule; move some into a unit of their own", maxSteps)
	}
	for i, action := range actions {
		here := at.Index(i)
		switch action.Type {
		case layers.StepNone, layers.StepReboot:
			if len(actions) > 1 {
				here.At("type").Errorf("%s must be a rule's only action; remove it, or the others", action.Type)
			}
		case layers.StepDrain:
			here.At("type").Notef("hostlayer reports that the rule asks for a drain, and leaves draining to the cluster")
		case layers.StepReload, layers.StepRestart, layers.StepDaemonReload:
		default:
			here.At("type").Errorf("%q is no action; write None, Reload, Restart, DaemonReload, Drain or Reboot", action.Type)
			continue
		}
		unit := readService(here, action.Type, layers.StepReload, action.Reload) + readService(here, action.Type, layers.StepRestart, action.Restart)
		steps = append(steps, layers.Step{Type: action.Type, Unit: unit})
	}
	return steps
}

// readService reads the field that only an action of the type owner has.
func readService(at document.Cursor, is, owner layers.StepType, service *actionService) string {
	key := strings.ToLower(string(owner))
	switch {
	case is != owner && service != nil:
		at.At(key).Errorf("an action of type %s takes no %s; remove it, or write type: %s", is, key, owner)
	case is != owner:
	case service == nil || service.ServiceName == "":
		at.At(key).Errorf("the action names no service; add %s: {serviceName: NAME.service}", key)
	case units.IsTemplate(service.ServiceName):
		at.At(key, "serviceName").Errorf("%s is a template, which cannot run; name an instance", service.ServiceName)
	default:
		if err := units.CheckName(service.ServiceName); err != nil {
			at.At(key, "serviceName").Errorf("%v", err)
		}
		return service.ServiceName
	}
	return ""
}
