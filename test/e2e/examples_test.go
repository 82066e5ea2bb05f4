package e2e_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// runner is a user's machine: a checkout with configs/, the programs on its
// path, and a registry that holds a base and an image of it.
type runner struct {
	t        *testing.T
	registry string
	dir      rig.Tree
	live     rig.Image
	env      []string
}

func newRunner(t *testing.T) *runner {
	r := &runner{t: t, registry: testkit.Registry(t), dir: rig.TreeAt(t, t.TempDir())}
	r.live = rig.PipelineOn(t, rig.UploadSmallBase(t, r.registry, "os/base", "13"), r.registry+"/os/worker:latest").Light().
		Build(rig.FileConfig("50-note", "/etc/note", "old\n"))
	r.dir.Write("configs/50-note.yaml", rig.FileConfig("50-note", "/etc/note", "new\n"))

	// The applier is not on this path: a script cannot aim it at this machine.
	bin := rig.TreeAt(t, rig.EmptyPrograms(t, "amd64", "arm64"))
	testkit.Run(t, "cp", rig.Builder(t), bin.Dir).Want(t, 0)
	r.env = []string{
		"PATH=" + bin.Dir + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir(),
		"CONTAINERS_REGISTRIES_CONF=" + rig.File(t, fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", r.registry)),
	}
	return r
}

func (r *runner) shell(script string) {
	r.t.Helper()
	cmd := exec.Command("sh", "-e", "-c", strings.ReplaceAll(script, "registry.example.com", r.registry))
	cmd.Dir, cmd.Env = r.dir.Dir, r.env
	testkit.RunCommand(r.t, cmd).Want(r.t, 0)
}

func TestTheReadmesCommands(t *testing.T) {
	t.Parallel()
	r := newRunner(t)
	host := rig.NewHost(t)
	host.Pull("install", r.live).Want(t, 0)
	host.Boot()
	applier := fmt.Sprintf("%q --sysroot %q ", rig.Applier(t), host.Sysroot)

	readme := rig.TreeAt(t, testkit.Checkout(t, ".")).Read("README.md")
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readme, -1) {
		for line := range strings.Lines(block[1]) {
			switch program, rest, _ := strings.Cut(line, " "); program {
			case "hostlayer":
				r.shell(line)
			case "hostlayer-applier":
				r.shell(applier + rest)
			case "make":
				// The suites that run these targets take minutes.
				testkit.Run(t, "make", "-C", testkit.Checkout(t, "."), "--dry-run", strings.Fields(rest)[0]).Want(t, 0)
			default:
				t.Fatalf("this test cannot run %q", line)
			}
		}
	}
	host.Boot()
	host.Root.WantFile("/etc/note", "new\n")
}

// scripts returns the shell scripts of a pipeline's definition, in order.
func scripts(node *yaml.Node) (found []string) {
	for i, child := range node.Content {
		key := ""
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key = node.Content[i-1].Value
		}
		switch key {
		case "with": // an action's input
		case "run", "script":
			script := child.Value
			for _, line := range child.Content {
				script += line.Value + "\n"
			}
			found = append(found, script)
		default:
			found = append(found, scripts(child)...)
		}
	}
	return found
}

// forkAndLateCommit runs a review with no secrets, and the publishing of a commit that is
// outdated. It leaves the checkout one commit behind a head that has the same configs.
func (r *runner) forkAndLateCommit(review []string, publish string) {
	r.t.Helper()
	const commit = "git add -A && git -c user.name=test -c user.email=test@example.com commit -qm change\n"
	r.env = append(r.env, "GITHUB_REF=refs/heads/main", "CI_COMMIT_BRANCH=main", "ORIGIN="+r.t.TempDir())
	r.shell(`git init -qb main && ` + commit + `git clone -q . "$ORIGIN" && git remote add origin "$ORIGIN"
		cd "$ORIGIN" && echo later >configs/later && ` + commit)
	for _, script := range review {
		r.shell("REGISTRY_AUTH= REGISTRY_AUTH_READ=\n" + script)
	}
	r.shell(publish)
	for _, name := range []string{"diff.md", "candidates", "image.txt"} {
		r.dir.WantAbsent(name)
	}
	r.shell(`cd "$ORIGIN" && git mv configs/later README && ` + commit)
}

func TestTheExamplePipelines(t *testing.T) {
	t.Parallel()
	for file, reviews := range map[string]bool{"github-actions.yml": true, "gitlab-ci.yml": true, "tekton-task.yaml": false} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			testkit.NeedProgram(t, "git")
			r := newRunner(t)
			key, _ := keyPair(t)
			r.env = append(r.env,
				"POOLS=worker", "POOL=worker", "RELEASE=true",
				"REGISTRY_AUTH_FILE="+r.dir.Path("auth.json"), "REGISTRY_AUTH={}", "REGISTRY_AUTH_READ={}", "REGISTRY_AUTH_WRITE={}",
				"SIGNING_KEY="+rig.TreeAt(t, "/").Read(key),
				"GITHUB_SERVER_URL=https://git.example.com", "GITHUB_REPOSITORY=os", "GITHUB_SHA=abc", "GITHUB_STEP_SUMMARY=summary",
				"CI_PROJECT_URL=https://git.example.com/os", "CI_COMMIT_SHA=abc", "CI_COMMIT_TIMESTAMP=2026-01-02T03:04:05+00:00",
				"SOURCE=https://git.example.com/os", "REVISION=abc", "RESULT=image.txt")
			examples := rig.TreeAt(t, testkit.Checkout(t, "examples/ci"))
			r.dir.Write("hostlayer.yaml", strings.ReplaceAll(examples.Read("hostlayer.yaml"), "registry.example.com", r.registry))
			r.dir.Write("configs/60-plain.bu", "variant: fcos\nversion: 1.6.0\nstorage: {trees: [{local: plain}]}\n")
			r.dir.Write("configs/plain/etc/plain", "from a tree\n")
			var definition yaml.Node
			testkit.Must(t, yaml.Unmarshal([]byte(examples.Read(file)), &definition))
			if all := scripts(&definition); reviews {
				r.forkAndLateCommit(all[:len(all)-1], all[len(all)-1])
			}
			for _, script := range scripts(&definition) {
				// The small base cannot boot.
				r.shell(strings.ReplaceAll(script, "hostlayer test --boot", "hostlayer test"))
			}

			if reviews && (!strings.Contains(r.dir.Read("diff.md"), "-old\n+new\n") || !strings.Contains(r.dir.Read("diff.md"), "/etc/plain")) {
				t.Errorf("the review lacks the change:\n%s", r.dir.Read("diff.md"))
			}
			image := rig.Image{Image: strings.TrimSpace(r.dir.Read("image.txt"))}
			_, image.Digest, _ = strings.Cut(image.Image, "@")
			if revision := rig.Manifest(t, image).Annotations["org.opencontainers.image.revision"]; revision != "abc" {
				t.Errorf("the image's revision is %q", revision)
			}
			if count := len(signatures(t, image)); count != 1 {
				t.Errorf("the image has %d signatures", count)
			}
		})
	}
}
