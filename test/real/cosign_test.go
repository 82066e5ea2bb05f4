//go:build real

package real_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// localCosign runs cosign with its public services off. Whatever it might still
// ask of another machine ends at a proxy on loopback, and fails the test.
func localCosign(t *testing.T, home string) func(args ...string) testkit.Result {
	program := testkit.NeedProgram(t, "cosign")
	fence := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("cosign asked for %s%s", r.Host, r.URL.Path)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(fence.Close)
	return func(args ...string) testkit.Result {
		t.Helper()
		cmd := exec.Command(program, args...)
		cmd.Dir = home
		cmd.Env = []string{"HOME=" + home, "COSIGN_PASSWORD=sesame", "HTTPS_PROXY=" + fence.URL, "HTTP_PROXY=" + fence.URL, "TUF_MIRROR=" + fence.URL}
		return testkit.RunCommand(t, cmd)
	}
}

func TestCosign(t *testing.T) {
	t.Parallel()
	home := rig.TreeAt(t, t.TempDir())
	cosign := localCosign(t, home.Dir)
	cosign("generate-key-pair").Want(t, 0)
	cosign("generate-key-pair", "--output-key-prefix", "other").Want(t, 0)
	// With a root of trust at hand, if an empty one, cosign fetches none.
	home.Write("root.json", `{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`)
	verify := func(key, image string) testkit.Result {
		return cosign("verify", "--key", key, "--insecure-ignore-tlog", "--allow-http-registry", "--trusted-root", "root.json", image)
	}
	repository := rig.DockerRegistry(t) + "/node"
	pipeline := rig.PipelineOn(t, rig.MultiBase(t, "riscv64", runtime.GOARCH), repository+":latest")
	pipeline.Flags = []string{"--applier", rig.EmptyPrograms(t, "riscv64", runtime.GOARCH)}
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	image := rig.Built(t, pipeline.Try(configs))

	// We verify what cosign signs.
	host := rig.NewHost(t)
	theirs := rig.File(t, rig.SignedPolicy(home.Path("other.pub"), `{"type": "matchRepository"}`))
	cosign("sign", "--key", "other.key", "--use-signing-config=false", "--tlog-upload=false",
		"--allow-http-registry", "--trusted-root", "root.json", image.Image).Want(t, 0)
	host.Pull("install", image, "--policy", theirs).Want(t, 5, "bundle format", "--new-bundle-format=false")
	// The rest is on an image with no bundle.
	configs = rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "b"))
	image = rig.Built(t, pipeline.Try(configs))
	cosign("sign", "--key", "other.key", "--new-bundle-format=false", "--use-signing-config=false", "--tlog-upload=false",
		"--allow-http-registry", "--trusted-root", "root.json", image.Image).Want(t, 0)
	host.Pull("install", image, "--policy", theirs).Want(t, 0)

	// cosign verifies what we sign, and still what it signed.
	if verify("cosign.pub", image.Image).Code == 0 {
		t.Fatal("cosign accepts a key that has not signed")
	}
	rig.Built(t, pipeline.Try("--sign-key", home.Path("cosign.key"), "--sign-passphrase-file", rig.File(t, "sesame\n"), configs))
	verify("cosign.pub", pipeline.To).Want(t, 0, image.Digest)
	verify("cosign.pub", repository+"@"+image.Platforms[0].Digest).Want(t, 0, image.Platforms[0].Digest)
	verify("other.pub", image.Image).Want(t, 0, image.Digest)

	// A promotion keeps what cosign signed, and cosign verifies what it adds.
	promoted := rig.DockerRegistry(t) + "/prod/node:stable"
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", "--policy", theirs, "--sign-key", home.Path("cosign.key"),
		"--sign-passphrase-file", rig.File(t, "sesame\n"), pipeline.To, promoted).Want(t, 0, image.Digest)
	verify("cosign.pub", promoted).Want(t, 0, promoted)
	verify("other.pub", promoted).Want(t, 0, image.Digest)

	// An image in Docker's format keeps its digest too, and skopeo reads our archives.
	skopeo := func(args ...string) {
		testkit.Run(t, testkit.NeedProgram(t, "skopeo"), append([]string{"--insecure-policy"}, args...)...).Want(t, 0)
	}
	skopeo("copy", "--format", "v2s2", "--src-tls-verify=false", "--dest-tls-verify=false", "--digestfile", home.Path("digest"), "docker://"+pipeline.To, "docker://"+repository+":v2s2")
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", repository+":v2s2", promoted).Want(t, 0, home.Read("digest"))
	archive := "oci-archive:" + home.Path("images.tar")
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", pipeline.To, archive+":a", archive+":b").Want(t, 0)
	skopeo("copy", "--all", "--preserve-digests", archive+":a", "dir:"+t.TempDir())

	// skopeo carries the signatures to a stick.
	home.Write("registries.d/own.yaml", fmt.Sprintf("docker: {%q: {use-sigstore-attachments: true}}\n", strings.TrimSuffix(repository, "/node")))
	stick := "dir:" + t.TempDir()
	testkit.Run(t, testkit.NeedProgram(t, "skopeo"), "--insecure-policy", "--registries.d", home.Path("registries.d"),
		"copy", "--all", "--preserve-digests", "--src-tls-verify=false", "docker://"+pipeline.To, stick).Want(t, 0)
	ours := rig.File(t, rig.SignedPolicy(home.Path("cosign.pub"), rig.ExactRepository(repository)))
	rig.NewHost(t).Run("install", stick, "--policy", ours, "--expect-digest", image.Digest).Want(t, 0)
}
