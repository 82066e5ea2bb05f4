package e2e_test

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	credentials  = "/run/credentials/@system/"
	seed         = "/boot/hostlayer/seed/"
	encapsulated = "/etc/ignition-machine-config-encapsulated.json"
	pullspec     = "/etc/pivot/image-pullspec"
)

type firstbootResult struct {
	Outcome, Source, Digest string
	Seeded                  []string
}

func firstboot(t *testing.T, host *rig.Host, outcome string) firstbootResult {
	t.Helper()
	run := host.Run("firstboot", "--json", "--tls-verify=false").Want(t, 0)
	result := rig.Decode[firstbootResult](t, run.Stdout)
	if result.Outcome != outcome {
		t.Fatalf("firstboot: %+v, want %s\n%s", result, outcome, run.Stderr)
	}
	return result
}

func give(t *testing.T, tree rig.Tree, name, contents string) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(tree.Path(name)), 0o755))
	tree.Write(name, contents)
}

func role(pipeline *rig.Pipeline, name string) rig.Image {
	return pipeline.Build(rig.FileConfig("50-role", "/etc/role", name))
}

func TestFirstBootAsksItsSourcesInOrder(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	generic := role(pipeline, "generic")
	sources := []string{"kernel-argument", "credential", "encapsulated-config", "pullspec"}
	var images []rig.Image
	for _, source := range sources {
		images = append(images, role(pipeline, source))
	}
	for first, source := range sources {
		t.Run(source, func(t *testing.T) {
			// The sources before it are there, and empty.
			names := make([]string, len(sources))
			for i := first; i < len(sources); i++ {
				names[i] = images[i].Image
			}
			host := rig.NewHost(t)
			host.Pull("install", generic, "--karg", "hostlayer.image="+names[0]).Want(t, 0)
			host.Boot()
			give(t, host.Disk(), credentials+"hostlayer.image", names[1]+"\n")
			give(t, host.Root, encapsulated, `{"kind": "MachineConfig", "spec": {"osImageURL": "`+names[2]+`"}}`)
			give(t, host.Root, pullspec, " "+names[3]+"\n")

			for range 2 {
				if got := firstboot(t, host, "staged"); got.Source != source || got.Digest != images[first].Digest {
					t.Fatalf("staged %+v, want %s from %s", got, images[first].Digest, source)
				}
			}
			host.Boot()
			host.Root.WantFile("/etc/role", source)
			firstboot(t, host, "done")

			// The source still names the first image, and is never asked again.
			host.Update(generic)
			firstboot(t, host, "unchanged")
			if staged := host.Status().Staged; staged != nil {
				t.Errorf("a finished first boot staged %s", staged.Digest)
			}
		})
	}
}

func TestSeedStaysLocal(t *testing.T) {
	t.Parallel()
	var locked atomic.Bool
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); locked.Load() && user+":"+password != "user:pass" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), registry+"/node:latest").Light()
	target := role(pipeline, "worker")
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-net", "/etc/systemd/network/20-baked.network", "baked")))
	locked.Store(true)
	disk := host.Disk()
	give(t, disk, credentials+"hostlayer.image", target.Image)
	give(t, disk, seed+"network/10-lan.network", "[Match]\nName=en*\n")
	give(t, disk, seed+"network/20-baked.network", "seeded")
	give(t, disk, seed+"secrets/token", "from the partition")
	give(t, disk, credentials+"hostlayer.secrets.token", "from a credential")
	give(t, disk, seed+"notes.txt", "")

	give(t, disk, seed+"hostname", "no such name")
	give(t, disk, seed+"auth.json", "{")
	host.Run("firstboot").Want(t, 2, "seed/hostname", "is no hostname", "seed/auth.json")
	host.Root.WantAbsent("/etc/credstore/token")

	give(t, disk, seed+"hostname", "node-7\r\n")
	give(t, disk, seed+"auth.json", `{"auths": {}}`)
	host.Run("firstboot", "--seed-only").Want(t, 0, "notes.txt", "20-baked.network is not written")
	host.Root.WantFile("/etc/hostname", "node-7\n")
	host.Run("firstboot", "--tls-verify=false").Want(t, 1, "log in to the registry")

	// A fixed seed takes effect, and the rest of it leaves a local edit alone.
	host.Root.Write("/etc/hostname", "renamed\n")
	give(t, disk, seed+"auth.json", `{"auths": {"`+registry+`": {"auth": "dXNlcjpwYXNz"}}}`)
	host.Shutdown()
	if got := firstboot(t, host, "staged").Seeded; strings.Join(got, " ") != "/etc/hostlayer/auth.json" {
		t.Errorf("the fixed seed wrote %v", got)
	}
	host.Boot()
	firstboot(t, host, "done")
	host.Root.WantFile("/etc/hostname", "renamed\n")
	host.Root.WantFile("/etc/systemd/network/10-lan.network", "[Match]\nName=en*\n")
	host.Root.WantFile("/etc/systemd/network/20-baked.network", "seeded")
	host.Root.WantFile("/etc/credstore/token", "from a credential")
	for _, secret := range []string{"/etc/credstore", "/etc/credstore/token", "/etc/hostlayer/auth.json"} {
		if mode := host.Root.Stat(secret).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", secret, mode)
		}
	}
	host.Run("verify").Want(t, 0)
}

func TestFirstBootDoesNotReturnToAnImageThatFailed(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := rig.Installed(t, role(pipeline, "generic"))
	broken := role(pipeline, "broken")
	give(t, host.Root, pullspec, pipeline.To)
	firstboot(t, host, "staged")
	if !host.UseUpTries() {
		t.Fatal("the target's boots are not counted")
	}
	host.Boot()
	host.Run("firstboot", "--tls-verify=false").Want(t, 1, broken.Digest, "failed on this host")
	if status := host.Status(); status.Reason != "RolledBack" || status.Staged != nil {
		t.Fatalf("status after a failed first boot: %+v", status)
	}

	fixed := role(pipeline, "fixed")
	firstboot(t, host, "staged")
	host.Boot()
	if got := firstboot(t, host, "done"); got.Digest != fixed.Digest {
		t.Errorf("done with %s, want %s", got.Digest, fixed.Digest)
	}
}

func TestFirstBootGivesWayToAnOperator(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	generic, chosen := role(pipeline, "generic"), role(pipeline, "chosen")
	host := rig.Installed(t, generic)
	firstboot(t, host, "no-image")
	give(t, host.Root, pullspec, generic.Image)
	give(t, host.Root, encapsulated, "{")
	host.Run("firstboot").Want(t, 2, encapsulated, "spec.osImageURL")

	host.Pull("apply", chosen).Want(t, 0)
	firstboot(t, host, "pending")
	host.Boot()
	firstboot(t, host, "superseded")
	firstboot(t, host, "unchanged")
	host.Root.WantFile("/etc/role", "chosen")
}

func TestFirstBootWaitsForTheRegistryAndSurvivesBeingKilled(t *testing.T) {
	t.Parallel()
	var down, stall atomic.Bool
	pulling := make(chan struct{}, 100)
	var target rig.Image
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case down.Load():
				w.WriteHeader(http.StatusServiceUnavailable)
			case stall.Load() && strings.HasSuffix(r.URL.Path, target.Layers[0].Digest):
				pulling <- struct{}{}
				<-r.Context().Done()
			default:
				next.ServeHTTP(w, r)
			}
		})
	})
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), registry+"/node:latest").Light()
	host := rig.Installed(t, role(pipeline, "generic"))
	target = role(pipeline, "worker")
	give(t, host.Root, pullspec, target.Image)

	down.Store(true)
	stall.Store(true)
	host.Run("firstboot", "--tls-verify=false", "--timeout", "100ms").Want(t, 1, "--timeout")
	cmd := exec.CommandContext(t.Context(), rig.Applier(t), "--sysroot", host.Sysroot, "firstboot", "--tls-verify=false")
	stderr, err := cmd.StderrPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	lines := bufio.NewScanner(stderr)
	for !strings.Contains(lines.Text(), "trying again") {
		if !lines.Scan() {
			t.Fatal("firstboot did not wait for the registry")
		}
	}
	host.Run("firstboot").Want(t, 1, "another firstboot is running")
	down.Store(false)
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-pulling:
	case err := <-ended:
		t.Fatalf("firstboot ended before it pulled: %v", err)
	}
	testkit.Must(t, cmd.Process.Kill())
	<-ended

	stall.Store(false)
	host.Boot()
	host.Root.WantFile("/etc/role", "generic")
	firstboot(t, host, "staged")
	host.Boot()
	firstboot(t, host, "done")
	host.Root.WantFile("/etc/role", "worker")
}

func TestFirstBootReadsTheBootEntryOfAnOfflineHost(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host, target := rig.Installed(t, role(pipeline, "generic")), role(pipeline, "worker")
	const entry = "/boot/loader/entries/hostlayer-1-1.conf"
	text, err := os.ReadFile(host.Disk().Path(entry))
	testkit.Must(t, err)
	host.Disk().Write(entry, string(text)+"options\thostlayer.image="+target.Image+"\r\n")
	if got := firstboot(t, host, "staged"); got.Digest != target.Digest || got.Source != "kernel-argument" {
		t.Errorf("staged %+v", got)
	}
}

func TestFirstBootDoesNotEndOnAStaleMirrorsWord(t *testing.T) {
	t.Parallel()
	pipeline, mirror := rig.NewPipeline(t).Light(), testkit.Registry(t)
	origin, name, _ := strings.Cut(pipeline.To, "/")
	generic := role(pipeline, "generic")
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", generic.Image, mirror+"/"+name).Want(t, 0)
	host, target := rig.Installed(t, generic), role(pipeline, "worker")
	give(t, host.Root, "/etc/containers/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\n", origin, mirror))
	give(t, host.Root, pullspec, pipeline.To)
	if got := firstboot(t, host, "staged"); got.Digest != target.Digest {
		t.Errorf("staged %s, want %s", got.Digest, target.Digest)
	}
}
