package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const motd = "    storage:\n      files:\n        - {path: /etc/motd, mode: 0644, contents: {source: 'data:,hello'}}\n"

// machineConfig has more at line 7, inside spec.config unless it is indented less.
func machineConfig(more string) string {
	return "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nmetadata: {name: 50-test}\n" +
		"spec:\n  config:\n    ignition: {version: 3.4.0}\n" + more
}

func run(t *testing.T, stdin string, args ...string) testkit.Result {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var stdout, stderr strings.Builder
	root := Root()
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := command.Run(root, args)
	return testkit.Result{Command: strings.Join(args, " "), Code: code, Stdout: stdout.String(), Stderr: stderr.String()}
}

func runBuild(t *testing.T, config, base, to string, flags ...string) testkit.Result {
	return run(t, config, append([]string{"build", "--no-applier", "--json", "--base", base, "--to", to, "-"}, flags...)...)
}

func decode[T any](t *testing.T, result testkit.Result) (value T) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(result.Stdout), &value))
	return value
}

func newBase(t *testing.T, extra ...tarball.File) string {
	ref, err := smallbase.Write(t.TempDir(), append(smallbase.Files(), extra...))
	testkit.Must(t, err)
	return ref
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s holds %v (%v)", dir, left, err)
	}
}

func TestADryRunGivesTheDigestAndWritesNothing(t *testing.T) {
	base, dir, config := newBase(t), t.TempDir(), machineConfig(motd)
	to, flags := "oci:"+dir+"/out", []string{"--cache-dir", dir + "/cache", "--provisioning-out", dir + "/disks.ign"}
	dry := runBuild(t, config, base, to, append(flags, "--dry-run")...).Want(t, 0, `"warnings": []`)
	wantEmpty(t, dir)
	for _, cache := range []string{"cold", "warm"} {
		if got := runBuild(t, config, base, to, flags...).Want(t, 0); got.Stdout != dry.Stdout {
			t.Errorf("%s: %s\ndry: %s", cache, got.Stdout, dry.Stdout)
		}
	}
	result := decode[build.Result](t, dry)
	if result.Image != to+"@"+result.Digest.String() || len(result.Layers) != 1 || result.Layers[0].Config != "50-test" {
		t.Errorf("%+v", result)
	}
	again := runBuild(t, config, result.Image, to).Want(t, 0, "earlier build")
	if got := decode[build.Result](t, again).Digest; got != result.Digest {
		t.Errorf("on its own output %s, want %s", got, result.Digest)
	}
	t.Setenv("SOURCE_DATE_EPOCH", "1000000000")
	if decode[build.Result](t, runBuild(t, config, base, to).Want(t, 0)).Digest == result.Digest {
		t.Error("SOURCE_DATE_EPOCH changed nothing")
	}
	t.Setenv("SOURCE_DATE_EPOCH", "yesterday")
	runBuild(t, config, base, to).Want(t, 2, "SOURCE_DATE_EPOCH")
}

func TestOSImageURL(t *testing.T) {
	given, pinned := newBase(t), newBase(t, tarball.Regular("/etc/pinned", 0o644, nil))
	config, to := machineConfig("  osImageURL: "+pinned+"\n"), "oci:"+t.TempDir()
	baseOf := func(result testkit.Result) string {
		name, _, _ := strings.Cut(decode[build.Result](t, result).Base, "@")
		return name + ":latest"
	}
	if got := baseOf(runBuild(t, config, given, to).Want(t, 0, "OSImageURLOverridden", given, pinned)); got != pinned {
		t.Errorf("built on %s, want %s", got, pinned)
	}
	if got := baseOf(runBuild(t, config, given, to, "--ignore-os-image-url", "--strict").Want(t, 0)); got != given {
		t.Errorf("built on %s, want %s", got, given)
	}
	runBuild(t, config, given, to, "--strict").Want(t, 2, "--strict")
	runBuild(t, config, "", to, "--strict").Want(t, 0)
	runBuild(t, machineConfig(""), "", to).Want(t, 2, "give --base")
}

func TestOneRunListsAllProblemsAndWritesNothing(t *testing.T) {
	dir := t.TempDir()
	config := machineConfig("    storage:\n      files: [{path: /proc/x}]\n  kernelType: realtime\n  extensions: [usbguard]\n")
	run(t, config, "build", "--base", newBase(t), "--to", "oci:"+dir+"/out", "--cache-dir", dir+"/cache", "--applier", dir, "-").
		Want(t, 2, "/proc/x", "realtime", "usbguard", "no hostlayer-applier", "4 errors")
	wantEmpty(t, dir)
}

func TestRefusedBases(t *testing.T) {
	dir, config := t.TempDir(), machineConfig(motd)
	runBuild(t, config, newBase(t, tarball.Regular("/usr/lib/hostlayer/image.json", 0o600, nil)), "oci:"+dir).Want(t, 2, "earlier hostlayer build")
	runBuild(t, config, testkit.Registry(t)+"/os:1", "oci:"+dir, "--offline").Want(t, 2, "--offline")
	runBuild(t, config, newBase(t), testkit.Registry(t)+"/os:1", "--offline").Want(t, 2, "--offline")
	policy := filepath.Join(t.TempDir(), "policy.json")
	testkit.Must(t, os.WriteFile(policy, []byte(`{"default":[{"type":"reject"}]}`), 0o600))
	runBuild(t, config, newBase(t), "oci:"+dir, "--policy", policy).Want(t, 5, "refuses")
	wantEmpty(t, dir)
}

func TestProvisioningOut(t *testing.T) {
	base, dir := newBase(t), t.TempDir()
	config := machineConfig("    storage:\n      filesystems: [{device: /dev/vdb, format: xfs}]\n")
	runBuild(t, config, base, "oci:"+dir+"/out").Want(t, 2, "--provisioning-out")
	runBuild(t, config, base, "oci:"+dir+"/out", "--provisioning-out", dir+"/no/disks.ign").Want(t, 2, "make the folder")
	wantEmpty(t, dir)
	runBuild(t, config, base, "oci:"+dir+"/out", "--provisioning-out", dir+"/disks.ign").Want(t, 0)
	if data, err := os.ReadFile(dir + "/disks.ign"); err != nil || !strings.Contains(string(data), "/dev/vdb") {
		t.Errorf("%s (%v)", data, err)
	}
}

func TestTooLittleSpace(t *testing.T) {
	base, config := newBase(t), machineConfig(motd)
	for name, c := range map[string]struct{ mount, to, cache, temp, minFree string }{
		"bytes":   {mount: "size=16k", to: "oci:SMALL/out"},
		"inodes":  {mount: "size=8m,nr_inodes=5", to: "dir:SMALL/out"},
		"reserve": {mount: "size=8m", to: "oci-archive:SMALL/out.tar", minFree: "8M"},
		"cache":   {mount: "size=8m,nr_inodes=2", to: "oci:LARGE/out", cache: "SMALL/cache"},
		"temp":    {mount: "size=16k", to: "oci-archive:LARGE/out.tar", temp: "SMALL"},
	} {
		t.Run(name, func(t *testing.T) {
			small, large := testkit.Mount(t, "tmpfs", c.mount), t.TempDir()
			place := strings.NewReplacer("SMALL", small, "LARGE", large).Replace
			flags := []string{"--cache-dir", large + "/cache"}
			if c.cache != "" {
				flags[1] = place(c.cache)
			}
			if c.minFree != "" {
				flags = append(flags, "--min-free", c.minFree)
			}
			t.Setenv("TMPDIR", place(c.temp))
			runBuild(t, config, base, place(c.to), flags...).Want(t, 4, "not enough space in "+small, "needed", "free")
			wantEmpty(t, small)
			wantEmpty(t, large)
		})
	}
}

func TestTheSmallestDiskThatPassesTheCheckIsEnough(t *testing.T) {
	base, config := newBase(t), machineConfig(motd)
	for _, transport := range []string{"oci", "oci-archive", "dir"} {
		for kib, code := 8, 4; code == 4; kib += 8 {
			small := testkit.Mount(t, "tmpfs", fmt.Sprintf("size=%dk", kib))
			result := runBuild(t, config, base, transport+":"+small+"/out", "--cache-dir", small+"/cache", "--min-free", "0")
			if code = result.Code; code == 4 && kib < 256 {
				result.Want(t, 4, "nothing was written")
			} else if result.Want(t, 0); strings.Contains(result.Stderr, "warning") {
				t.Error(result.Stderr)
			}
		}
	}
}

func TestMinFreeCoversTheUnpackingOfAnArchive(t *testing.T) {
	config, dir := machineConfig(""), t.TempDir()
	archive := "oci-archive:" + dir + "/base.tar"
	runBuild(t, config, newBase(t), archive).Want(t, 0)
	runBuild(t, config, archive, "oci:"+dir+"/out", "--min-free", "1PiB").Want(t, 4, "reserve of 1 PiB", "archive is unpacked there")
	runBuild(t, config, archive, "oci:"+dir+"/out", "--min-free", "0").Want(t, 0)
}

func TestUnknownSpaceIsAWarning(t *testing.T) {
	result := runBuild(t, machineConfig(motd), newBase(t), "oci:"+testkit.Mount(t, "ramfs", "")).Want(t, 0)
	if warnings := decode[build.Result](t, result).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "unknown") {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestLint(t *testing.T) {
	cache := t.TempDir()
	absentUnit := machineConfig("    systemd:\n      units: [{name: absent.service, enabled: true}]\n")
	run(t, absentUnit, "lint", "--base", newBase(t), "--cache-dir", cache, "-").Want(t, 0, "warning", "absent.service")
	run(t, absentUnit, "lint", "--base", newBase(t), "--strict", "--format", "github", "-").Want(t, 2, "::error file=", "line=8")
	wantEmpty(t, cache)

	result := decode[lintResult](t, run(t, machineConfig("    storage:\n      files: [{path: home/x}]\n"), "lint", "--json", "-").Want(t, 2))
	if result.Errors != 1 || !strings.Contains(fmt.Sprint(result.Problems), ":8: error: 50-test") {
		t.Errorf("%+v", result)
	}
	if got := decode[lintResult](t, run(t, machineConfig(motd), "lint", "--json", "--base", "oci:"+cache, "-").Want(t, 2)); got.Errors != 1 {
		t.Errorf("with a missing base: %+v", got)
	}
}

func TestRender(t *testing.T) {
	run(t, machineConfig(motd), "render", "-").Want(t, 0, "kind: MachineConfig", "/etc/motd")
	if got := decode[struct{ Kind string }](t, run(t, machineConfig(motd), "render", "--json", "-").Want(t, 0)); got.Kind != "MachineConfig" {
		t.Errorf("%+v", got)
	}
	if got := run(t, "kind: [", "render", "-").Want(t, 2); got.Stdout != "" {
		t.Errorf("printed %q", got.Stdout)
	}
}

func TestTextFromAConfigStaysText(t *testing.T) {
	p := problem.Problem{Severity: problem.Warning, Place: problem.Place{File: "a,b:c.yaml", Line: 3, Config: "50-x"}, Message: "100%\n::error::\x1b"}
	if got, want := annotation(p, false), "::warning file=a%2Cb%3Ac.yaml,line=3,title=50-x::100%25%0A::error::\\x1b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := oneLine(p.Message+"##[x]"), `100%\n::error::\x1b#\x23[x]`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range Root().Commands() {
		run(t, "", cmd.Name(), "--help").Want(t, 0, "Examples:\n  hostlayer "+cmd.Name())
		if cmd.Name() != "init" {
			run(t, "", cmd.Name()).Want(t, 2, "--help")
		}
	}
}
