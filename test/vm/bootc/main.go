//go:build vm

// Command bootc stands in for the program of that name, which Debian lacks, with
// the flags and the status document of its release 1.16.9. It turns an image
// into a commit, and leaves all else to `ostree admin`. Any other call fails.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/test/internal/bootc"
)

const stateroot = "default"

// sysroot is the physical root.
type sysroot string

const running sysroot = "/sysroot"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch line := strings.Join(args, " "); {
	case line == "--version":
		_, err := fmt.Println("bootc 1.16.9")
		return err
	case len(args) > 4 && strings.HasPrefix(line, "install to-filesystem --source-imgref "):
		return install(args[3], args[4:len(args)-1], sysroot(args[len(args)-1]))
	case line == "status --format=json --format-version=1":
		return withStatus(func(s *status) error { return json.NewEncoder(os.Stdout).Encode(s.document()) })
	case len(args) == 4 && strings.HasPrefix(line, "switch --transport "):
		return withStatus(func(s *status) error { return switchTo(s, reference{Transport: args[2], Image: args[3]}) })
	case line == "rollback":
		return withStatus(rollback)
	}
	return fmt.Errorf("the stand-in does not know the arguments %q", args)
}

// ostree runs that program, and returns its output.
func ostree(input io.Reader, args ...string) (string, error) {
	cmd := exec.Command("ostree", args...)
	cmd.Stdin, cmd.Stderr = input, os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSuffix(string(output), "\n"), nil
}

func admin(args ...string) error {
	output, err := ostree(nil, append([]string{"admin"}, args...)...)
	fmt.Println(output)
	return err
}

// install makes the first deployment. Each of flags is --karg=ARG.
func install(source string, flags []string, root sysroot) error {
	at := "--sysroot=" + string(root)
	if err := cmp.Or(admin("init-fs", "--modern", string(root)), admin("os-init", at, stateroot)); err != nil {
		return err
	}
	args := []string{at, "--os=" + stateroot}
	for _, flag := range flags {
		args = append(args, strings.Replace(flag, "--karg=", "--karg-append=", 1))
	}
	return root.deploy(parseReference(source), nil, args)
}

func switchTo(s *status, image reference) error {
	if cmp.Or(s.Staged, s.Booted).Image.Image == image {
		_, err := fmt.Println("Image specification is unchanged.")
		return err
	}
	// The physical root is read-only but for this thread and its children.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", string(running), "", unix.MS_REMOUNT|unix.MS_BIND, ""); err != nil {
		return err
	}
	booted, err := bootc.KernelArguments("/")
	if err != nil {
		return err
	}
	if err := running.deploy(image, booted, []string{"--stage"}); err != nil {
		return err
	}
	return askForReboot()
}

// deploy imports an image, and deploys it with its kernel arguments in place of those of the booted one.
func (root sysroot) deploy(image reference, booted, flags []string) error {
	imported, err := root.pull(image)
	if err != nil {
		return err
	}
	for _, arg := range booted {
		if !slices.Contains(imported.kernelArguments, arg) {
			flags = append(flags, "--karg-delete="+arg)
		}
	}
	for _, arg := range imported.kernelArguments {
		if !slices.Contains(booted, arg) {
			flags = append(flags, "--karg-append="+arg)
		}
	}
	origin := filepath.Join(string(root), "ostree/repo/tmp/origin")
	if err := os.WriteFile(origin, fmt.Appendf(nil, originFormat, image, imported.digest), 0o644); err != nil {
		return err
	}
	return admin(slices.Concat([]string{"deploy", "--origin-file=" + origin}, flags, []string{imported.commit})...)
}

// rollback swaps the booted deployment and the other one, and discards what is staged.
func rollback(s *status) error {
	if s.Rollback == nil {
		return errors.New("no rollback available")
	}
	first := s.Rollback.index
	if s.RollbackQueued {
		first = s.Booted.index
	}
	if s.Staged != nil {
		if err := admin("undeploy", "0"); err != nil {
			return err
		}
		first--
	}
	if err := admin("set-default", strconv.Itoa(first)); err != nil {
		return err
	}
	return askForReboot()
}

func askForReboot() error { return os.WriteFile("/run/reboot-required", nil, 0o644) }
