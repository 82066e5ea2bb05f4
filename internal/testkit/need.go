// Package testkit gives tests what they need from the machine: root, outside
// programs, scratch mounts and the folders of fixtures.
package testkit

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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

// NeedRoot calls Lack unless the test runs as root, if only of a user namespace.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lack(t, "root, or `make test` with user namespaces")
	}
}

// NeedOwners is NeedRoot for a test that gives files to other users or groups.
func NeedOwners(t testing.TB) {
	t.Helper()
	NeedRoot(t)
	if !HasOwners() {
		Lack(t, "root, or newuidmap and 65536 IDs in /etc/subuid and /etc/subgid")
	}
}

// HasOwners reports whether the test can give files to other users and groups.
func HasOwners() bool { return os.Geteuid() == 0 && mappedIDs() >= 1<<16 }

// NeedRealRoot is NeedRoot for what no user namespace allows, such as devices and trusted.* xattrs.
func NeedRealRoot(t testing.TB) {
	t.Helper()
	if !IsRealRoot() {
		Lack(t, "root outside a user namespace")
	}
}

// IsRealRoot reports whether the test runs as root, and in no user namespace.
func IsRealRoot() bool { return os.Geteuid() == 0 && mappedIDs() == math.MaxUint32 }

// mappedIDs counts the user IDs of this user namespace.
func mappedIDs() (count int64) {
	ranges, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(ranges)) {
		var inside, outside, length int64
		_, _ = fmt.Sscan(line, &inside, &outside, &length)
		count += length
	}
	return count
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
