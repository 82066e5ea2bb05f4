//go:build faults

package faults_test

import (
	"net/http"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// These wait out the applier's own pauses and its limit on silence, which no flag shortens.
func TestLastingRegistryFaults(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name                   string
		fault                  rig.Fault
		times, code, downloads int
	}{
		{"stalled", rig.Halfway(func(r *http.Request) { <-r.Context().Done() }), 1, 0, 2},
		{"gave up", rig.Refuse(http.StatusBadGateway), 1000, 1, 5},
		// In each of the five tries, the library resumes once, and the applier twice.
		{"unexpected EOF", rig.Drop(), 1000, 1, 20},
		{"wrong bytes", rig.WrongBytes, 1000, 1, 5},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			var spoiler rig.Spoiler
			pipeline := rig.PipelineOn(t, rig.SmallBase(t), testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light()
			host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "old")))
			image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "new"), rig.FileConfig("60-b", "/etc/b", "new"))
			sound, spoiled := image.Layers[0].Digest, image.Layers[1].Digest

			spoiler.Spoil(spoiled, c.times, c.fault)
			host.Pull("apply", image).Want(t, c.code, c.name)
			if count := spoiler.Downloads(spoiled); count < 2 || count > c.downloads {
				t.Errorf("the layer was asked for %d times, want 2 to %d", count, c.downloads)
			}
			if staged := host.Status().Staged; c.code != 0 && staged != nil {
				t.Fatalf("%s is staged", staged.Digest)
			}
			spoiler.Spoil("", 0, nil)
			host.Update(image)
			host.Root.WantFile("/etc/b", "new")
			if spoiler.Downloads(sound) > 0 {
				t.Error("a finished layer was fetched again")
			}
		})
	}
}
