package e2e_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// multiPipeline builds for a foreign architecture and then for this machine's.
func multiPipeline(t *testing.T, to string) *rig.Pipeline {
	pipeline := rig.PipelineOn(t, rig.MultiBase(t, "riscv64", runtime.GOARCH), to)
	pipeline.Flags = []string{"--applier", rig.EmptyPrograms(t, "riscv64", runtime.GOARCH)}
	return pipeline
}

func TestEachPlatformIsBuiltAsItWouldBeAlone(t *testing.T) {
	t.Parallel()
	registry := testkit.Registry(t)
	pipeline := multiPipeline(t, registry+"/node:latest")
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	all := rig.Built(t, pipeline.Try(configs))
	if len(all.Platforms) != 2 || all.Platforms[0].Platform != "linux/riscv64" {
		t.Fatalf("built %v", all.Platforms)
	}
	appliers := map[string]bool{}
	for _, platform := range all.Platforms {
		alone := rig.Built(t, pipeline.Try("--dry-run", "--platform", platform.Platform, configs))
		if alone.Digest != platform.Digest {
			t.Errorf("%s is %s alone, and %s in the index", platform.Platform, alone.Digest, platform.Digest)
		}
		appliers[rig.Manifest(t, alone).Layers[1].Digest.String()] = true
	}
	if len(appliers) != 2 {
		t.Errorf("the platforms share an applier layer")
	}
	for name, flags := range map[string][]string{
		"a list":           {"--platform", "linux/" + runtime.GOARCH + ",linux/riscv64"},
		"an earlier build": {"--base", all.Image},
	} {
		if again := rig.Built(t, pipeline.Try(append(flags, "--dry-run", configs)...)); again.Digest != all.Digest {
			t.Errorf("%s gives %s, want %s", name, again.Digest, all.Digest)
		}
	}

	pipeline.Try("--applier", rig.EmptyPrograms(t, runtime.GOARCH), configs).Want(t, 2, "no hostlayer-applier for riscv64", "--platform")
	pipeline.Try("--platform", "linux/s390x", configs).Want(t, 2, "linux/riscv64")
	pipeline.Try("--platform", "linux/riscv64,linux/s390x", configs).Want(t, 2, "linux/s390x")
	foreign := rig.Built(t, pipeline.Try("--base", rig.MultiBase(t, "riscv64"), configs))
	if foreign.Digest != all.Platforms[0].Digest {
		t.Errorf("an index without this machine's platform gives %s", foreign.Digest)
	}
}

func TestAHostTakesItsPlatformFromAnIndex(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, to := range []string{testkit.Registry(t) + "/node:latest", "oci:" + dir + "/layout:node", "dir:" + dir + "/dir", "oci-archive:" + filepath.Join(dir, "a.tar")} {
		pipeline := multiPipeline(t, to)
		pipeline.Build(rig.FileConfig("50-a", "/etc/a", "former"))
		index := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
		foreign, own := index.Platforms[0].Digest, index.Platforms[1].Digest
		host := rig.Installed(t, index)
		host.Root.WantFile("/usr/lib/arch", runtime.GOARCH)
		host.Root.WantFile(layers.ApplierPath, rig.EmptyProgram(t, runtime.GOARCH))
		if booted := host.Status().Booted; booted.Digest != own || booted.IndexDigest != index.Digest {
			t.Errorf("%s: booted %+v, want %s of %s", to, booted, own, index.Digest)
		}
		tag := rig.Image{Image: to}
		host.Pull("apply", tag, "--expect-digest", index.Digest).Want(t, 0, "nothing to do")
		host.Pull("apply", tag, "--expect-digest", own).Want(t, 0, "nothing to do")
		host.Pull("apply", tag, "--expect-digest", foreign).Want(t, 2, index.Digest)
		if strings.HasPrefix(to, "127.") {
			// The same image without its index is no update.
			alone := rig.Built(t, pipeline.Try("--platform", "linux/"+runtime.GOARCH, rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))))
			host.Pull("apply", alone).Want(t, 0, "nothing to do")
		}
	}
}

func TestReviewCoversEveryPlatform(t *testing.T) {
	t.Parallel()
	pipeline := multiPipeline(t, testkit.Registry(t)+"/node:latest")
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	one := rig.Built(t, pipeline.Try(configs))
	own := "linux/" + runtime.GOARCH
	diffConfigs(t, pipeline, one, configs, "--exit-code").Want(t, 0, "linux/riscv64: no changes", own+": no changes")
	diffConfigs(t, pipeline, one, rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "b"))).Want(t, 0, "linux/riscv64: changes to 1 path", own+": changes to 1 path")

	// Each in turn is the only one that changes, and the first is not this machine's.
	for _, arch := range []string{"riscv64", runtime.GOARCH} {
		programs := rig.TreeAt(t, rig.EmptyPrograms(t, "riscv64", runtime.GOARCH))
		programs.Write("linux-"+arch+"/hostlayer-applier", rig.EmptyProgram(t, arch)+"newer")
		two := rig.Built(t, pipeline.Try("--applier", programs.Dir, configs))
		images := review(t, "diff", one.Image, two.Image, "--exit-code").Want(t, 3, "applier only\naction: reboot", "linux/"+arch+": applier only", ": no changes")
		if got := diffConfigs(t, pipeline, one, "--applier", programs.Dir, configs).Want(t, 0); got.Stdout != images.Stdout {
			t.Errorf("the configs give:\n%s\nand their image:\n%s", got.Stdout, images.Stdout)
		}
		if got := review(t, "diff", one.Image, two.Image, "--exit-code", "--platform", own); (got.Code == 0) != (arch == "riscv64") {
			t.Errorf("with a new applier for %s, the diff of %s is:\n%s", arch, own, got.Stdout)
		}
	}
	alone := rig.Built(t, pipeline.Try("--platform", own, configs))
	review(t, "diff", one.Image, alone.Image, "--exit-code").Want(t, 3, "changes to platforms", "only the first image is for linux/riscv64")
	review(t, "diff", alone.Image, one.Image, "--exit-code").Want(t, 0, "no changes")

	review(t, "inspect", one.Image).Want(t, 0, "platform: "+own+"\nindex of: linux/riscv64, "+own)
	review(t, "inspect", one.Image, "--platform", "linux/riscv64,"+own).Want(t, 2, "give one platform")
	review(t, "inspect", rig.MultiBase(t, "riscv64")).Want(t, 0, "platform: linux/riscv64")
}
