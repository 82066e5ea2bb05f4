//go:build vm

package vm_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// lesson is a block of the tutorial's commands.
type lesson struct {
	commands string
	// exit is the code that a comment "exits with N" promises, or "".
	exit string
	// output is the text block that follows. It may leave out lines at either end, and … stands for any text.
	output string
}

// lessons returns the numbered steps' blocks. What precedes them installs programs.
func lessons(t *testing.T) (all []lesson) {
	_, page, _ := strings.Cut(rig.TreeAt(t, testkit.Checkout(t, "docs")).Read("tutorial.md"), "\n## 1.")
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		switch kind, text := block[1], block[2]; {
		case kind == "sh":
			_, exit, _ := strings.Cut(text, "# exits with ")
			all = append(all, lesson{commands: text, exit: strings.TrimSpace(exit)})
		case kind == "text" && len(all) > 0:
			all[len(all)-1].output = strings.TrimSpace(text)
		default:
			t.Fatalf("this block is neither commands nor their output:\n%s", block[0])
		}
	}
	if len(all) == 0 {
		t.Fatal("the tutorial has no commands")
	}
	return all
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	for _, program := range []string{"mmdebstrap", "umoci", "docker-registry", "qemu-system-x86_64", "ssh"} {
		testkit.NeedProgram(t, program)
	}
	for _, port := range []string{"5000", "2222"} {
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			t.Fatalf("the tutorial needs a free port: %v", err)
		}
		testkit.Must(t, listener.Close())
	}

	const separator = "=== next block ===\n"
	all := lessons(t)
	// The test is root already, and sudo would drop its PATH.
	script := "sudo() { \"$@\"; }\ntrap 'echo \"[exit $?]\"' ERR\n"
	for _, l := range all {
		stopAtFailure := "-e"
		if l.exit != "" {
			stopAtFailure = "+e"
		}
		script += fmt.Sprintf("printf '%s'\nset %s\n%s", separator, stopAtFailure, l.commands)
	}
	work := t.TempDir()
	// mmdebstrap downloads as another user.
	testkit.Must(t, os.Chmod(filepath.Dir(work), 0o755))
	checkout := filepath.Join(work, "hostlayer")
	testkit.Must(t, os.Mkdir(checkout, 0o755))
	testkit.Must(t, os.Symlink(testkit.Checkout(t, "examples"), filepath.Join(checkout, "examples")))
	log, err := os.Create(filepath.Join(work, "log"))
	testkit.Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-c", script)
	shell.Dir, shell.Stdout, shell.Stderr = checkout, log, log
	shell.Env = append(os.Environ(), "PATH="+filepath.Dir(rig.Builder(t))+":"+os.Getenv("PATH")+":/usr/sbin:/sbin", "XDG_CACHE_HOME="+work)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testkit.Must(t, shell.Start())
	ended := shell.Wait()
	// After a failure the registry and QEMU still run. Otherwise the group may be gone.
	_ = syscall.Kill(-shell.Process.Pid, syscall.SIGTERM)
	testkit.Must(t, log.Close())

	outputs := strings.Split(rig.TreeAt(t, work).Read("log"), separator)[1:]
	for i, output := range outputs {
		l := all[i]
		t.Logf("$ %s%s", l.commands, output)
		want := strings.NewReplacer("\n…\n", ".*", "…", ".*").Replace(regexp.QuoteMeta(l.output))
		if !regexp.MustCompile("(?s)" + want).MatchString(output) {
			t.Errorf("the tutorial shows this output instead:\n%s", l.output)
		}
		if l.exit != "" && (strings.Count(output, "[exit ") != 1 || !strings.HasSuffix(output, "[exit "+l.exit+"]\n")) {
			t.Errorf("only the last command should fail, with exit code %s", l.exit)
		}
	}
	if ended != nil || len(outputs) != len(all) {
		console, _ := os.ReadFile(filepath.Join(work, "my-os/console.log"))
		t.Fatalf("stopped in block %d of %d: %v\n%s", len(outputs), len(all), ended, console[max(0, len(console)-4000):])
	}
}
