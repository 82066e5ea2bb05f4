// Package config loads MachineConfigs from files, selects those of one pool,
// and merges them into a spec.Spec.
package config

import (
	"context"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/config/merge"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

// Names in the metadata of a MachineConfig.
const (
	APIVersion = "machineconfiguration.openshift.io/v1"
	RoleLabel  = "machineconfiguration.openshift.io/role"
	// GeneratedAnnotation marks a config that hostlayer wrote, which is skipped as input.
	GeneratedAnnotation = "io.hostlayer.generated"
	// controllerAnnotation marks a config that the MCO wrote.
	controllerAnnotation = "machineconfiguration.openshift.io/generated-by-controller-version"
)

// Options steer Load.
type Options struct {
	// Pool is empty to take every config, which then must not differ in role.
	Pool string
	// Offline refuses remote sources. Provisioning allows disks, filesystems, RAID and LUKS.
	Offline, Provisioning bool
	// Stdin is read for the path "-".
	Stdin io.Reader
}

// Input is the merged input. After an error it holds as much as could be read.
type Input struct {
	Spec *spec.Spec
	// Pool is Options.Pool, or else the configs' role, or else "worker".
	Pool string
	// Configs are the selected MachineConfigs, in the order of Spec.Configs.
	Configs []Config

	merger merge.Merger
	// These are for Pools and Pin.
	declared []document.Cursor
	implied  map[string]Pool
	pins     map[string]*document.Node
}

// Config describes one selected MachineConfig.
type Config struct {
	Name, Role  string
	Annotations map[string]string
	// Operator names what owns the config in a cluster, or is empty.
	Operator string
	Place    problem.Place
}

// Load reads files, folders and "-", and adds all that is wrong to problems.
func Load(ctx context.Context, paths []string, opts Options, problems *problem.List) *Input {
	errorsBefore := problems.Count(problem.Error)
	files := readPaths(paths, opts.Stdin, problems)
	parsed := make([][]document.Cursor, len(files))
	inParallel(len(files), func(i int) {
		parsed[i] = files[i].parse(problems)
		files[i].data = nil
	})
	found := objects{pins: map[string]*document.Node{}}
	for _, documents := range parsed {
		found.addFile(documents)
	}
	found.checkKustomizations(files)
	in := &Input{Spec: &spec.Spec{}, Pool: opts.Pool}
	readPolicy(found.machineConfigurations, in.Spec)
	if len(found.configs) == 0 {
		if problems.Count(problem.Error) == errorsBefore {
			problems.Errorf(problem.Place{File: strings.Join(paths, ", ")}, "no MachineConfig found; pass a file or folder with a document of kind MachineConfig, or an Ignition config")
		}
		return in
	}

	selected, pool, ok := found.selectPool(opts.Pool, problems)
	in.Pool = pool
	in.notePools(&found)
	fetcher := &fetch.Fetcher{Offline: opts.Offline}
	inParallel(len(selected), func(i int) { selected[i].readSpec(ctx, fetcher, opts.Provisioning) })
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

// inParallel calls do for 0 to count-1, on every processor.
func inParallel(count int, do func(int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(count, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	workers.Wait()
}
