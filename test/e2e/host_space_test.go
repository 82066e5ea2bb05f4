package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"reflect"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func onSmallDisk(t *testing.T, images ...rig.Image) *rig.Host {
	t.Helper()
	host := rig.HostAt(t, testkit.Mount(t, "tmpfs", "size=8m,nr_inodes=1000"))
	host.Pull("install", images[0]).Want(t, 0)
	host.Boot()
	for _, image := range images[1:] {
		host.Update(image)
	}
	return host
}

func zeroConfig(path string, size int) string {
	return rig.FileConfig("50-a", path, string(make([]byte, size)))
}

func TestRefusalSaysWhatGCWouldWin(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := onSmallDisk(t, pipeline.Build(zeroConfig("/usr/a", 4*mib)), pipeline.Build(zeroConfig("/usr/a", 1)))
	image := pipeline.Build(zeroConfig("/usr/b", 4*mib))
	for _, flags := range [][]string{{"--dry-run"}, nil} {
		wantRefusal(t, host.Disk(), func() testkit.Result { return host.Pull("apply", image, flags...) },
			"needed 4.", "short by", "gc` would free nothing", "gc --rollback` would free 4")
	}
	host.Run("gc", "--rollback").Want(t, 0, "Freed 4")

	before := host.Disk().Listing()
	dry := rig.Decode[rig.Staging](t, host.Pull("apply", image, "--dry-run", "--json").Want(t, 0).Stdout)
	if host.Disk().Listing() != before {
		t.Error("the dry run wrote to the disk")
	}
	if staged := rig.Decode[rig.Staging](t, host.Pull("apply", image, "--json").Want(t, 0).Stdout); !reflect.DeepEqual(dry, staged) {
		t.Errorf("the dry run planned %+v, and the real one %+v", dry, staged)
	}
}

func TestRoomForSavingALocalStateFileIsChecked(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := onSmallDisk(t, pipeline.Build(zeroConfig("/usr/a", 1)))
	host.Root.Write("/var/lib/data", string(make([]byte, 4*mib)))
	host.Pull("apply", pipeline.Build(zeroConfig("/var/lib/data", 1))).Want(t, 4, "needed 4.")
	wantReason(t, host, "Done", "")
}

func TestRoomForACopyWithTheHostsOwnerIsChecked(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := rig.NewPipeline(t).Light()
	host := onSmallDisk(t, pipeline.Build(zeroConfig("/usr/a", 1)))
	image := pipeline.Build(rig.Config("50-a", "3.4.0", `
		passwd: {groups: [{name: ops, gid: 1500}]}
		storage: {files: [{path: /etc/large, group: {name: ops}, contents: {source: "`+rig.DataURL(string(make([]byte, 4*mib)))+`"}}]}
	`))
	groups := host.Root.Read("/etc/group")
	host.Root.Write("/etc/group", groups+"ops:x:1600:\n")
	host.Pull("apply", image).Want(t, 4, "needed 4.")
	host.Root.Write("/etc/group", groups+"ops:x:1500:\n")
	host.Update(image)
}

func TestDiskThatFillsAnyway(t *testing.T) {
	t.Parallel()
	pipeline, spoiler := spoiledPipeline(t)
	one, two := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "one")), pipeline.Build(rig.FileConfig("50-a", "/etc/a", "two"))
	three := pipeline.Build(zeroConfig("/usr/a", mib))
	host := onSmallDisk(t, one, two)
	fills := 0
	fill := func() {
		fills++
		if os.WriteFile(host.Disk().Path(fmt.Sprint("filler", fills)), make([]byte, 8*mib), 0o644) == nil {
			t.Error("the disk is not full")
		}
	}
	// Another program takes the room, after the check has passed.
	spoiler.Spoil(three.Layers[0].Digest, 1, rig.Halfway(func(*http.Request) { fill() }))
	host.Pull("apply", three).Want(t, 4, "no space left")

	fill()
	host.Boot()
	wantStatus(t, host, "Done", two.Digest, "", one.Digest)
	host.Run("gc").Want(t, 0)
	fill()
	host.Run("rollback").Want(t, 0)
	fill()
	host.Boot()
	host.Root.WantFile("/etc/a", "one")
	host.Run("gc", "--rollback").Want(t, 0, "deployments: 1")
}
