package activate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/derived"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// draftDir holds a layer of derived files while it is made.
	draftDir = "derived" + durable.TempSuffix
	// incompleteFile, beside the layer's /etc, says that a tool failed.
	incompleteFile = "incomplete"
	// toolTimeout is below the five minutes that a soft reboot allows for all of its activation.
	toolTimeout = 4 * time.Minute
)

// derive gives d, whose /etc is merged and not mounted, its derived files. They
// are final once d is healthy. Where a tool fails, the image's files show, and
// the next activation tries again. The layer appears by a rename.
func derive(root *sysroot.Root, d *sysroot.Deployment) error {
	layer, draft := filepath.Dir(layerfs.Derived(root, d)), root.DeploymentPath(d.Number, draftDir)
	exists, errExists := host.Exists(layer)
	incomplete, errIncomplete := host.Exists(filepath.Join(layer, incompleteFile))
	healthy, errHealthy := root.Healthy(d.Number)
	if err := cmp.Or(errExists, errIncomplete, errHealthy, os.RemoveAll(draft)); err != nil || exists && healthy && !incomplete {
		return err
	}
	contents, err := layers.ReadContents(layerfs.Image(root, d).ReadFile)
	if err != nil {
		return err
	}
	plan, err := derived.Survey(root.LayerDirs(d), layerfs.Upper(root, d), contents)
	if err != nil || plan.Empty() && !exists {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()

	var failed []string
	var failures []error
	err = cmp.Or(makeDir(draft+"/etc", 0o755), makeDir(draft+"/work", 0o700))
	err = cmp.Or(err, inDirectory(root.DeploymentPath(d.Number), func() error {
		return inOwnNamespace(func() error {
			m := &mounts{root: root, d: d, target: Stage(root, d)}
			err := m.mountForTools()
			if err == nil {
				err = writeOwn(plan, m.target)
			}
			for i := 0; i < len(plan.Tools) && err == nil; i++ {
				tool := plan.Tools[i]
				if failure := runTool(m.target, tool.Command); failure != nil {
					failed, failures = append(failed, tool.Outputs...), append(failures, fmt.Errorf("make %s: %w", tool.Makes, failure))
				}
			}
			return errors.Join(err, m.unmountAll())
		})
	}))
	if err != nil {
		return err
	}
	// A tool has no say over what the configs manage.
	for _, m := range contents.Managed() {
		if m.Type != layers.TypeDir && tree.Within(m.Path, "/etc") {
			failed = append(failed, m.Path)
		}
	}
	for _, name := range append(failed, "/work") {
		if err := safefs.Dir(draft).RemoveAll(name); err != nil {
			return err
		}
	}
	if len(failures) > 0 {
		err = os.WriteFile(filepath.Join(draft, incompleteFile), nil, 0o600)
	}
	if err = cmp.Or(err, durable.SyncFS(draft)); err == nil && exists {
		err = os.NewSyscallError("replace "+layer, unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, layer, unix.RENAME_EXCHANGE))
		err = cmp.Or(err, durable.SyncDir(filepath.Dir(layer)))
	} else if err == nil {
		err = durable.Rename(draft, layer)
	}
	return errors.Join(append(failures, err)...)
}

// saveBundles keeps a CA bundle that the host wrote, and that the update to d
// leaves behind. It may hold a CA that was added by hand, and is nowhere else.
func saveBundles(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) {
	booted, _ := root.Booted()
	if booted == nil || booted.Number >= d.Number {
		return
	}
	local := layerfs.View().Cover("/etc", layerfs.Upper(root, booted))
	for _, name := range derived.Bundles() {
		old, err := local.ReadFile(name)
		if err != nil {
			continue
		}
		if next, _ := layerfs.Host(root, d).ReadFile(name); bytes.Equal(old, next) {
			continue
		}
		if kept, err := backup.Keep(root.StatePath("/var"), name, local); err != nil {
			log.Warnf("the local %q is dropped, and cannot be saved: %v", name, err)
		} else {
			log.Infof("the local %q is set aside as %q, since each image makes its own: add a CA through a config", name, kept)
		}
	}
}

// mountForTools mounts the deployment so that writes to /etc go to the draft. Tools get no real device.
func (m *mounts) mountForTools() error {
	if err := m.mountAll(draftDir+"/etc", draftDir+"/work", layerfs.Upper(m.root, m.d)); err != nil {
		return err
	}
	if err := cmp.Or(m.mount("tmpfs", "/run", "tmpfs", 0, ""), m.mount("tmpfs", "/dev", "tmpfs", 0, ""), m.mount("/proc", "/proc", "", unix.MS_BIND|unix.MS_REC, "")); err != nil {
		return err
	}
	if node, _ := safefs.Dir(m.target).Lstat("/tmp"); node.Type == layers.TypeDir {
		if err := m.mount("tmpfs", "/tmp", "tmpfs", 0, ""); err != nil {
			return err
		}
	}
	for _, device := range []string{"/dev/null", "/dev/urandom"} {
		if err := os.WriteFile(m.target+device, nil, 0o666); err != nil {
			return err
		}
		// Where the machine lacks one, few tools mind.
		_ = m.mount(device, device, "", unix.MS_BIND, "")
	}
	return nil
}

func writeOwn(plan *derived.Plan, top string) error {
	root := safefs.Dir(top)
	for _, name := range plan.Hide {
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	for name, data := range plan.Files {
		dir, err := tree.Lookup(root, filepath.Dir(name))
		if err == nil && !dir.Exists() {
			err = root.Put(filepath.Dir(name), tree.Node{Type: layers.TypeDir, Mode: 0o755}, nil)
		}
		if err == nil {
			err = root.Put(name, tree.Node{Type: layers.TypeFile, Mode: 0o644}, strings.NewReader("# Written by hostlayer, to keep what the configs declare.\n"+string(data)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runTool runs a program of the root at top. It is the first process of a
// namespace, so that nothing it starts outlasts it, or us.
func runTool(top string, command []string) error {
	output, err := os.Create(top + "/run/output")
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	input, err := os.Open(top + "/dev/null")
	if err != nil {
		return err
	}
	defer func() { _ = input.Close() }()
	process, err := os.StartProcess(command[0], command, &os.ProcAttr{
		Dir: "/", Env: []string{"PATH=" + derived.Path, "TMPDIR=/run"}, Files: []*os.File{input, output, output},
		Sys: &syscall.SysProcAttr{Chroot: top, Cloneflags: unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return err
	}
	defer time.AfterFunc(toolTimeout, func() { _ = process.Kill() }).Stop()
	state, err := process.Wait()
	if err != nil || state.Success() {
		return err
	}
	text, _ := os.ReadFile(output.Name())
	lines := slices.Collect(strings.Lines(string(text)))
	last := strings.TrimSpace(strings.Join(lines[max(0, len(lines)-3):], ""))
	if strings.Contains(strings.ToLower(last), unix.ENOSPC.Error()) {
		return fmt.Errorf("%s: %w", command[0], unix.ENOSPC)
	}
	return fmt.Errorf("%s ended with %s: %q", command[0], state, last)
}

// DerivedIsFinal reports whether d has derived files that no activation will make again.
func DerivedIsFinal(root *sysroot.Root, d *sysroot.Deployment) bool {
	exists, _ := host.Exists(layerfs.Derived(root, d))
	return exists && !DerivedIsDue(root, d)
}

// DerivedIsDue reports whether d's derived files are marked to be made again.
func DerivedIsDue(root *sysroot.Root, d *sysroot.Deployment) bool {
	due, _ := host.Exists(filepath.Join(layerfs.Derived(root, d), "..", incompleteFile))
	return due
}

// DeriveAgain has d's next activation make its derived files anew. They cannot be replaced under a mount.
func DeriveAgain(root *sysroot.Root, d *sysroot.Deployment) error {
	if err := os.MkdirAll(layerfs.Derived(root, d), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(layerfs.Derived(root, d), "..", incompleteFile), nil, 0o600)
}
