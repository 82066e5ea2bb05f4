//go:build compat

package compat_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// initramfs starts $2 on the physical root $1. Init mounts no /sys, /dev or /run
// where it finds one, so these empty ones keep it from the machine's firmware and devices.
const initramfs = `mount --rbind "$1" "$1"
mount -t proc proc "$1/proc"
for dir in sys dev run; do mount -t tmpfs tmpfs "$1/$dir"; done
exec unshare --root="$1" "$2"`

// runInit runs an init as the first process of new namespaces. If systemd
// starts, it returns the listing of the root. Otherwise it returns "", once
// init has recorded its failure and before it reboots.
func runInit(t *testing.T, sysroot, program string) (root, console string) {
	t.Helper()
	testkit.NeedProgram(t, "unshare")
	cmd := exec.Command("sh", "-ec", initramfs, "initramfs", sysroot, program)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS,
		Unshareflags: syscall.CLONE_NEWNS,
	}
	_, err := cmd.StdinPipe()
	testkit.Must(t, err)
	stderr, err := cmd.StderrPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	hang := time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() })
	defer func() {
		hang.Stop()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		console += lines.Text() + "\n"
		switch {
		case strings.Contains(console, "systemd runs"):
			return listing(t, fmt.Sprintf("/proc/%d/root", cmd.Process.Pid)), console
		case strings.Contains(console, "to fall back"):
			return "", console
		}
	}
	t.Fatalf("%s neither started systemd nor gave up:\n%s", program, console)
	return "", ""
}

var (
	entryName    = regexp.MustCompile(`^hostlayer-(\d+)-\d+(\+0-)?`)
	initArgument = regexp.MustCompile(`(?m)^options .*\binit=(\S+)`)
)

// nextEntry returns the entry that a boot loader would start: the newest that has tries left.
func nextEntry(t *testing.T, disk rig.Tree) string {
	t.Helper()
	const entries = "boot/loader/entries/"
	var newest, best string
	for _, name := range disk.Names(entries) {
		if match := entryName.FindStringSubmatch(name); match != nil && match[2] == "" {
			if version := fmt.Sprintf("%09s", match[1]); version > newest {
				newest, best = version, name
			}
		}
	}
	return disk.Read(entries + best)
}

func nextInit(t *testing.T, disk rig.Tree) string {
	t.Helper()
	entry := nextEntry(t, disk)
	match := initArgument.FindStringSubmatch(entry)
	if match == nil {
		t.Fatalf("the next entry names no init:\n%s", entry)
	}
	return match[1]
}
