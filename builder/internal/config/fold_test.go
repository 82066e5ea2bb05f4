package config_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	ign "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"pgregory.net/rapid"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func maybe[T any](t *rapid.T, values ...T) *T {
	return rapid.Ptr(rapid.SampledFrom(values), true).Draw(t, "value")
}

func some[T comparable](t *rapid.T, values ...T) []T {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(values), 0, len(values), rapid.ID).Draw(t, "keys")
}

// drawConfig has few keys, so that most entries collide.
func drawConfig(t *rapid.T) types.Config {
	c := types.Config{Ignition: types.Ignition{Version: "3.5.0", Timeouts: types.Timeouts{HTTPTotal: maybe(t, 0, 9)}}}
	for _, path := range some(t, "/a", "/b", "/c", "/d") {
		node := types.Node{Path: path, Overwrite: maybe(t, false), User: types.NodeUser{ID: maybe(t, 0, 7)}, Group: types.NodeGroup{Name: maybe(t, "g", "h")}}
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 2:
			c.Storage.Directories = append(c.Storage.Directories, types.Directory{Node: node, DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: maybe(t, 0o700, 0o755)}})
		case 3:
			c.Storage.Links = append(c.Storage.Links, types.Link{Node: node, LinkEmbedded1: types.LinkEmbedded1{Target: new("/x"), Hard: maybe(t, true, false)}})
		default:
			file := types.FileEmbedded1{Mode: maybe(t, 0, 0o600), Contents: types.Resource{Source: maybe(t, "data:,", "data:,1", "data:,2")}}
			for _, url := range some(t, "data:,3", "data:,4") {
				file.Append = append(file.Append, types.Resource{Source: &url})
			}
			c.Storage.Files = append(c.Storage.Files, types.File{Node: node, FileEmbedded1: file})
		}
	}
	for _, name := range some(t, "a.service", "b.timer") {
		unit := types.Unit{Name: name, Contents: maybe(t, "", "#1", "#2"), Enabled: maybe(t, true, false), Mask: maybe(t, true, false)}
		for _, name := range some(t, "x.conf", "y.conf") {
			unit.Dropins = append(unit.Dropins, types.Dropin{Name: name, Contents: maybe(t, "", "#3", "#4")})
		}
		c.Systemd.Units = append(c.Systemd.Units, unit)
	}
	for _, name := range some(t, "core", "u") {
		c.Passwd.Users = append(c.Passwd.Users, types.PasswdUser{
			Name: name, Shell: maybe(t, "", "/bin/sh"), ShouldExist: maybe(t, true, false),
			Groups: some[types.Group](t, "g", "h"), SSHAuthorizedKeys: some[types.SSHAuthorizedKey](t, "k", "l", "m"),
		})
	}
	for _, name := range some(t, "g", "h") {
		c.Passwd.Groups = append(c.Passwd.Groups, types.PasswdGroup{Name: name, Gid: maybe(t, 5, 6)})
	}
	for _, device := range some(t, "/dev/a", "/dev/b") {
		c.Storage.Disks = append(c.Storage.Disks, types.Disk{Device: device, WipeTable: maybe(t, true, false)})
	}
	return c
}

// The deliberate differences (compression and hashes, storage at a unit's path,
// kernel arguments) are not drawn; TestMeaning has them.
func TestMergeEqualsIgnitionsFold(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		testkit.Must(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(r *rapid.T) {
		var want types.Config
		var documents []string
		for i, c := range rapid.SliceOfN(rapid.Custom(drawConfig), 1, 6).Draw(r, "configs") {
			data, err := json.Marshal(c)
			testkit.Must(t, err)
			parsed, found, err := ign.Parse(data)
			if err != nil {
				r.Fatalf("Ignition refuses the input: %s", found)
			}
			want = ign.Merge(want, parsed)
			documents = append(documents, fmt.Sprintf(`{"kind": "MachineConfig", "metadata": {"name": "c%d"}, "spec": {"config": %s}}`, i, data))
		}
		slices.Reverse(documents)
		in, problems := load(t, strings.Join(documents, "\n"), config.Options{Provisioning: true})
		got, err := json.Marshal(in.Ignition())
		testkit.Must(t, err)
		wanted, err := json.Marshal(want)
		testkit.Must(t, err)
		if string(got) != string(wanted) {
			r.Fatalf("got  %s\nwant %s\n%s", got, wanted, report(problems))
		}
	})
}
