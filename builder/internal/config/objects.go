package config

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

// objects sorts documents by kind.
type objects struct {
	configs               []*machineConfig
	pools, kustomizations []document.Cursor
	machineConfigurations []document.Cursor
	// pins has the configs that hostlayer wrote, by role.
	pins map[string]*document.Node
	// unnamed counts the configs of the current file that take its name.
	unnamed int
}

var embeddedConfig = regexp.MustCompile(`(?m)^[ \t-]*kind: *["']?MachineConfig["']?\s*$|"kind": *"MachineConfig"`)

func (o *objects) addFile(documents []document.Cursor) {
	o.unnamed = 0
	for _, at := range documents {
		o.add(at, "")
	}
}

// add takes one document. The items of a typed list need not repeat their kind.
func (o *objects) add(at document.Cursor, kind string) {
	if own := strings.TrimSpace(at.Get("kind").Value()); own != "" {
		kind = own
	}
	switch {
	case at.Is(document.Null):
	case at.Is(document.List):
		o.addItems(at, "")
	case kind == "MachineConfig":
		o.addConfig(readMachineConfig(at))
	case kind == "MachineConfigPool":
		o.pools = append(o.pools, at)
	case kind == "MachineConfiguration":
		o.machineConfigurations = append(o.machineConfigurations, at)
	case strings.HasSuffix(kind, "List") && at.Get("items").Is(document.List):
		o.addItems(at.At("items"), strings.TrimSuffix(kind, "List"))
	case kind == "" && at.Get("variant") != nil && at.Get("version") != nil:
		at.At("variant").Errorf("this is Butane input; run butane on it and pass the output")
	case kind == "" && (at.Get("ignition") != nil || at.Get("storage", "files") != nil || at.Get("systemd", "units") != nil):
		o.addConfig(&machineConfig{Config: Config{Place: at.Place}, at: at, bare: true})
	case refuseLost(at, kind):
	case isKustomization(at, kind):
		o.kustomizations = append(o.kustomizations, at)
	default:
		at.Notef("skipped %s", describeKind(kind))
	}
}

func (o *objects) addItems(list document.Cursor, kind string) {
	for _, item := range list.Items() {
		item.Place.Field = ""
		o.add(item, kind)
	}
}

func (o *objects) addConfig(c *machineConfig) {
	if _, generated := c.Annotations[GeneratedAnnotation]; generated {
		c.at.Notef("skipped: hostlayer wrote this config, and as input it would freeze the base")
		o.pins[c.Role] = c.at.Node
		return
	}
	if c.Name == "" {
		c.Name = nameOfFile(c.Place.File)
		if o.unnamed++; o.unnamed > 1 {
			c.Name += fmt.Sprintf("-%03d", o.unnamed)
		}
		c.Place.Config, c.at.Place.Config = c.Name, c.Name
	}
	o.configs = append(o.configs, c)
}

var unsafeInName = regexp.MustCompile(`^\.|[^\w.+@-]`)

func nameOfFile(file string) string {
	name := filepath.Base(file)
	if stem := strings.TrimSuffix(name, filepath.Ext(name)); stem != "" {
		name = stem
	}
	name = unsafeInName.ReplaceAllString(name, "_")
	return name[:min(len(name), maxNameBytes-8)]
}

func describeKind(kind string) string {
	if kind == "" {
		return "a document with no kind"
	}
	return fmt.Sprintf("a document of kind %q", kind)
}

// refuseLost reports whether a MachineConfig would be lost with a document of another kind.
func refuseLost(at document.Cursor, kind string) bool {
	what := describeKind(kind)
	hidden := at.Find(func(n *document.Node) bool {
		return n.Get("kind").Value() == "MachineConfig" && n.Get("spec") != nil ||
			strings.Contains(n.Text, "MachineConfig") && strings.Contains(n.Text, "spec") && embeddedConfig.MatchString(n.Text)
	})
	looksLikeOne := at.Get("spec", "config", "ignition") != nil ||
		slices.ContainsFunc([]string{"kernelArguments", "kernelType", "extensions", "fips", "osImageURL"}, func(key string) bool { return at.Get("spec", key) != nil })
	switch {
	case hidden != nil:
		at.Place.Line = hidden.Line
		at.Errorf("a MachineConfig is wrapped in %s, which hostlayer does not open; move it to a document of its own, or expand the wrapper first (oc process, kustomize build)", what)
	case kind == "ControllerConfig": // The MCO's own settings have an osImageURL too.
		return false
	case strings.EqualFold(kind, "MachineConfig"),
		looksLikeOne && (kind == "" || at.Get("apiVersion").Value() == APIVersion):
		at.At("kind").Errorf("this is %s, but looks like a MachineConfig; write kind: MachineConfig", what)
	default:
		return false
	}
	return true
}
