package imagetest

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/layers"
)

// The names in the scratch folder. Programs run there and get only these, so no
// character of its path means anything to them.
const (
	diskFile   = "disk.img"
	imagesDir  = "images"
	policyFile = "policy.json"
)

// guestDir is on the disk's root partition, beside the host's deployments and in
// none of them. A kernel argument has systemd look for units there.
const (
	guestDir      = "/hostlayer-test"
	guestMounted  = "/sysroot" + guestDir
	guestArgument = "SYSTEMD_UNIT_PATH=" + guestMounted + "/units:"
)

// acceptAll is the policy for the copies of images that the runner's own has let in.
const acceptAll = `{"default": [{"type": "insecureAcceptAnything"}]}`

//go:embed guest
var guestFiles embed.FS

// findTools returns the applier's path, and names the package of each program that a disk needs and that is missing.
func findTools() (applier string, err error) {
	for _, tool := range [][2]string{
		{"sfdisk", "fdisk (Debian) or util-linux (Fedora)"}, {"mkfs.ext4", "e2fsprogs"}, {"debugfs", "e2fsprogs"}, {"mkfs.vfat", "dosfstools"}, {"mcopy", "mtools"},
	} {
		if _, missing := exec.LookPath(tool[0]); missing != nil {
			err = errors.Join(err, fmt.Errorf("the program %s is not in PATH: install the package %s", tool[0], tool[1]))
		}
	}
	name := path.Base(layers.ApplierPath)
	dir, _ := hostfiles.BesideExecutable()
	for _, candidate := range []string{filepath.Join(dir, name), name} {
		if applier, missing := exec.LookPath(candidate); missing == nil {
			return applier, err
		}
	}
	return "", errors.Join(err, fmt.Errorf("the program %s is neither in %s nor in PATH: install it beside this one", name, dir))
}

// scratch is the folder of one boot test.
type scratch string

func (s scratch) path(name string) string { return filepath.Join(string(s), name) }

// run returns stdout and stderr. The program gets no login or setting from the
// environment, and time to clean up if ctx ends.
func (s scratch) run(ctx context.Context, input string, args ...string) (stdout, stderr string, err error) {
	var out, complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = string(s), strings.NewReader(input), &out, &complaints
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	if dir := os.Getenv("TMPDIR"); dir != "" {
		dir, _ = filepath.Abs(dir)
		cmd.Env = append(cmd.Env, "TMPDIR="+dir)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, time.Minute
	if err = cmd.Run(); ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err != nil {
		err = fmt.Errorf("%s: %w\n%s", path.Base(args[0]), err, bytes.TrimSpace(complaints.Bytes()))
	}
	return out.String(), complaints.String(), err
}

// install makes the disk. refusal is the applier's word on an image that no host can take.
func (s scratch) install(ctx context.Context, applier string, image digest.Digest, size int64, kargs []string) (refusal string, err error) {
	if err := os.WriteFile(s.path(policyFile), []byte(acceptAll), 0o600); err != nil {
		return "", err
	}
	args := []string{applier, "install", "--disk", diskFile, "--size", strconv.FormatInt(size, 10), "--policy", policyFile}
	for _, karg := range append(kargs, guestArgument) {
		args = append(args, "--karg", karg)
	}
	_, stderr, err := s.run(ctx, "", append(args, "oci:"+imagesDir+"@"+image.String())...)
	var exit *exec.ExitError
	switch {
	case !errors.As(err, &exit):
	case exit.ExitCode() == 2:
		return stderr, nil
	case exit.ExitCode() == 4:
		err = errdefs.With(errdefs.NoSpace, err)
	}
	return "", err
}

// equip puts the agent and the scripts on the disk. For an update, images lists
// the layout's files that it takes.
func (s scratch) equip(ctx context.Context, scripts []Script, update digest.Digest, images []string) error {
	made := map[string][]byte{policyFile: []byte(acceptAll)}
	if update != "" {
		made["update"] = fmt.Appendf(nil, "%s/image@%s oci:%s/%s@%[2]s\n", guestRegistry, update, guestMounted, imagesDir)
	}
	for i, script := range scripts {
		made[fmt.Sprintf("scripts/%06d", i)] = script.Program
	}
	embedded, err := fs.ReadDir(guestFiles, "guest")
	if err != nil {
		return err
	}
	var commands string
	for _, dir := range []string{"", "/scripts", "/units", "/units/sysinit.target.wants", "/images", "/images/blobs", "/images/blobs/sha256", "/images/blobs/sha512"} {
		commands += "mkdir " + guestDir + dir + "\n"
	}
	for _, file := range embedded {
		name := file.Name()
		if path.Ext(name) == ".service" {
			commands += fmt.Sprintf("symlink %s/units/sysinit.target.wants/%s ../%[2]s\n", guestDir, name)
			name = "units/" + name
		}
		if made[name], err = guestFiles.ReadFile("guest/" + file.Name()); err != nil {
			return err
		}
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(made)) {
		mode := fs.FileMode(0o644)
		if path.Dir(name) == "scripts" {
			mode = 0o755
		}
		if err := errors.Join(os.MkdirAll(s.path(path.Dir(name)), 0o700), os.WriteFile(s.path(name), made[name], mode), os.Chmod(s.path(name), mode)); err != nil {
			return err
		}
		files = append(files, name)
	}
	for _, name := range images {
		files = append(files, path.Join(imagesDir, name))
	}
	for _, name := range files {
		commands += fmt.Sprintf("cd %s\nwrite %s %s\n", path.Join(guestDir, path.Dir(name)), name, path.Base(name))
	}
	return s.editRoot(ctx, commands)
}

// editRoot runs commands of debugfs on the disk's last partition, which needs no mount.
func (s scratch) editRoot(ctx context.Context, commands string) error {
	listing, _, err := s.run(ctx, "", "sfdisk", "--json", diskFile)
	if err != nil {
		return err
	}
	var disk struct {
		PartitionTable struct{ Partitions []struct{ Start int64 } }
	}
	err = json.Unmarshal([]byte(listing), &disk)
	partitions := disk.PartitionTable.Partitions
	if len(partitions) == 0 {
		return errors.Join(errors.New("sfdisk finds no partition on the new disk"), err)
	}
	_, stderr, err := s.run(ctx, commands, "debugfs", "-w", "-f", "-", fmt.Sprintf("%s?offset=%d", diskFile, 512*partitions[len(partitions)-1].Start))
	// It exits with 0 whatever happens, and prints its version first.
	if _, complaints, _ := strings.Cut(stderr, "\n"); err == nil && complaints != "" {
		return fmt.Errorf("debugfs: %s", strings.TrimSpace(complaints))
	}
	return err
}
