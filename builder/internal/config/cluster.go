package config

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// SaveCluster is the fix for a cluster's file that lacks something.
const SaveCluster = "save all that `oc get machineconfigs,machineconfigpools -o yaml` prints"

const releaseAnnotation = "machineconfiguration.openshift.io/release-image-version"

// Declared is a config's spec as the MCO reads it: the configs that it refers to are no part of it.
type Declared struct {
	// Ignition is raised to the newest spec, and Version is what the config says.
	Ignition types.Config
	Version  string
	// Refers is true for a config with ignition.config.merge or replace.
	Refers                                  bool
	KernelArguments, Extensions             []string
	FIPS                                    bool
	KernelType, OSImageURL, ExtensionsImage string
}

// declare fills c.Declared, once the spec and the fragments at ignition are read.
func (c *machineConfig) declare(ignition document.Cursor) {
	c.Declared = Declared{
		Version: strings.TrimSpace(ignition.Get("ignition", "version").Value()), Refers: !ignition.Get("ignition", "config").Empty(),
		KernelArguments: c.spec.KernelArguments, Extensions: c.spec.Extensions, FIPS: c.spec.FIPS,
		KernelType: c.spec.KernelType, OSImageURL: c.spec.OSImageURL, ExtensionsImage: c.spec.ExtensionsImage,
	}
	if len(c.fragments) > 0 && c.fragments[0].At.Node == ignition.Node {
		c.Declared.Ignition = c.fragments[0].Config
	}
	if c.Declared.Version < "3.3" {
		c.Declared.Ignition.KernelArguments = types.KernelArguments{}
	}
}

// Cluster is what a cluster holds.
type Cluster struct {
	File string
	// Configs are in merge order, and none is a rendered one.
	Configs []Config
	Pools   []Pool
	// Release is the newest that has rendered a config, such as {4, 19}, or nil.
	Release []int
}

// ReadCluster reads the configs and pools that `oc get` printed. It returns nil
// after an error. What the configs say draws no problem: the MCO has taken them.
func ReadCluster(ctx context.Context, file string, stdin io.Reader, problems *problem.List) *Cluster {
	cluster := &Cluster{File: file}
	errorsBefore := problems.Count(problem.Error)
	seen := map[string]int{}
	var pools []document.Cursor
	ok := source.ReadExport(file, stdin, problems, func(doc source.Document) {
		name := doc.Get("metadata", "name").Value()
		if doc.Kind != source.MachineConfig && doc.Kind != "MachineConfigPool" {
			return
		}
		if line, repeated := seen[doc.Kind+"/"+name]; repeated {
			problems.Errorf(doc.Place, "the %s %s is also on line %d; to a new file, %s", doc.Kind, name, line, SaveCluster)
			return
		}
		if doc.Kind != source.MachineConfig {
			pools = append(pools, doc.Cursor)
		} else if c := readMachineConfig(doc.Cursor); c.rendered() {
			cluster.noteRelease(c.Annotations[releaseAnnotation])
			return
		} else {
			// The MCO does not follow references either.
			c.at.Get("spec", "config", "ignition").Remove("config")
			c.readSpec(ctx, &fetch.Fetcher{Offline: true}, true)
			c.Name, c.Operator = name, operatorOf(c)
			cluster.Configs = append(cluster.Configs, c.Config)
		}
		seen[doc.Kind+"/"+name] = doc.Place.Line
	})
	if !ok {
		return nil
	}
	slices.SortFunc(cluster.Configs, MergeOrder)
	if len(cluster.Configs) == 0 {
		problems.Errorf(problem.Place{File: file}, "the cluster's file has no MachineConfig; %s", SaveCluster)
	} else if len(pools) == 0 {
		problems.Errorf(problem.Place{File: file}, "the cluster's file has no MachineConfigPool; %s", SaveCluster)
	}
	for _, at := range pools {
		cluster.Pools = append(cluster.Pools, readPool(at, pools))
	}
	if problems.Count(problem.Error) > errorsBefore {
		return nil
	}
	return cluster
}

func (c *Cluster) noteRelease(version string) {
	var release []int
	for _, part := range strings.SplitN(version, ".", 3) {
		if number, err := strconv.Atoi(part); err == nil && len(release) < 2 {
			release = append(release, number)
		}
	}
	if slices.Compare(release, c.Release) > 0 {
		c.Release = release
	}
}
