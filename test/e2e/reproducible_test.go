package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func threeConfigs(text string) []string {
	return []string{
		rig.FileConfig("10-a", "/etc/a", "a", "/var/lib/a/data", "state"),
		rig.FileConfig("20-b", "/etc/b", text, "/etc/a", "b wins"),
		rig.UnitConfig("30-c", "c.service", smallbase.Service),
	}
}

func TestOneDigestWhateverThePlaceTimeOrderAndTransport(t *testing.T) {
	t.Parallel()
	configs := threeConfigs("b")
	first := rig.NewPipeline(t).Build(configs...)

	// Timestamps in images have whole seconds.
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	dir := rig.Folder(t, configs[2], configs[0])
	testkit.Must(t, os.Chtimes(filepath.Join(dir, "0000.yaml"), time.Unix(1, 0), time.Unix(1, 0)))
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), "oci:out:other")
	pipeline.CacheDir = t.TempDir()
	build := exec.Command("sh", append([]string{"-c", `umask 077 && exec "$@"`, "sh", rig.Builder(t)}, pipeline.Args("-", "0001.yaml", "0000.yaml")...)...)
	build.Dir, build.Stdin = dir, strings.NewReader(configs[1])
	build.Env = append(os.Environ(), "TZ=Asia/Tokyo", "GOMAXPROCS=1")
	if second := rig.Built(t, testkit.RunCommand(t, build)); second.Digest != first.Digest {
		t.Errorf("the same inputs gave %s and %s", first.Digest, second.Digest)
	}
}

func TestAnEditChangesOneLayer(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t)
	before := rig.Manifest(t, pipeline.Build(threeConfigs("b")...)).Layers
	after := rig.Manifest(t, pipeline.Build(threeConfigs("edited")...)).Layers

	// The base, the applier, three configs and the last layer.
	if len(before) != 6 || len(after) != 6 {
		t.Fatalf("the images have %d and %d layers, want 6", len(before), len(after))
	}
	for i, layer := range after {
		config := layer.Annotations["io.hostlayer.config"]
		if changed := layer.Digest != before[i].Digest; changed != (config == "20-b") {
			t.Errorf("layer %d (%q): changed is %v", i, config, changed)
		}
	}
}
