package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

var deriver struct {
	sync.Mutex
	program []byte
}

// DerivingTools returns a layer with the named stand-ins of testdata/derive, and the directories that they write to.
func DerivingTools(t testing.TB, names ...string) []tarball.File {
	t.Helper()
	deriver.Lock()
	defer deriver.Unlock()
	if deriver.program == nil {
		file := filepath.Join(t.TempDir(), "derive")
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", file, ".")
		build.Dir, build.Env = testkit.Checkout(t, "test/internal/rig/testdata/derive"), append(os.Environ(), "CGO_ENABLED=0")
		testkit.RunCommand(t, build).Want(t, 0)
		var err error
		deriver.program, err = os.ReadFile(file)
		testkit.Must(t, err)
	}
	files := []tarball.File{tarball.Regular("/usr/lib/derive", 0o755, deriver.program), tarball.Dir("/etc/ssl/certs", 0o755), tarball.Dir("/etc/udev", 0o755)}
	for _, name := range names {
		files = append(files, tarball.Symlink("/usr/bin/"+name, "../lib/derive"))
	}
	return files
}
