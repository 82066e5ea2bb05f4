// Command gotest is `go test` for the make targets. For an ordinary user it runs
// the tests as root of a user namespace, and it ends with the skips and their reasons.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "go test:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	flags := []string{"test", "-json"}
	if os.Geteuid() != 0 {
		if unshare, err := userNamespace(); err != nil {
			fmt.Printf("Tests that need root will skip, as no user namespace can mount an overlay here: %v\n", err)
		} else {
			fmt.Printf("The tests run in a user namespace: %s\n", unshare)
			// Containers/image would take us for root, and look in /var/lib/containers, which may be closed.
			flags = append(flags, "-exec", fmt.Sprintf("%s env _CONTAINERS_ROOTLESS_UID=%d", unshare, os.Geteuid()))
		}
	}
	cmd := exec.Command("go", append(flags, args...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	return errors.Join(report(os.Stdout, events), cmd.Wait())
}

// userNamespace returns a command that runs its arguments as root of a user
// namespace. It prefers one with the IDs of /etc/subuid, in which files can have other owners.
func userNamespace() (unshare string, err error) {
	const oneID = "unshare --map-root-user --mount"
	for _, unshare := range []string{oneID + " --map-auto", oneID} {
		if err = mountOverlay(unshare); err == nil {
			return unshare, nil
		}
	}
	return "", err
}

// mountOverlay mounts what the tests will, where they will.
func mountOverlay(unshare string) error {
	dir, err := os.MkdirTemp("", "gotest-")
	if err != nil {
		return err
	}
	defer func() {
		// The kernel leaves this directory with mode 0.
		_ = os.Chmod(filepath.Join(dir, "work/work"), 0o700)
		_ = os.RemoveAll(dir)
	}()
	words := append(strings.Fields(unshare), "sh", "-c",
		"mkdir lower upper work root && mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay root")
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return errors.New(strings.TrimSpace(fmt.Sprintf("%v\n%s", err, output)))
	}
	return nil
}
