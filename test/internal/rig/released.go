package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

const (
	releasedCommit  = "bfefc56ff7a47c67e4d2382e3492b4aa3f818d8f"
	releasedVersion = "0.1.0"
)

var buildingRelease sync.Mutex

// Released returns the folder of the released programs, which that commit's own Makefile builds once.
func Released(t *testing.T) string {
	t.Helper()
	checkout := testkit.Checkout(t, ".")
	if exec.Command("git", "-C", checkout, "cat-file", "-e", releasedCommit).Run() != nil {
		t.Skipf("needs git, and a checkout whose history has the released commit %.7s", releasedCommit)
	}
	cache := os.Getenv("HOSTLAYER_RELEASES")
	if cache == "" {
		testkit.Lack(t, "a folder for the released programs: run `make test-compat`")
	}
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	programs := filepath.Join(cache, releasedCommit)
	if _, err := os.Stat(programs); err == nil {
		return programs
	}

	testkit.Must(t, os.MkdirAll(cache, 0o755))
	source, err := os.MkdirTemp(cache, "source-")
	testkit.Must(t, err)
	defer func() { testkit.Must(t, os.RemoveAll(source)) }()
	archive := filepath.Join(source, "source.tar")
	testkit.Run(t, "git", "-C", checkout, "archive", "-o", archive, releasedCommit).Want(t, 0)
	testkit.Run(t, "tar", "-x", "-f", archive, "-C", source).Want(t, 0)
	build := exec.Command("make", "-C", source, "build", "VERSION="+releasedVersion)
	// Today's make must pass none of its settings on.
	build.Env = append(os.Environ(), "MAKEFLAGS=", "GOFLAGS=")
	testkit.RunCommand(t, build).Want(t, 0)
	// Another checkout may have got there first.
	if err := os.Rename(filepath.Join(source, "bin"), programs); !os.IsExist(err) {
		testkit.Must(t, err)
	}
	return programs
}
