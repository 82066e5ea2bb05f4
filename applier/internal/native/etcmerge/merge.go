package etcmerge

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/reown"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// merge replays local changes into a new upper directory. It makes no opaque
// directory there, which would hide what the next image adds.
type merge struct {
	root *sysroot.Root
	d    *sysroot.Deployment
	log  *notice.Log
	// host is the last booted system, prior its image, and next the image of d.
	host        *view
	prior, next *image
	local       *difference
	// priorUpper is empty where no deployment has been booted.
	priorUpper string
	accounts   *passwd.Merged
	ledger     *passwd.Ledger
	owners     *reown.Layer

	upper  string
	copier clone.Copier
	// dirs holds the directories of the new upper, and placed its other entries but whiteouts.
	dirs, placed map[string]bool
}

// plan settles the accounts of d, and so its owners. It changes nothing on the host.
func plan(root *sysroot.Root, booted, d *sysroot.Deployment, log *notice.Log) (_ *merge, err error) {
	m := &merge{
		root: root, d: d, log: log, upper: layerfs.Upper(root, d) + durable.TempSuffix,
		host: &view{Stack: layerfs.View()}, prior: &image{view: &view{Stack: layerfs.View()}}, local: &difference{},
		ledger: readLedger(root, log), dirs: map[string]bool{}, placed: map[string]bool{},
	}
	next := parallel.Start(func() (*image, error) { return readImage(root, d) })
	if booted != nil {
		if m.host, m.prior, err = readHost(root, booted); err != nil {
			return nil, err
		}
		m.priorUpper = layerfs.Upper(root, booted)
		enterLater(root, booted, m.host, m.ledger, log)
	}
	if m.next, err = next(); err != nil {
		return nil, err
	}
	if err := m.planAccounts(); err != nil {
		return nil, err
	}
	owners, err := m.next.showWith(m.accounts.IDs)
	if err == nil {
		m.owners, err = owners.Layer()
	}
	return m, err
}

// build fills the new upper. With no booted deployment, the host has nothing but its identity.
func (m *merge) build() (err error) {
	steps := []func() error{m.mergeAccounts, m.keepIdentity}
	if m.priorUpper != "" {
		if m.local, err = compare(m.prior, m.host, m.priorUpper); err != nil {
			return err
		}
		steps = []func() error{m.replayChanges, m.mergeAccounts, m.replayDeletions, m.cleanUnits, m.dropDangling, m.keepIdentity}
	}
	for _, step := range append(steps, m.copier.Finish) {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) replayChanges() error {
	for _, name := range m.local.changed {
		if err := m.replay(name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	// A new hard link to a file of the image keeps its twin, unless the image changed that.
	for _, name := range m.local.touched {
		if err := m.keepTwin(name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (m *merge) keepTwin(name string) error {
	if from, err := m.host.Locate(name); err != nil || !m.copier.Copied(from) {
		return err
	}
	if _, reason, err := m.conflict(name); err != nil || reason != "" {
		return err
	}
	if equal, err := same(m.host, m.next.view, name); err != nil || !equal {
		return err
	}
	return m.copy(name)
}

func (m *merge) replay(name string) error {
	local, reason, err := m.conflict(name)
	switch {
	case err != nil, reason == "" && mergesByLine(name, local):
		return err
	case reason == "":
		return m.copy(name)
	case local.Type == layers.TypeDir:
		// What it holds is judged path by path.
		return nil
	}
	if equal, err := same(m.host, m.next.view, name); equal || err != nil {
		return err
	}
	return m.save(name, reason)
}

// conflict returns the host's version of name, and says why it must give way, if it must.
func (m *merge) conflict(name string) (local tree.Node, reason string, err error) {
	local, err = tree.Lookup(m.host, name)
	next, errNext := tree.Lookup(m.next, name)
	prior, errPrior := tree.Lookup(m.prior, name)
	localIsDir, nextIsDir := local.Type == layers.TypeDir, next.Type == layers.TypeDir
	switch err = cmp.Or(err, errNext, errPrior); {
	case err != nil:
		return local, "", err
	case m.next.managed[name]:
		return local, "the image manages it", nil
	case m.prior.managed[name]:
		return local, "the previous image managed it", nil
	case m.next.onTheWay[name] && (!localIsDir || !nextIsDir):
		return local, "the image manages a path below it", nil
	// To replace what the previous image had too was the administrator's choice.
	case nextIsDir && !localIsDir && prior.Type != layers.TypeDir:
		return local, "the image has a directory there", nil
	case localIsDir && next.Exists() && !nextIsDir && (!prior.Exists() || prior.Type == layers.TypeDir):
		return local, "it is not a directory in the image", nil
	}
	for dir := path.Dir(name); dir != "/" && !m.dirs[dir]; dir = path.Dir(dir) {
		if node, err := tree.Lookup(m.next, dir); err != nil || (node.Exists() || m.next.managed[dir]) && node.Type != layers.TypeDir {
			return local, dir + " is not a directory in the image", err
		}
	}
	return local, "", nil
}

// copy puts the host's version of name into the new upper.
func (m *merge) copy(name string) error {
	dir, err := isDir(m.host, name)
	if err = cmp.Or(err, m.makeDir(path.Dir(name))); err != nil {
		return err
	}
	if dir {
		m.dirs[name] = true
	} else {
		m.placed[name] = true
	}
	return m.copyFrom(m.host, name)
}

func (m *merge) copyFrom(model *view, name string) error {
	from, errFrom := model.Locate(name)
	node, err := model.Lstat(name)
	if err = cmp.Or(errFrom, err); err != nil {
		return err
	}
	return m.copier.CopyAs(from, m.place(name), node)
}

// makeDir makes a directory that has no change of its own. It covers the next
// image's, and so takes after that.
func (m *merge) makeDir(dir string) error {
	if dir == "/" || m.dirs[dir] {
		return nil
	}
	if err := m.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	model := m.next.view
	if shipped, err := isDir(model, dir); err != nil {
		return err
	} else if !shipped {
		model = m.host
	}
	m.dirs[dir] = true
	return m.copyFrom(model, dir)
}

func (m *merge) write(name string, data []byte) error {
	if err := m.makeDir(path.Dir(name)); err != nil {
		return err
	}
	_ = os.Remove(m.place(name))
	m.placed[name] = true
	return os.WriteFile(m.place(name), data, 0o600)
}

func (m *merge) place(name string) string { return inUpper(m.upper, name) }

func (m *merge) replayDeletions() error {
	gone := map[string]bool{}
	names := slices.Sorted(maps.Keys(m.local.deleted))
	for _, name := range slices.Backward(names) {
		node, errNode := tree.Lookup(m.next, name)
		wasDir, errPrior := isDir(m.prior, name)
		children, err := m.next.List(name)
		if err = cmp.Or(errNode, errPrior, err); err != nil {
			return err
		}
		// A deleted directory comes back for the sake of what is new in it, and a deleted file hides no directory.
		gone[name] = node.Exists() && (wasDir || node.Type != layers.TypeDir) && !m.next.managed[name] && !m.prior.managed[name] && !m.next.onTheWay[name] &&
			!m.placed[name] && !m.dirs[name] &&
			!slices.ContainsFunc(children, func(child string) bool { return !gone[name+"/"+child] })
	}
	for _, name := range names {
		if gone[name] && !gone[path.Dir(name)] {
			if err := m.hide(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// hide whites out a path of the next image, unless the upper hides it already.
func (m *merge) hide(name string) error {
	for above := name; above != "/"; above = path.Dir(above) {
		if _, err := os.Lstat(m.place(above)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !m.dirs[above] {
			return err
		}
	}
	if err := m.makeDir(path.Dir(name)); err != nil {
		return err
	}
	return os.NewSyscallError("hide "+name, unix.Mknod(m.place(name), unix.S_IFCHR, 0))
}

// save keeps the host's version of a path that does not reach the new /etc.
func (m *merge) save(name, reason string) error {
	kept, err := backup.Keep(m.root.StatePath("/var"), name, m.host)
	if err != nil {
		return fmt.Errorf("save the local copy: %w", err)
	}
	if kept == "" {
		m.log.Warnf("the local %q is dropped, since %s", name, reason)
	} else {
		m.log.Warnf("the local %q is set aside as %q, since %s", name, kept, reason)
	}
	return nil
}
