package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// The demo starts itself again with one of these, in a mount namespace that
// takes all its mounts away when it ends.
const (
	probeMode  = "--probe"
	insideMode = "--inside"
)

// start does the build as the caller, and the host's part in a namespace.
func start(programs, examples string) (err error) {
	if programs, err = filepath.Abs(programs); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "hostlayer-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove(scratch)) }()
	if err := os.CopyFS(scratch, os.DirFS(examples)); err != nil {
		return err
	}
	// The example's unit runs cat.
	files := append(smallbase.Files(), tarball.Regular("/usr/bin/cat", 0o755, []byte("#!/bin/sh\n")))
	if _, err := smallbase.Write(filepath.Join(scratch, "base"), files); err != nil {
		return err
	}
	story := story{programs: programs, dir: scratch}
	if story.firstBuild(); story.err != nil {
		return story.err
	}
	if output, failure := inNamespace(probeMode, scratch).CombinedOutput(); failure != nil {
		fmt.Printf("\nThe image is built. The rest mounts an overlay, which is not allowed here (%s).\n"+
			"It needs root (sudo make demo), or Linux 5.11 or later with unprivileged user namespaces.\n",
			strings.TrimSpace(failure.Error()+" "+string(output)))
		return nil
	}
	rest := inNamespace(insideMode, programs, scratch)
	rest.Stdout, rest.Stderr = os.Stdout, os.Stderr
	return rest.Run()
}

func inNamespace(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}

// hostDisk makes the folder of the demo's host. Overlayfs cannot write to
// another overlay, as in a container, so there it is a tmpfs.
func hostDisk(scratch string) (string, error) {
	const overlayMagic = 0x794c7630
	dir := filepath.Join(scratch, "host")
	var stat syscall.Statfs_t
	err := errors.Join(
		syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""),
		os.MkdirAll(dir, 0o755),
		syscall.Statfs(dir, &stat),
	)
	if err == nil && stat.Type == overlayMagic {
		err = syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755")
	}
	return dir, err
}

// probe mounts a writable overlay, as the applier will.
func probe(scratch string) error {
	dir, err := hostDisk(filepath.Join(scratch, "probe"))
	if err != nil {
		return err
	}
	for _, name := range []string{"lower", "upper", "work", "merged"} {
		err = errors.Join(err, os.Mkdir(filepath.Join(dir, name), 0o755))
	}
	return errors.Join(err, os.Chdir(dir),
		syscall.Mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work"))
}

func inside(programs, scratch string) error {
	if _, err := hostDisk(scratch); err != nil {
		return err
	}
	story := story{programs: programs, dir: scratch}
	story.host()
	return story.err
}

// remove deletes dir, though some of its folders are closed to their owner.
func remove(dir string) error {
	return errors.Join(filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(name, 0o700)
		}
		return err
	}), os.RemoveAll(dir))
}
