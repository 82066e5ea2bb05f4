package e2e_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestHostProgramsAreStaticAndSmall(t *testing.T) {
	t.Parallel()
	bin := rig.TreeAt(t, testkit.Programs(t))
	for name, limit := range map[string]int64{"hostlayer-applier": 24 * mib, "hostlayer-init": 4 * mib} {
		if size := bin.Stat(name).Size(); size > limit {
			t.Errorf("%s has %d bytes, over the limit of %d", name, size, limit)
		}
		program, err := elf.Open(bin.Path(name))
		testkit.Must(t, err)
		if program.Section(".interp") != nil {
			t.Errorf("%s is dynamically linked", name)
		}
		testkit.Must(t, program.Close())
	}
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	const module = "github.com/hostlayer/hostlayer/"
	const applier = module + "applier/internal/"
	rules := map[string][]string{
		"cmd/hostlayer":           {module + "applier"},
		"cmd/hostlayer-applier":   {module + "builder", "github.com/coreos/ignition", "go.yaml.in/", "sigs.k8s.io/"},
		"cmd/hostlayer-init":      {module + "builder", "github.com/containers/", "net/http"},
		"layers":                  {module + "internal", module + "builder", module + "applier"},
		"applier/internal/native": {applier + "ostree", applier + "update"},
		"applier/internal/ostree": {applier + "native", applier + "update"},
	}
	for _, neutral := range strings.Fields("update backend host drift statefiles passwd backup safefs health firstboot systemd") {
		rules["applier/internal/"+neutral] = []string{applier + "native", applier + "ostree"}
	}
	for pkg, banned := range rules {
		list := exec.Command("go", "list", "-deps", "-tags", "containers_image_openpgp", "./"+pkg)
		list.Dir = testkit.Checkout(t, ".")
		for dependency := range strings.FieldsSeq(testkit.RunCommand(t, list).Want(t, 0, module+pkg).Stdout) {
			for _, prefix := range banned {
				if strings.HasPrefix(dependency, prefix) {
					t.Errorf("%s imports %s", pkg, dependency)
				}
			}
		}
	}
}

// The Kubernetes client takes minutes to compile, and would triple a program's size.
func TestOnlyTheOperatorLinksTheKubernetesClient(t *testing.T) {
	t.Parallel()
	const module = "github.com/hostlayer/hostlayer/"
	output := func(program string, args ...string) string {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = testkit.Checkout(t, "."), append(os.Environ(), "MAKEFLAGS=")
		return testkit.RunCommand(t, cmd).Want(t, 0).Stdout
	}
	linked := false
	for line := range strings.Lines(output("go", "list", "-tags", "containers_image_openpgp", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		pkg, deps, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		client, ours := strings.Contains(deps, " k8s.io/client-go/"), strings.HasPrefix(pkg, "operator") || pkg == "cmd/hostlayer-operator"
		if linked = linked || client; client && !ours {
			t.Errorf("%s links the Kubernetes client", pkg)
		}
		if ours && (strings.Contains(deps, module+"applier") || strings.Contains(deps, module+"builder")) {
			t.Errorf("%s links the applier or the builder", pkg)
		}
	}
	if !linked {
		t.Error("no package links the Kubernetes client, so this test looks for the wrong one")
	}
	built := output("make", "-n", "build", "demo", "install", "test-race") + output(".ci/concurrent-packages", "-tags", "containers_image_openpgp")
	for _, sign := range []string{"cmd/hostlayer-operator", "./cmd/...", module + "operator"} {
		if strings.Contains(built, sign) {
			t.Errorf("make build, demo, install or test-race builds %s:\n%s", sign, built)
		}
	}
}

func TestUsageErrorsExitWithTwo(t *testing.T) {
	t.Parallel()
	bin := testkit.Programs(t)
	for _, line := range []string{
		"hostlayer", "hostlayer bild", "hostlayer build", "hostlayer build --no-such-flag .",
		"hostlayer-applier --sysroot " + t.TempDir() + " apply",
		"hostlayer-applier --sysroot " + t.TempDir() + " aply x",
	} {
		words := strings.Fields(line)
		if result := testkit.Run(t, filepath.Join(bin, words[0]), words[1:]...).Want(t, 2); result.Stdout != "" || result.Stderr == "" {
			t.Errorf("%s printed %q to stdout and %q to stderr", line, result.Stdout, result.Stderr)
		}
	}
}
