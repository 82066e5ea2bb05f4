package mco

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestEveryTemplateOfTheMCOIsKnown(t *testing.T) {
	table, err := os.ReadFile(testkit.Shared(t, "reference/mco-templates.tsv"))
	testkit.Must(t, err)
	unknown, known := &splitter{}, &splitter{Options: Options{Cluster: &config.Cluster{}}}
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		fields := strings.Split(row, "\t")
		owns := (*splitter).ownsUnit
		if fields[0] == "path" {
			owns = (*splitter).ownsPath
		}
		if !owns(unknown, fields[1]) || fields[3] == "all" && !owns(known, fields[1]) {
			t.Errorf("not known: %s", row)
		}
	}
	if known.ownsPath("/etc/dnsmasq.conf") || unknown.ownsPath("/etc/chrony.conf") {
		t.Error("a path that the cluster does not write is taken for the MCO's")
	}
}

// A real config that the cluster has as it is written must be cut over with no difference.
func TestTheCorpusIsCutOverUnchanged(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testkit.Shared(t, "corpus"), "*", "*"))
	testkit.Must(t, err)
	deleted, kept := 0, 0
	for _, path := range paths {
		var problems problem.List
		load := func() *config.Input {
			return config.Merge(t.Context(), source.Read(t.Context(), source.Options{Paths: []string{path}}, &problems), config.Options{Offline: true, Provisioning: true}, &problems)
		}
		in := load()
		if problems.Count(problem.Error) > 0 || slices.ContainsFunc(in.Configs, func(c config.Config) bool { return c.Role == "" }) {
			continue
		}
		cluster := &config.Cluster{Configs: load().Configs, Pools: in.Pools()}
		c := Split(in, Options{Cluster: cluster}, &problems).Cutover
		if problems.Count(problem.Error) > 0 {
			t.Logf("%s: %v", path, slices.DeleteFunc(problems.All(), func(p problem.Problem) bool { return p.Severity != problem.Error }))
			continue
		}
		if deleted, kept = deleted+len(c.Delete), kept+len(c.Keep); len(c.Differences) > 0 {
			t.Errorf("%s: %+v", path, c.Differences)
		}
	}
	if t.Logf("%d deleted, %d kept", deleted, kept); deleted < 100 || kept < 5 {
		t.Error("too few configs were compared")
	}
}
