package config

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/config/fragment"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
)

// checkOutput warns if a file that Butane wrote no longer means what its source does.
func checkOutput(ctx context.Context, output source.Output, problems *problem.List) {
	// Butane can write a MachineConfig's Ignition config alone.
	whole := output.Source.Kind == output.Generated.Kind
	now, then := meaning(ctx, output.Source, whole), meaning(ctx, output.Generated, whole)
	var differing []string
	for subject, value := range now {
		if then[subject] != value {
			differing = append(differing, subject)
		}
		delete(then, subject)
	}
	if differing = slices.AppendSeq(differing, maps.Keys(then)); len(differing) > 0 {
		slices.Sort(differing)
		problems.Report(problem.StaleOutput, output.Generated.Place, "", "this output of %s is stale, and the source is used: they differ in %s; run butane again, or remove the output",
			output.Source.Place.File, source.Listed(differing))
	}
}

// meaning describes each thing that a config sets, apart from how its contents are encoded.
func meaning(ctx context.Context, doc source.Document, whole bool) map[string]string {
	c := &machineConfig{at: doc.Cursor, bare: true}
	if doc.Kind == source.MachineConfig {
		c = readMachineConfig(doc.Cursor)
	}
	c.readSpec(ctx, &fetch.Fetcher{Offline: true}, true)
	all := map[string]string{}
	set := func(subject string, value any) {
		data, _ := json.Marshal(value) // These types always encode.
		all[subject] += string(data)
	}
	if whole {
		c.spec.Config = nil
		set("the name", c.Name)
		set("the labels", c.Labels)
		set("the openshift section", c.spec)
	}
	for _, f := range c.fragments {
		config := f.Config
		for _, file := range config.Storage.Files {
			file.Contents = decoded(f, file.Contents)
			for i := range file.Append {
				file.Append[i] = decoded(f, file.Append[i])
			}
			set(file.Path, file)
		}
		for _, directory := range config.Storage.Directories {
			set(directory.Path, directory)
		}
		for _, link := range config.Storage.Links {
			set(link.Path, link)
		}
		for _, unit := range config.Systemd.Units {
			set(unit.Name, unit)
		}
		for i, volume := range config.Storage.Luks {
			config.Storage.Luks[i].KeyFile = decoded(f, volume.KeyFile)
		}
		authorities := config.Ignition.Security.TLS.CertificateAuthorities
		for i := range authorities {
			authorities[i] = decoded(f, authorities[i])
		}
		config.Storage.Files, config.Storage.Directories, config.Storage.Links = nil, nil, nil
		set("the disks", config.Storage)
		set("the accounts", config.Passwd)
		set("the kernel arguments", config.KernelArguments)
		set("the ignition section", config.Ignition)
	}
	return all
}

// decoded puts the hash of a data URL's contents in place of the URL.
func decoded(f *fragment.Fragment, resource types.Resource) types.Resource {
	if resource.Source == nil || fetch.Scheme(*resource.Source) == "data" {
		if resource.Compression = nil; resource.Source != nil {
			resource.Source = new(fetch.Hash(f.Sources.Bytes(resource)))
		}
	}
	return resource
}
