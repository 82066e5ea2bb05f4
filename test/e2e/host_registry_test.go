package e2e_test

import (
	"bufio"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func spoiledPipeline(t *testing.T) (*rig.Pipeline, *rig.Spoiler) {
	spoiler := &rig.Spoiler{}
	return rig.PipelineOn(t, rig.SmallBase(t), testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light(), spoiler
}

func TestPassingRegistryFaultsAreRetried(t *testing.T) {
	t.Parallel()
	pipeline, spoiler := spoiledPipeline(t)
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a")))
	for name, fault := range map[string]rig.Fault{
		"429": rig.Refuse(http.StatusTooManyRequests), "503": rig.Refuse(http.StatusServiceUnavailable),
		"dropped": rig.Drop(), "wrong bytes": rig.WrongBytes,
	} {
		image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", name))
		spoiler.Spoil(image.Layers[0].Digest, 1, fault)
		host.Update(image)
		host.Root.WantFile("/etc/a", name)
		// After a drop, the library first tries to resume.
		if count := spoiler.Downloads(image.Layers[0].Digest); count < 2 || count > 3 {
			t.Errorf("%s: the layer was asked for %d times, want 2 or 3", name, count)
		}
	}
}

func TestSecondApplierSaysWhomItWaitsFor(t *testing.T) {
	t.Parallel()
	pipeline, spoiler := spoiledPipeline(t)
	one := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "one"))
	two, three := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "two")), pipeline.Build(rig.FileConfig("50-a", "/etc/a", "three"))
	host := rig.Installed(t, one)
	apply := func(image rig.Image) *exec.Cmd {
		return exec.CommandContext(t.Context(), rig.Applier(t), "--sysroot", host.Sysroot, "apply", "--tls-verify=false", image.Image)
	}
	// A slow registry keeps the first applier in its pull.
	pulling, released := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	spoiler.Spoil(two.Layers[0].Digest, 1, rig.Halfway(func(*http.Request) { close(pulling); <-released }))
	first, second, ended := apply(two), apply(three), make(chan error, 1)
	testkit.Must(t, first.Start())
	go func() { ended <- first.Wait() }()
	select {
	case <-pulling:
	case err := <-ended:
		t.Fatalf("the first applier ended before its pull: %v", err)
	}

	log, err := second.StderrPipe()
	testkit.Must(t, err)
	testkit.Must(t, second.Start())
	if line, _ := bufio.NewReader(log).ReadString('\n'); !strings.Contains(line, fmt.Sprint("waiting for process ", first.Process.Pid)) {
		t.Errorf("the second applier says %q, and process %d holds the lock", line, first.Process.Pid)
	}
	wantStatus(t, host, "Done", one.Digest, "", "")
	release()
	testkit.Must(t, <-ended)
	testkit.Must(t, second.Wait())
	wantStatus(t, host, "Working", one.Digest, three.Digest, "")
	host.Boot()
	host.Root.WantFile("/etc/a", "three")
}

func TestAKillDuringThePullSparesFinishedLayers(t *testing.T) {
	t.Parallel()
	pipeline, spoiler := spoiledPipeline(t)
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "old"), rig.FileConfig("60-b", "/etc/b", "old")))
	image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "new"), rig.FileConfig("60-b", "/etc/b", "new"))
	marks := func() int { return len(host.Disk().Names("hostlayer/storage/verified")) }
	before := marks()

	spoiler.Spoil(image.Layers[1].Digest, 1000, rig.Halfway(func(r *http.Request) { <-r.Context().Done() }))
	apply := exec.CommandContext(t.Context(), rig.Applier(t), "--sysroot", host.Sysroot, "apply", "--tls-verify=false", image.Image)
	testkit.Must(t, apply.Start())
	for tick, limit := time.Tick(10*time.Millisecond), time.After(time.Minute); marks() == before; {
		select {
		case <-tick:
		case <-limit:
			t.Fatal("no layer is marked while another stalls")
		}
	}
	testkit.Must(t, apply.Process.Kill())
	if apply.Wait() == nil {
		t.Fatal("the applier ended before the kill")
	}

	spoiler.Spoil("", 0, nil)
	host.Update(image)
	host.Root.WantFile("/etc/a", "new")
	host.Root.WantFile("/etc/b", "new")
	if finished, stalled := spoiler.Downloads(image.Layers[0].Digest), spoiler.Downloads(image.Layers[1].Digest); finished != 0 || stalled != 1 {
		t.Errorf("the finished layer was fetched %d more times and the stalled one %d, want 0 and 1", finished, stalled)
	}
}
