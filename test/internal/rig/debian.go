package rig

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// DockerRegistry runs the distribution project's registry on loopback until
// the test ends, and returns its host:port.
func DockerRegistry(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "config.yml")
	testkit.Must(t, os.WriteFile(config, fmt.Appendf(nil, `version: 0.1
log: {accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: "127.0.0.1:0"}
`, filepath.Join(dir, "data")), 0o644))
	server := exec.Command(testkit.NeedProgram(t, "docker-registry"), "serve", config)
	log, err := server.StderrPipe()
	testkit.Must(t, err)
	testkit.Must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	listening := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return match[1]
		}
	}
	t.Fatal("docker-registry ended before it listened")
	return ""
}

// DebianBase copies the Debian 13 base to a registry, and returns its reference there.
func DebianBase(t testing.TB, registry string) string {
	t.Helper()
	base := registry + "/debian:13"
	Copy(t, DebianLayout(t), "docker://"+base)
	return base
}

// DebianLayout returns the OCI layout that `make debian-base` made.
func DebianLayout(t testing.TB) string {
	t.Helper()
	return "oci:" + testkit.DebianTar(t) + ".oci:13"
}

// Copy copies an image with skopeo, digest for digest.
func Copy(t testing.TB, from, to string) {
	t.Helper()
	testkit.Run(t, testkit.NeedProgram(t, "skopeo"), "--insecure-policy", "copy", "--quiet", "--preserve-digests",
		"--src-tls-verify=false", "--dest-tls-verify=false", from, to).Want(t, 0)
}
