package cli_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/cli"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestMain(m *testing.M) {
	if !store.Init() {
		m.Run()
	}
}

// machine stands in for a running system, with its root in a scratch folder.
type machine string

func newMachine(t *testing.T, commandLine string) machine {
	t.Helper()
	top := testkit.Mount(t, "tmpfs", "")
	testkit.Must(t, os.Mkdir(top+"/proc", 0o755))
	testkit.Must(t, os.WriteFile(top+"/proc/cmdline", []byte(commandLine+"\n"), 0o644))
	return machine(top)
}

func (m machine) run(args ...string) testkit.Result {
	root := cli.New(cli.Machine{Top: string(m), Programs: func() (hostfiles.Programs, error) {
		return hostfiles.Programs{Applier: []byte("applier"), Init: []byte("init")}, nil
	}})
	var stdout, stderr bytes.Buffer
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := command.Run(root, args)
	return testkit.Result{Command: strings.Join(args, " "), Code: code, Stdout: stdout.String(), Stderr: stderr.String()}
}

// image manages /etc/a, which holds contents.
func image(t *testing.T, contents string) string {
	t.Helper()
	record, err := json.Marshal(layers.Record{Format: 1, Config: "50-a", Paths: []layers.Entry{
		{Path: "/etc/a", Type: layers.TypeFile, Mode: 0o644, Size: int64(len(contents)), SHA256: digest.FromString(contents).Encoded()},
	}})
	testkit.Must(t, err)
	ref, err := smallbase.Write(t.TempDir(), smallbase.Files(), []tarball.File{
		tarball.Regular("/etc/a", 0o644, []byte(contents)),
		tarball.Regular(layers.RecordPath("50-a"), 0o600, record),
		tarball.Regular(layers.SummaryPath, 0o600, []byte(`{"format": 1, "configs": ["50-a"]}`)),
	})
	testkit.Must(t, err)
	return ref
}

func TestOtherMachinesAreRefusedBeforeAnyWrite(t *testing.T) {
	ref := image(t, "a\n")
	// The second is a container on a host: the right command line, and no physical root.
	for _, line := range []string{"root=/dev/sda1 init=/sbin/init", "init=/hostlayer/deployments/1/init"} {
		m := newMachine(t, line)
		for _, args := range [][]string{{"install", ref}, {"apply", ref}, {"status"}, {"verify"}, {"rollback"}, {"gc"}, {"mount", string(m) + "/mnt"}} {
			m.run(args...).Want(t, 2, "by hostlayer-init", "--sysroot")
		}
		if entries, _ := os.ReadDir(string(m)); len(entries) != 1 {
			t.Errorf("the machine's root holds %v", entries)
		}
	}
}

func TestRunningHostIsFound(t *testing.T) {
	m := newMachine(t, "quiet init=/hostlayer/deployments/1/init panic=10")
	offline := []string{"--sysroot", string(m) + "/sysroot", "--boot", string(m) + "/boot"}
	m.run(append(offline, "install", image(t, "a\n"))...).Want(t, 0)
	m.run(append(offline, "mount", string(m)+"/mnt")...).Want(t, 0)

	m.run("status").Want(t, 0, "Done", "(deployment 1)")
	m.run("--sysroot", "", "status").Want(t, 2, "--sysroot is empty")
	m.run("mount", t.TempDir()).Want(t, 2, "offline")
	m.run("install", image(t, "b\n")).Want(t, 2, "already installed")
}

func TestCommandsOnAnOfflineHost(t *testing.T) {
	m, one, two := newMachine(t, ""), image(t, "one\n"), image(t, "two\n")
	sysroot, target := string(m)+"/host", string(m)+"/mnt"
	run := func(args ...string) testkit.Result { return m.run(append(args, "--sysroot", sysroot)...) }
	run("status").Want(t, 2, "no host is installed")
	run("install", one, "--karg", "init=/bin/sh").Want(t, 2, "init=")
	run("install", one, "--expect-digest", "abc").Want(t, 2, "not a digest")
	run("install", one, "--min-free", "1P").Want(t, 4, "needed", "free")
	run("install", one, "--dry-run").Want(t, 0, "Would stage", "2 of 2 to pull")
	if _, err := os.Lstat(sysroot); err == nil {
		t.Error("a refusal or a dry run made the sysroot")
	}

	run("install", one, "--karg", "a=1,2 b").Want(t, 0, "Staged")
	if entry, _ := os.ReadFile(filepath.Join(sysroot, "boot/loader/entries/hostlayer-1-1.conf")); !bytes.Contains(entry, []byte("options a=1,2 b init=")) {
		t.Errorf("the entry is %q", entry)
	}
	run("mount", target).Want(t, 0, "Mounted deployment 1")
	run("apply", one).Want(t, 0, "nothing to do")
	run("apply", two, "--no-bootloader").Want(t, 2, "has a boot loader")

	for range 2 {
		testkit.Must(t, os.WriteFile(target+"/etc/a", []byte("edited\n"), 0o644))
		run("verify", "--log-once").Want(t, 3, "/etc/a", "50-a", "+edited")
		if again := run("verify", "--log-once").Want(t, 3); again.Stdout+again.Stderr != "" {
			t.Errorf("the drift is logged again: %+v", again)
		}
		run("verify", "--json").Want(t, 3, `"path": "/etc/a"`)
		run("apply", two).Want(t, 3, "verify --restore")
		run("verify", "--restore").Want(t, 0, "Restored /etc/a")
		run("verify", "--log-once").Want(t, 0)
	}

	run("apply", two, "--json").Want(t, 0, `"outcome": "staged"`)
	testkit.Unmount(t, target)
	for _, args := range [][]string{{"mount", target}, {"verify"}, {"gc"}, {"rollback"}, {"status"}} {
		if result := run(append(args, "--json")...).Want(t, 0); !json.Valid([]byte(result.Stdout)) {
			t.Errorf("%s printed %q", result.Command, result.Stdout)
		}
	}
	run("status", "--json").Want(t, 0, `"state": "Working"`, `"failed": null`)
}

func TestEachCommandHasAnExample(t *testing.T) {
	for _, cmd := range cli.New(cli.Machine{}).Commands() {
		if !strings.Contains(cmd.Example, " "+cmd.Name()) {
			t.Errorf("the help of %s has no example of it", cmd.Name())
		}
	}
}
