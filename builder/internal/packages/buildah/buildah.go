// Package buildah runs one command on an image and reads what it changed. Its
// storage is a scratch folder, so the machine's images and containers are not touched.
package buildah

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/layers"
)

// Tool is the program, and how it will run here.
type Tool struct {
	// TempDir gets the scratch folder.
	TempDir                    string
	program, driver, isolation string
}

// Find writes nothing. It follows buildah's own variables STORAGE_DRIVER and BUILDAH_ISOLATION.
func Find(tempDir string) (Tool, error) {
	program, err := exec.LookPath("buildah")
	if err != nil {
		return Tool{}, errors.New("buildah is not on the PATH")
	}
	driver := "overlay"
	// As in most CI containers. An overlay cannot be the upper layer of another.
	if stat := new(unix.Statfs_t); unix.Statfs(tempDir, stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC {
		driver = "vfs"
	}
	// chroot needs no runtime, and works inside a container.
	return Tool{tempDir, program, cmp.Or(os.Getenv("STORAGE_DRIVER"), driver), cmp.Or(os.Getenv("BUILDAH_ISOLATION"), "chroot")}, nil
}

// Needs returns the room that a base takes in TempDir: as blobs, unpacked, and
// twice more as plain tar during the commit.
func (t Tool) Needs(blobs []v1.Descriptor, unpacked []layers.LayerNeeds) layers.Usage {
	var need, stack layers.Usage
	for i, layer := range unpacked {
		need.Bytes += blobs[i].Size + 2*layer.Tar
		if stack = stack.Plus(layer.Usage); t.driver == "vfs" {
			// Each layer is a copy of all below it, and so is the container.
			need = need.Plus(stack)
		}
	}
	return need.Plus(stack)
}

const container = "hostlayer"

// ErrCommand is the failure of the command itself, or of starting it.
var ErrCommand = errors.New("buildah run failed")

// Mount is a read-only file or folder in the container. With no Source it is a file of Contents.
type Mount struct {
	Source, Path string
	Contents     []byte
}

// Work is a scratch folder with buildah's storage.
type Work struct {
	tool   Tool
	dir    string
	output io.Writer
}

// Open makes the folder. The command's output will go to output, which may be nil.
func (t Tool) Open(output io.Writer) (*Work, error) {
	parent, err := filepath.Abs(t.TempDir)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(parent, ":,") {
		return nil, fmt.Errorf("buildah cannot work in %s: point TMPDIR at a folder with no colon or comma", parent)
	}
	dir, err := os.MkdirTemp(parent, "hostlayer-packages-")
	if err != nil {
		return nil, err
	}
	w := &Work{t, dir, output}
	policy := []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`)
	if err := errors.Join(os.Mkdir(w.path("tmp"), 0o700), os.WriteFile(w.path("policy.json"), policy, 0o600)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return w, nil
}

func (w *Work) path(name string) string { return filepath.Join(w.dir, name) }

// Base returns the reference to which the caller writes the image, before Run.
func (w *Work) Base() string { return "oci:" + w.path("base") + ":base" }

// Run runs command as root on the base, and calls use with the tar of its changes.
func (w *Work) Run(ctx context.Context, command []string, mounts []Mount, use func(io.Reader) error) error {
	args, err := w.runArguments(mounts)
	if err != nil {
		return err
	}
	policy := "--signature-policy=" + w.path("policy.json")
	from := append([]string{"from", "--quiet", policy, "--name", container}, limits()...)
	// By a relative name, since buildah names the image after the path, and refuses capitals there.
	if err := w.quietly(ctx, append(from, "oci:base:base")...); err != nil {
		return err
	}
	cmd := w.command(ctx, append(args, command...)...)
	cmd.Stdout, cmd.Stderr = w.output, w.output
	if err := cmd.Run(); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("%w: %w", ErrCommand, err)
	}
	if err := w.quietly(ctx, "commit", "--quiet", policy, "--format=oci", "--disable-compression", container, "dir:result"); err != nil {
		return err
	}
	return w.readTopLayer(use)
}

func (w *Work) runArguments(mounts []Mount) ([]string, error) {
	args := []string{"run", "--isolation", w.tool.isolation, "--network=host", "--user=0:0", "--workingdir=/"}
	for i, mount := range mounts {
		if mount.Source == "" {
			mount.Source = w.path("mount-" + strconv.Itoa(i))
			// apt reads keys as a user of its own, whatever the umask here.
			if err := errors.Join(os.WriteFile(mount.Source, mount.Contents, 0o644), os.Chmod(mount.Source, 0o644)); err != nil {
				return nil, err
			}
		} else if _, err := os.Stat(mount.Source); err != nil {
			return nil, fmt.Errorf("the mount for %s: %w", mount.Path, err)
		}
		args = append(args, "--volume", mount.Source+":"+mount.Path+":ro")
	}
	return append(args, "--", container), nil
}

// limits keeps this process's. buildah would raise them, which a container may not.
func limits() (args []string) {
	for name, resource := range map[string]int{"nofile": unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			// Older buildahs lower their own nproc, and some tools close every possible descriptor.
			args = append(args, fmt.Sprintf("--ulimit=%s=%d:%[2]d", name, min(limit.Max, 1<<14)))
		}
	}
	return args
}

func (w *Work) command(ctx context.Context, args ...string) *exec.Cmd {
	global := []string{"--root", w.path("storage"), "--runroot", w.path("run"), "--storage-driver", w.tool.driver}
	if w.tool.driver == "overlay" {
		global = append(global, "--storage-opt", "overlay.skip_mount_home=true")
	}
	cmd := exec.CommandContext(ctx, w.tool.program, append(global, args...)...)
	cmd.Dir, cmd.Env = w.dir, append(os.Environ(), "TMPDIR="+w.path("tmp"))
	// An interrupt ends the package manager too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

func (w *Work) quietly(ctx context.Context, args ...string) error {
	output, err := w.command(ctx, args...).CombinedOutput()
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("buildah %s: %w: %s\nbuildah needs root or user namespaces; where it cannot mount an overlay, set STORAGE_DRIVER=vfs",
		args[0], err, bytes.TrimSpace(output))
}

func (w *Work) readTopLayer(use func(io.Reader) error) error {
	var manifest v1.Manifest
	data, err := os.ReadFile(w.path("result/manifest.json"))
	if err == nil {
		err = json.Unmarshal(data, &manifest)
	}
	if err != nil {
		return fmt.Errorf("read buildah's image: %w", err)
	}
	if len(manifest.Layers) == 0 {
		return errors.New("buildah's image has no layers")
	}
	layer, err := os.Open(filepath.Join(w.path("result"), manifest.Layers[len(manifest.Layers)-1].Digest.Encoded()))
	if err != nil {
		return err
	}
	defer layer.Close() //nolint:errcheck // only read
	return use(layer)
}

// Close removes the folder, after an interrupt too.
func (w *Work) Close(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	var err error
	if _, statErr := os.Stat(w.path("storage")); statErr == nil {
		// This unmounts the container.
		err = w.quietly(ctx, "rm", "--all")
		if os.Geteuid() != 0 {
			// The files belong to subordinate IDs.
			err = errors.Join(err, w.quietly(ctx, "unshare", "rm", "-rf", "--", w.path("storage")))
		}
	}
	if removeErr := os.RemoveAll(w.dir); removeErr != nil {
		return fmt.Errorf("cannot remove buildah's scratch folder %s: %w", w.dir, errors.Join(err, removeErr))
	}
	return nil
}
