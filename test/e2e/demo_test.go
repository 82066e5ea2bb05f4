package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

const (
	demoFinished = "Done. The scratch folder is removed"
	demoCutShort = "It needs root"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	// An ordinary user may not be able to enter the checkout or a test's own folder.
	dir, err := os.MkdirTemp("", "demo-test-")
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, os.RemoveAll(dir)) })
	testkit.Must(t, os.Chmod(dir, 0o755))
	testkit.Must(t, os.CopyFS(filepath.Join(dir, "bin"), os.DirFS(testkit.Programs(t))))
	testkit.Must(t, os.CopyFS(filepath.Join(dir, "examples"), os.DirFS(testkit.Checkout(t, "examples"))))
	testkit.Run(t, "go", "build", "-trimpath", "-buildvcs=false", "-o", dir, testkit.Checkout(t, "test/demo")).Want(t, 0)

	run := func(t *testing.T, uid uint32, words ...string) testkit.Result {
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return testkit.RunCommand(t, cmd)
	}
	const nobody = 65534
	t.Run("as root", func(t *testing.T) {
		run(t, 0, "./demo", "bin", "examples").Want(t, 0, "release two", demoFinished)
	})
	t.Run("as an ordinary user", func(t *testing.T) {
		if run(t, nobody, testkit.NeedProgram(t, "unshare"), "-rm", "true").Code != 0 {
			testkit.Lack(t, "unprivileged user namespaces")
		}
		run(t, nobody, "./demo", "bin", "examples").Want(t, 0, "release two", demoFinished)
	})
	t.Run("where mounts are forbidden", func(t *testing.T) {
		run(t, 0, testkit.NeedProgram(t, "setpriv"), "--bounding-set=-sys_admin", "./demo", "bin", "examples").
			Want(t, 0, "sha256:", demoCutShort)
	})
}
