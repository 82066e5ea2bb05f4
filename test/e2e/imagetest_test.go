package e2e_test

import (
	"encoding/xml"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// The small base has no program but the applier. Real validators and boots are for test/real and test/vm.
const (
	passingScript = "#!/usr/bin/hostlayer-applier help\n"
	failingScript = "#!/usr/bin/hostlayer-applier --\x1b[2J<&>\n"
)

var sshdConfig = rig.FileConfig("50-ssh", "/etc/ssh/sshd_config.d/root.conf", "PermitRootLogn no\n")

func needUserNamespaces(t *testing.T) {
	if testkit.Run(t, testkit.NeedProgram(t, "unshare"), "--map-root-user", "--fork", "--pid", "--mount-proc", "true").Code != 0 {
		testkit.Lack(t, "user namespaces")
	}
}

func TestAnImageTestReportsInThreeForms(t *testing.T) {
	t.Parallel()
	needUserNamespaces(t)
	image, dir := rig.NewPipeline(t).Build(sshdConfig), rig.TreeAt(t, t.TempDir())
	good, bad := rig.File(t, passingScript), rig.File(t, failingScript)
	args := []string{"--cache-dir", dir.Path("cache"), image.Image, "--run", good}

	report := rig.Tested(t, rig.ImageTest(t, args...), 0)
	report.Want("sshd", "skipped", "the image has no sshd", "of 50-ssh")
	report.Want(good, "passed")

	text := testkit.Run(t, rig.Builder(t), append([]string{"test", "--tls-verify=false", "--run", bad, "--junit", dir.Path("new/report.xml")}, args...)...)
	if text.Want(t, 1, "skipped sshd\n", "failed  "+bad, "1 passed, 1 failed, 1 skipped"); strings.Contains(text.Stdout, "\x1b") {
		t.Errorf("the image's output steers the terminal: %q", text.Stdout)
	}
	var junit struct {
		Suite struct {
			Tests    int      `xml:"tests,attr"`
			Failures []string `xml:"testcase>failure"`
			Skipped  []string `xml:"testcase>skipped"`
		} `xml:"testsuite"`
	}
	testkit.Must(t, xml.Unmarshal([]byte(dir.Read("new/report.xml")), &junit))
	if s := junit.Suite; s.Tests != 3 || len(s.Skipped) != 1 || len(s.Failures) != 1 || !strings.Contains(s.Failures[0], "<&>") {
		t.Errorf("the JUnit report is %+v", s)
	}
}

func TestImageTestsShareACacheOfTwoBases(t *testing.T) {
	t.Parallel()
	needUserNamespaces(t)
	cache := rig.TreeAt(t, t.TempDir())
	for _, release := range []string{"one", "two", "three"} {
		image := rig.NewPipeline(t, []tarball.File{tarball.Regular("/release", 0o644, []byte(release))}).Light().Build(sshdConfig)
		var jobs sync.WaitGroup
		for range 3 {
			cmd := rig.ImageTest(t, "--cache-dir", cache.Dir, image.Image)
			jobs.Go(func() {
				if output, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, output)
				}
			})
		}
		jobs.Wait()
	}
	if roots := cache.Names("roots"); len(roots) != 3 {
		t.Errorf("the cache has %v, want two bases and the layers", roots)
	}
	// With no cache, the base is in TMPDIR for as long as the test runs.
	image := rig.NewPipeline(t).Light().Build(sshdConfig)
	testkit.RunCommand(t, rig.ImageTest(t, "--cache-dir", rig.File(t, "")+"/cache", image.Image)).Want(t, 0, "no cache folder")
}

func TestAnImageTestPullsOnlyWhatItsCacheLacks(t *testing.T) {
	t.Parallel()
	needUserNamespaces(t)
	var pulls rig.Spoiler
	image := rig.PipelineOn(t, rig.SmallBase(t), testkit.Registry(t, pulls.Wrap)+"/node:latest").Light().Build(sshdConfig)
	cache := rig.TreeAt(t, t.TempDir())
	wantPulls := func(want int) {
		t.Helper()
		pulls.Spoil("", 0, nil)
		rig.Tested(t, rig.ImageTest(t, "--cache-dir", cache.Dir, image.Image), 0).Want("sshd", "skipped")
		if got := pulls.Downloads(image.Layers[0].Digest); got != want {
			t.Errorf("the config's layer was pulled %d times, want %d", got, want)
		}
	}
	wantPulls(1)
	wantPulls(0)
	for _, name := range cache.Names("roots/layers") {
		cache.Write("roots/layers/"+name, "")
	}
	cache.Write("roots/layers/unused", "")
	testkit.Must(t, os.Chtimes(cache.Path("roots/layers/unused"), time.Time{}, time.Now().Add(-25*time.Hour)))
	wantPulls(1)
	cache.WantAbsent("roots/layers/unused")
}

func TestAnImageTestUnpacksNoWrongBytes(t *testing.T) {
	t.Parallel()
	needUserNamespaces(t)
	var spoiler rig.Spoiler
	image := rig.PipelineOn(t, rig.SmallBase(t), testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light().Build(sshdConfig)
	spoiler.Spoil(rig.Manifest(t, image).Layers[0].Digest.String(), 100, rig.WrongBytes)
	cache := rig.TreeAt(t, t.TempDir())
	testkit.RunCommand(t, rig.ImageTest(t, "--cache-dir", cache.Dir, image.Image)).Want(t, 1, "they hash to")
	if left := cache.Names("roots"); len(left) > 0 {
		t.Errorf("the cache has %v", left)
	}
}

func TestAnImageTestSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	image := rig.NewPipeline(t).Light().Build(sshdConfig).Image
	for want, args := range map[string][]string{
		"add --boot":         {"--from", image},
		"--from is empty":    {"--boot", "--from", ""},
		"there is no image":  {"--boot", "--from", "oci:" + t.TempDir() + "/absent"},
		"a --run of its own": {"--run", "one.sh", "two.sh"},
		"no such file":       {"--run", t.TempDir() + "/absent.sh"},
		"is a directory":     {"--run", t.TempDir()},
		"would test nothing": {"--run", rig.File(t, "\n")},
		"names no validator": {"--skip", "shd"},
		"is a folder":        {"--junit", t.TempDir()},
		"no host boots":      {"--boot", "--memory", "2048"},
		"such as 10m":        {"--timeout", "0"},
	} {
		testkit.RunCommand(t, rig.ImageTest(t, append(args, image)...)).Want(t, 2, want)
	}

	bare := rig.ImageTest(t, "--boot", image)
	bare.Env = append(bare.Env, "PATH="+t.TempDir())
	testkit.RunCommand(t, bare).Want(t, 1, "package qemu-system-x86", "package e2fsprogs", "package mtools")

	needUserNamespaces(t)
	// The limit is that of a namespace of this test's own.
	limited := exec.Command("unshare", "--map-root-user", "sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"`, "sh",
		rig.Builder(t), "test", "--tls-verify=false", "--cache-dir", t.TempDir(), image)
	testkit.RunCommand(t, limited).Want(t, 1, "cannot make a user namespace", "user.max_user_namespaces")
}

func TestAnImageOfAnotherArchitecturePassesNothing(t *testing.T) {
	t.Parallel()
	needUserNamespaces(t)
	pipeline := rig.PipelineOn(t, rig.MultiBase(t, "riscv64"), testkit.Registry(t)+"/node:latest")
	pipeline.Flags = []string{"--no-applier"}
	image := pipeline.Build(sshdConfig, rig.Config("60-sshd", "3.4.0",
		`storage: {files: [{path: /usr/bin/sshd, mode: 0755, contents: {source: "`+rig.DataURL(rig.EmptyProgram(t, "riscv64"))+`"}}]}`))
	script := rig.File(t, "#!/usr/bin/sshd\n")
	report := rig.Tested(t, rig.ImageTest(t, "--cache-dir", t.TempDir(), "--run", script, image.Image), 1)
	report.Want("sshd", "skipped", "cannot run programs for riscv64")
	report.Want(script, "failed", "cannot run programs for riscv64")
}
