package e2e_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const mib = 1 << 20

// wantRefusal checks that a command ends with exit 4 and both figures, and leaves tree as it was.
func wantRefusal(t *testing.T, tree rig.Tree, command func() testkit.Result, phrases ...string) {
	t.Helper()
	before := tree.Listing()
	command().Want(t, 4, append(phrases, "need", "free")...)
	if after := tree.Listing(); after != before {
		t.Errorf("the refusal changed the disk from\n%s\nto\n%s", before, after)
	}
}

func TestBuildIsRefusedBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	for _, limit := range []string{"size=2m", "nr_inodes=5"} {
		disk := rig.TreeAt(t, testkit.Mount(t, "tmpfs", limit))
		pipeline := rig.PipelineOn(t, rig.SmallBase(t), "oci:"+disk.Path("out")+":node")
		pipeline.CacheDir = t.TempDir()
		wantRefusal(t, disk, func() testkit.Result { return pipeline.Try(configs) })
		if cached := rig.TreeAt(t, pipeline.CacheDir).Listing(); cached != "\n" {
			t.Errorf("%s: the refused build wrote to its cache:\n%s", limit, cached)
		}
	}
}

func TestInstallIsRefusedBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	// The zeros compress to almost nothing, so only the unpacked size tells.
	zeros := tarball.Regular("/usr/share/zeros", 0o644, make([]byte, 64*mib))
	image := rig.NewPipeline(t, []tarball.File{zeros}).Build(rig.FileConfig("50-a", "/etc/a", "a"))
	for _, limit := range []string{"size=60m", "nr_inodes=40"} {
		host := rig.HostAt(t, testkit.Mount(t, "tmpfs", limit))
		wantRefusal(t, host.Disk(), func() testkit.Result { return host.Pull("install", image) })
	}
}

func TestUpdateIsRefusedWhenTheBootPartitionIsTooSmall(t *testing.T) {
	t.Parallel()
	config := rig.FileConfig("50-a", "/etc/a", "a")
	old := rig.NewPipeline(t).Build(config)
	initramfs := tarball.Regular("/usr/lib/modules/6.1.0/initramfs.img", 0o644, bytes.Repeat([]byte("x"), 20*mib))
	large := rig.NewPipeline(t, []tarball.File{initramfs}).Build(config)

	host, boot := rig.NewHost(t), rig.TreeAt(t, testkit.Mount(t, "tmpfs", "size=10m"))
	host.Pull("install", old, "--boot", boot.Dir).Want(t, 0)
	host.Run("--boot", boot.Dir, "mount", host.Root.Dir).Want(t, 0)
	entries := boot.Listing()
	wantRefusal(t, host.Disk(), func() testkit.Result { return host.Pull("apply", large, "--boot", boot.Dir) }, boot.Dir)
	if after := boot.Listing(); after != entries {
		t.Errorf("the refusal changed the boot partition from\n%s\nto\n%s", entries, after)
	}
}

func TestUnknownSpaceIsAWarning(t *testing.T) {
	t.Parallel()
	// ramfs reports no size.
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), "oci:"+testkit.Mount(t, "ramfs", "")+"/out:node")
	image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
	if !strings.Contains(strings.Join(image.Warnings, "\n"), "unknown") {
		t.Errorf("no warning says that the space is unknown: %q", image.Warnings)
	}

	host, boot := rig.NewHost(t), testkit.Mount(t, "ramfs", "")
	host.Run("--boot", boot, "install", pipeline.To).Want(t, 0, "unknown")
	host.Run("--boot", boot, "mount", host.Root.Dir).Want(t, 0)
	host.Root.WantFile("/etc/a", "a")
}
