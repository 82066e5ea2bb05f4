// Package e2e_test runs the built programs from YAML to a mounted root.
//
// The model test runs seeded sequences of apply, boot, failed boot, edit, restore, rollback
// and gc. For more of them, give -run Model -model-seeds 100.
package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const wants = "/etc/systemd/system/multi-user.target.wants/"

func TestStaleLinkInTheBaseIsRepointed(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t, []tarball.File{
		tarball.Regular("/usr/lib/systemd/system/openvswitch.service", 0o644, []byte(smallbase.Service)),
		tarball.Regular("/usr/lib/systemd/system/ovsdb-server.service", 0o644, []byte("[Service]\nExecStart=/bin/true\n")),
		tarball.Symlink(wants+"openvswitch.service", "/etc/systemd/system/openvswitch.service"),
		tarball.Symlink(wants+"gone.service", "/etc/systemd/system/gone.service"),
	})
	image := pipeline.Build(rig.Config("80-ovs", "3.1.0", `
		systemd:
		  units:
		    - {name: openvswitch.service, enabled: true}
		    - {name: ovsdb-server.service, enabled: true}
		    - name: pivot.service
		      dropins: [{name: 10-env.conf, contents: "[Service]\n"}]
	`))
	for _, link := range []string{"openvswitch.service", "gone.service"} {
		if !strings.Contains(image.Log, wants+link) {
			t.Errorf("the build does not report the link %s:\n%s", link, image.Log)
		}
	}

	root := rig.Installed(t, image).Root
	root.WantLink(wants+"openvswitch.service", "/usr/lib/systemd/system/openvswitch.service")
	root.WantAbsent(wants + "gone.service")
	root.WantAbsent(wants + "ovsdb-server.service")
	root.WantFile("/etc/systemd/system/pivot.service.d/10-env.conf", "[Service]\n")
	root.WantAbsent("/etc/systemd/system/pivot.service")
}

const (
	caFile = "/etc/etcd/ca/ca.crt"
	caLink = "/etc/etcd/generated_certs/node/ca.crt"
)

var hardLinkConfig = rig.Config("50-etcd", "3.2.0", `
	storage:
	  files: [{path: `+caFile+`, contents: {source: "data:,new"}}]
	  links: [{path: `+caLink+`, target: `+caFile+`, hard: true}]
`)

func wantHardLink(t *testing.T, root rig.Tree) {
	t.Helper()
	root.WantFile(caLink, "new")
	if !os.SameFile(root.Stat(caFile), root.Stat(caLink)) {
		t.Errorf("%s is no hard link to %s", caLink, caFile)
	}
}

func TestHardLinkReplacesAFileOfTheBase(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t, []tarball.File{tarball.Regular(caLink, 0o644, []byte("old"))})
	image := pipeline.Build(hardLinkConfig)

	pipeline.Base = image.Image
	if again := pipeline.Build(hardLinkConfig); again.Digest != image.Digest {
		t.Errorf("building on the result gives %s, want %s again", again.Digest, image.Digest)
	}

	host := rig.Installed(t, image)
	wantHardLink(t, host.Root)
	host.Pull("apply", image).Want(t, 0)
	if staged := host.Status().Staged; staged != nil {
		t.Errorf("applying the booted image staged %s", staged.Digest)
	}
	host.Boot()
	wantHardLink(t, host.Root)
}

func TestDropInSurvivesAMoveBetweenSections(t *testing.T) {
	t.Parallel()
	const path = "/etc/systemd/system/firstboot.service.d/override.conf"
	asFile := func(name, text string) string {
		return rig.Config(name, "3.1.0", `
			storage:
			  files: [{path: `+path+`, mode: 0644, filesystem: root, contents: {source: "data:,`+text+`"}}]
		`)
	}
	asDropIn := func(name, text string) string {
		return rig.Config(name, "3.1.0", `
			systemd:
			  units:
			    - name: firstboot.service
			      enabled: true
			      dropins: [{name: override.conf, contents: "`+text+`"}]
		`)
	}
	pipeline := rig.NewPipeline(t)
	host := rig.Installed(t, pipeline.Build(asFile("50-a", "A=0")))
	host.Root.WantFile(path, "A=0")
	for _, step := range []struct {
		want    string
		configs []string
	}{
		{"A=0", []string{asDropIn("50-a", "A=0")}},
		{"A=0", []string{asFile("50-a", "A=0")}},
		{"A=2", []string{asFile("50-a", "A=1"), asDropIn("60-b", "A=2")}},
		{"A=4", []string{asDropIn("50-a", "A=3"), asFile("60-b", "A=4")}},
		{"A=3", []string{asDropIn("50-a", "A=3")}},
	} {
		host.Update(pipeline.Build(step.configs...))
		host.Root.WantFile(path, step.want)
	}
	testkit.Must(t, os.WriteFile(host.Root.Path("/etc/still-writable"), nil, 0o644))
}
