// Package config selects the MachineConfigs of one pool from the documents that
// package source has read, and merges them into a spec.Spec.
package config

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/config/merge"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/parallel"
)

// Annotations of a MachineConfig.
const (
	// GeneratedAnnotation marks a config that hostlayer wrote, which is skipped as input.
	GeneratedAnnotation = "io.hostlayer.generated"
	// controllerAnnotation marks a config that the MCO wrote.
	controllerAnnotation = "machineconfiguration.openshift.io/generated-by-controller-version"
)

// Options steer Merge.
type Options struct {
	// Pool is empty to take every config, which then must not differ in role.
	Pool string
	// Declared says that Pool is known to be one, even if no config has its role.
	Declared bool
	// Downloads, if set, keeps the remote sources that have a hash.
	Downloads fetch.Cache
	// Offline refuses remote sources. Provisioning allows disks, filesystems, RAID and LUKS.
	Offline, Provisioning bool
}

// Problems that an option would fix. They are parts of messages, which the command line completes.
var (
	ErrDisks = errors.New("an image cannot set up disks")
	// ErrPoolName stands where a message speaks of Options.Pool.
	ErrPoolName = errors.New("a pool's name")
)

// Input is the merged input. After an error it holds as much as could be read.
type Input struct {
	Spec *spec.Spec
	// Pool is Options.Pool, or else the configs' role, or else "worker".
	Pool string
	// Configs are the selected MachineConfigs, in the order of Spec.Configs.
	Configs []Config

	merger merge.Merger
	// These are for Pools and URLConfig.
	declared   []document.Cursor
	implied    map[string]Pool
	urlConfigs map[string]*document.Node
}

// Config describes one selected MachineConfig.
type Config struct {
	Name, Role          string
	Labels, Annotations map[string]string
	// Operator names what owns the config in a cluster, or is empty.
	Operator string
	Place    problem.Place
	Declared Declared
}

// Generated reports whether hostlayer wrote the config.
func (c Config) Generated() bool {
	_, generated := c.Annotations[GeneratedAnnotation]
	return generated
}

// Merge adds all that is wrong with the documents to problems. It changes them,
// so each serves one call.
func Merge(ctx context.Context, from *source.Input, opts Options, problems *problem.List) *Input {
	errorsBefore := problems.Count(problem.Error)
	found := objects{urlConfigs: map[string]*document.Node{}, unnamed: map[string]int{}, declared: opts.Declared}
	for _, doc := range from.Documents {
		found.add(doc)
	}
	in := &Input{Spec: &spec.Spec{}, Pool: opts.Pool}
	readPolicy(found.machineConfigurations, in.Spec)
	if len(found.configs) == 0 {
		if !from.Failed && problems.Count(problem.Error) == errorsBefore {
			problems.Errorf(problem.Place{File: from.Name}, "no MachineConfig found; pass a file or folder with a document of kind MachineConfig, or an Ignition config")
		}
		return in
	}

	selected, pool, ok := found.selectPool(opts.Pool, problems)
	in.Pool = pool
	in.notePools(&found)
	fetcher := &fetch.Fetcher{Offline: opts.Offline, Cache: opts.Downloads}
	parallel.Each(from.Outputs, func(_ int, output source.Output) { checkOutput(ctx, output, problems) })
	parallel.Each(selected, func(_ int, c *machineConfig) { c.readSpec(ctx, fetcher, opts.Provisioning) })
	if !ok {
		// Each config was checked alone; a merge across pools would only add false problems.
		return in
	}
	for rank, c := range selected {
		c.Operator = operatorOf(c)
		in.Configs = append(in.Configs, c.Config)
		in.Spec.Configs = append(in.Spec.Configs, c.Name)
		for _, f := range c.fragments {
			in.merger.Add(f, rank)
		}
		c.addSettings(in.Spec)
	}
	in.Spec.KernelArguments = kernelArguments(selected)
	in.merger.Finish(ctx, in.Spec, fetcher, problems)
	return in
}

// objects sorts documents by kind.
type objects struct {
	configs               []*machineConfig
	pools                 []document.Cursor
	machineConfigurations []document.Cursor
	// urlConfigs has the configs that hostlayer wrote, by role.
	urlConfigs map[string]*document.Node
	// declared is Options.Declared.
	declared bool
	// unnamed counts the configs of each file that take its name.
	unnamed map[string]int
}

var embeddedConfig = regexp.MustCompile(`(?m)^[ \t-]*kind: *["']?MachineConfig["']?\s*$|"kind": *"MachineConfig"`)

// nodeKinds are those from which a cluster's operators make MachineConfigs, or otherwise change a node's files.
var nodeKinds = []string{
	"KubeletConfig", "ContainerRuntimeConfig", "ImageContentSourcePolicy", "ImageDigestMirrorSet", "ImageTagMirrorSet", "ClusterImagePolicy",
	"PerformanceProfile", "Tuned", "NodeNetworkConfigurationPolicy", "SriovNetworkNodePolicy", "SriovNetworkPoolConfig", "KataConfig", "MachineOSConfig",
}

func (o *objects) add(doc source.Document) {
	switch at := doc.Cursor; {
	case doc.Kind == source.MachineConfig:
		o.addConfig(readMachineConfig(at), doc)
	case doc.Kind == source.Ignition:
		o.addConfig(&machineConfig{Config: Config{Place: at.Place}, at: at, bare: true}, doc)
	case doc.Kind == "MachineConfigPool":
		o.pools = append(o.pools, at)
	case doc.Kind == "MachineConfiguration":
		o.machineConfigurations = append(o.machineConfigurations, at)
	case refuseLost(at, doc.Kind):
	case slices.Contains(nodeKinds, doc.Kind):
		at.Problems.Report(problem.NodeKind, at.Place, "", "skipped a %s, which changes nodes only through its operator, so the image lacks that; "+
			"to have it there, add the files that it stands for", doc.Kind)
	default:
		at.Problems.Report(problem.OtherKind, at.Place, "", "skipped %s", describeKind(doc.Kind))
	}
}

func (o *objects) addConfig(c *machineConfig, doc source.Document) {
	if c.Generated() {
		c.at.Notef("skipped: hostlayer wrote this config, and as input it would freeze the base")
		o.urlConfigs[c.Role] = c.at.Node
		return
	}
	if c.Name == "" {
		c.Name = nameOfFile(c.Place.File)
		if o.unnamed[c.Place.File]++; o.unnamed[c.Place.File] > 1 {
			c.Name += fmt.Sprintf("-%03d", o.unnamed[c.Place.File])
		}
		c.Place.Config, c.at.Place.Config = c.Name, c.Name
	}
	if doc.Warning != nil {
		c.at.Warnf("%v", doc.Warning)
	}
	o.configs = append(o.configs, c)
}

var unsafeInName = regexp.MustCompile(`^\.|[^\w.+@-]`)

func nameOfFile(file string) string {
	name := unsafeInName.ReplaceAllString(source.Stem(file), "_")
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
		looksLikeOne && (kind == "" || at.Get("apiVersion").Value() == spec.APIVersion):
		at.At("kind").Errorf("this is %s, but looks like a MachineConfig; write kind: MachineConfig", what)
	default:
		return false
	}
	return true
}
