package compat_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// outcome is what a script sees of a command.
type outcome struct {
	Command string `json:"command"`
	Exit    int    `json:"exit"`
	// JSON is absent where the command printed none.
	JSON any `json:"json,omitempty"`
	// loose names further fields of which only the type is compared.
	loose []string
}

// session is a workspace that keeps the outcomes of commands.
type session struct {
	workspace
	outcomes []outcome
}

func (s *session) record(line string, loose ...string) {
	s.t.Helper()
	result := s.run(line)
	o := outcome{Command: line, Exit: result.Code, loose: loose}
	if strings.Contains(line, "--json") && result.Stdout != "" {
		o.JSON = rig.Decode[any](s.t, strings.ReplaceAll(result.Stdout, s.Dir+"/", ""))
	}
	s.t.Logf("%s: exit %d\n%s", line, result.Code, result.Stderr)
	s.outcomes = append(s.outcomes, o)
}

const (
	rejectAll = `{"default": [{"type": "reject"}]}`
	onHost    = applier + " --sysroot host --json "
	onBase    = " --applier programs --base oci:images:base "
)

// sessions run on the golden images and host. Between them they show each
// command's JSON and each exit code. Their outcomes are in testdata/released/commands.
var sessions = map[string]func(s *session){
	"builder": func(s *session) {
		s.Write("reject.json", rejectAll)
		// A new build has today's units and compressor.
		built := []string{"image", "digest", "size"}
		s.record(builder+" build --json --to oci:out:two"+onBase+recipes["two"], built...)
		s.record(builder+" build --json --to oci:out:both --applier programs --base oci:images:bases "+recipes["one"], built...)
		s.record(builder + " render --json " + recipes["two"])
		s.record(builder + " lint --json --base oci:images:base " + recipes["two"])
		s.record(builder + " lint --json configs/bad")
		s.record(builder + " inspect --json oci:images:two")
		s.record(builder + " inspect --json --platform linux/arm64 oci:images:both")
		s.record(builder + " inspect --json oci:images:two /etc/app/conf")
		s.record(builder + " diff --json oci:images:one oci:images:two")
		s.record(builder + " diff --json --exit-code oci:images:two oci:images:four")
		s.record(builder + " diff --json --exit-code oci:images:two oci:images:two")

		s.record(builder + " build --json --to oci:out:bad" + onBase + "configs/bad")
		s.record(builder + " build --json --no-such-flag")
		s.record(builder + " build --json --to oci:out:full --min-free 1000TiB" + onBase + recipes["two"])
		s.record(builder + " build --json --to oci:out:refused --policy reject.json" + onBase + recipes["two"])
		s.spoil("images", "base")
		s.record(builder + " build --json --to oci:out:spoilt --cache-dir empty" + onBase + recipes["two"])
	},
	"host": func(s *session) {
		s.withHost()
		s.Write("reject.json", rejectAll)
		s.record(onHost + "status")
		s.record(onHost + "verify")
		s.record(onHost + "apply oci:images:three")
		s.record(onHost + "apply oci:images:four")
		s.record(onHost + "apply oci:images:two")
		s.record(onHost + "status")
		s.record(onHost + "mount root")
		s.record(onHost + "apply oci:images:four --expect-digest sha256:" + strings.Repeat("0", 64))
		s.record(onHost + "apply oci:images:four --min-free 1000TiB")
		s.record(onHost + "apply oci:images:four --policy reject.json")
		s.record(onHost + "health")

		s.Write("root/etc/issue", "edited\n")
		s.Write("root/etc/app/token", "edited\n")
		testkit.Must(s.t, os.Chmod(s.Path("root/etc/app/secret"), 0o666))
		testkit.Must(s.t, os.Remove(s.Path("root/etc/systemd/system/multi-user.target.wants/app.service")))
		s.record(onHost + "verify")
		s.record(onHost + "status")
		s.record(onHost + "apply oci:images:four")
		s.record(onHost + "verify --restore")

		s.record(onHost + "upgrade oci:images:four --dry-run")
		s.record(onHost + "upgrade oci:images:four --now")
		s.record(onHost + "apply oci:images:two --now")
		s.Write("root/etc/late", "late\n")
		s.record(onHost + "rollback")
		s.mount()
		s.record(onHost+"gc --rollback", "deployments", "layers", "kernels")
	},
	"new-host": func(s *session) {
		s.needHost()
		s.Write("host/boot/hostlayer/seed/hostname", "node\n")
		s.record(onHost + "install oci:images:both --dry-run")
		s.record(onHost + "install oci:images:both --karg hostlayer.image=oci:images:two")
		s.mount()
		s.record(onHost + "firstboot")
		s.record(onHost + "status")
		s.mount()
		s.record(onHost + "firstboot")
		s.record(onHost + "status")
		s.record("hostlayer-init")
	},
}

func play(t *testing.T, programs, name string) []outcome {
	s := &session{workspace: newWorkspace(t, programs).withImages()}
	sessions[name](s)
	return s.outcomes
}

func TestReleasedJSONAndExitCodesHold(t *testing.T) {
	t.Parallel()
	for name := range sessions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			released := rig.Decode[[]outcome](t, golden(t, "commands/"+name+".json"))
			today := play(t, testkit.Programs(t), name)
			if !slices.EqualFunc(released, today, func(a, b outcome) bool { return a.Command == b.Command }) {
				t.Fatal("the session's commands are not those of its golden file: run `make compat-goldens`")
			}
			for i, got := range today {
				want := released[i]
				if got.Exit != want.Exit {
					t.Errorf("%s: exit %d, and the release has %d", got.Command, got.Exit, want.Exit)
				}
				for _, problem := range breaks("", want.JSON, got.JSON, slices.Concat(unfixed, got.loose), true) {
					t.Errorf("%s: %s", got.Command, problem)
				}
			}
		})
	}
}
