// Package testkit gives tests what they need from the machine: root, outside
// programs, scratch mounts and the folders of fixtures.
package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Lack skips the test, or fails it in CI, where nothing may be missing.
func Lack(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must provide %s", what)
	}
	t.Skipf("needs %s", what)
}

// NeedRoot calls Lack unless the test runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lack(t, "root")
	}
}

// NeedProgram returns a program's path, or calls Lack.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lack(t, "the program "+name)
	}
	return path
}

// Checkout returns a path inside the repository.
func Checkout(t testing.TB, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

// Shared returns a path in the folder of outside files beside the repository.
// Those are not ours to ship, so the test skips where they are absent, in CI too.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path := Checkout(t, "../shared/"+name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs ../shared/%s beside the repository", name)
	}
	return path
}

// DebianTar returns the root filesystem that `make debian-base` made. The make
// targets of the suites that need it pass its place.
func DebianTar(t testing.TB) string {
	t.Helper()
	path := os.Getenv("HOSTLAYER_DEBIAN_TAR")
	if _, err := os.Stat(path); err != nil {
		Lack(t, "the Debian base: run `make test-real`")
	}
	return path
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
