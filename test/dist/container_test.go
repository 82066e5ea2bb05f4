//go:build dist

package dist_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestTheRunnerImageBuildsAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	store := testkit.Scratch(t)
	buildah := func(args ...string) string {
		own := []string{"--root", filepath.Join(store, "root"), "--runroot", filepath.Join(store, "run"), "--storage-driver", "overlay"}
		cmd := exec.Command(testkit.NeedProgram(t, "buildah"), append(own, args...)...)
		cmd.Dir = store
		return strings.TrimSpace(testkit.RunCommand(t, cmd).Want(t, 0).Stdout)
	}
	policy := rig.TreeAt(t, t.TempDir())
	policy.Write("policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	trust := "--signature-policy=" + policy.Path("policy.json")

	// buildah names the image after the layout's path, and a name cannot hold ".cache".
	layout, tag, _ := strings.Cut(strings.TrimPrefix(rig.DebianLayout(t), "oci:"), ":")
	testkit.Must(t, os.Symlink(layout, filepath.Join(store, "base")))
	base := buildah("pull", trust, "--quiet", "oci:base:"+tag)
	buildah("build", trust, "--isolation=chroot", "--build-arg", "BASE="+base, "--tag", "runner",
		"--file", testkit.Checkout(t, "packaging/Containerfile"), testkit.Checkout(t, "dist"))
	container := buildah("from", trust, "--pull-never", "localhost/runner")
	buildah("copy", container, testkit.Checkout(t, "examples/configs"), "/configs")

	registry := testkit.Registry(t)
	rig.Copy(t, rig.SmallBase(t), "docker://"+registry+"/base:1")
	image := buildah("run", "--isolation=chroot", "--user=nobody", container, "--",
		"hostlayer", "build", "--tls-verify=false", "--base", registry+"/base:1", "--to", registry+"/node:1", "--butane", "/configs")
	if !strings.HasPrefix(image, registry+"/node@sha256:") {
		t.Errorf("the build printed %q", image)
	}
}
