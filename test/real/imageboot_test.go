//go:build real

package real_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// unbootable returns an image that installs, and whose loader the firmware refuses. Boots that get further are for test/vm.
func unbootable(t *testing.T) rig.Image {
	testkit.NeedRealRoot(t)
	for _, program := range []string{"qemu-system-x86_64", "sfdisk", "mkfs.ext4", "debugfs", "mkfs.vfat", "mcopy"} {
		testkit.NeedProgram(t, program)
	}
	return rig.NewPipeline(t, loader).Light().Build(rig.FileConfig("50-a", "/etc/a", "a"))
}

func TestABootThatLeadsNowhereShowsTheConsole(t *testing.T) {
	t.Parallel()
	image, script := unbootable(t), rig.File(t, "true")
	report := rig.Tested(t, rig.ImageTest(t, "--boot", "--run", script, image.Image), 1)
	report.Want("boot", "failed", "the machine has stopped", "BdsDxe: failed to load")
	report.Want(script, "skipped", "since boot failed")

	// The applier gets a manifest in Docker's format as it is, too.
	docker := "dir:" + t.TempDir()
	testkit.Run(t, testkit.NeedProgram(t, "skopeo"), "--insecure-policy", "copy", "--format", "v2s2", "--src-tls-verify=false", "docker://"+image.Image, docker).Want(t, 0)
	report = rig.Tested(t, rig.ImageTest(t, "--boot", "--timeout", "100ms", "--from", docker, image.Image), 1)
	report.Want("boot-from", "failed", "the time limit of 100ms has passed")
	report.Want("boot", "skipped")

	noKernel := rig.NewPipeline(t, []tarball.File{{Path: "/usr/lib/modules", Type: "absent"}}).Light().Build(rig.FileConfig("50-a", "/etc/a", "a"))
	rig.Tested(t, rig.ImageTest(t, "--boot", noKernel.Image), 1).Want("boot", "failed", "has no kernel")
}

// processesWith returns the processes whose arguments or environment have text.
func processesWith(text string) (found []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		args, _ := os.ReadFile(dir + "/cmdline")
		if env, _ := os.ReadFile(dir + "/environ"); strings.Contains(string(args)+string(env), text) {
			found = append(found, string(args))
		}
	}
	return found
}

func TestAnInterruptedBootLeavesNothing(t *testing.T) {
	t.Parallel()
	image := unbootable(t)
	for signal, during := range map[syscall.Signal]string{
		syscall.SIGINT: "qemu-system", syscall.SIGTERM: "hostlayer-applier", syscall.SIGHUP: "qemu-system",
	} {
		cmd := rig.ImageTest(t, "--boot", image.Image)
		cmd.Env = append(cmd.Env, "HOSTLAYER_VM_KVM=0")
		var scratch string
		for _, variable := range cmd.Env {
			if strings.HasPrefix(variable, "TMPDIR=") {
				scratch = variable + "\x00"
			}
		}
		var stderr strings.Builder
		cmd.Stderr = &stderr
		testkit.Must(t, cmd.Start())
		for begun := time.Now(); !strings.Contains(strings.Join(processesWith(scratch), " "), during); time.Sleep(5 * time.Millisecond) {
			if time.Since(begun) > time.Minute {
				t.Fatalf("%s did not start: %v, %v\n%s", during, cmd.Process.Kill(), cmd.Wait(), &stderr)
			}
		}
		testkit.Must(t, cmd.Process.Signal(signal))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
			t.Errorf("after %v: %v\n%s", signal, cmd.ProcessState, &stderr)
		}
		if left := processesWith(scratch); len(left) > 0 {
			t.Errorf("after %v these still run: %q", signal, left)
		}
	}
}
