package etcmerge

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// merge replays local changes into a new upper directory. It makes no opaque
// directory there, which would hide what the next image adds.
type merge struct {
	root *sysroot.Root
	d    *sysroot.Deployment
	log  *notice.Log
	// host is the last booted system, prior its image, and next the image of d.
	host        *layerfs.Stack
	prior, next *image
	local       *difference

	upper  string
	copier clone.Copier
	// dirs holds the directories of the new upper, and placed its other entries but whiteouts.
	dirs, placed map[string]bool
}

// build fills upper for d. With no booted deployment, the host has nothing but its identity.
func build(root *sysroot.Root, booted, d *sysroot.Deployment, upper string, log *notice.Log) error {
	m := &merge{
		root: root, d: d, log: log, upper: upper,
		host: layerfs.View(), prior: &image{Stack: layerfs.View()}, local: &difference{},
		dirs: map[string]bool{}, placed: map[string]bool{},
	}
	var err error
	steps := []func() error{m.keepIdentity}
	if booted != nil {
		m.host = layerfs.Host(root, booted)
		if m.prior, err = readImage(layerfs.Image(root, booted), m.host); err != nil {
			return err
		}
		if m.local, err = compare(m.prior, m.host, layerfs.Upper(root, booted)); err != nil {
			return err
		}
		steps = []func() error{m.replayChanges, m.mergeAccounts, m.replayDeletions, m.keepIdentity, m.cleanUnits}
	}
	if m.next, err = readImage(layerfs.Image(root, d), m.host); err != nil {
		return err
	}
	for _, step := range append(steps, m.copyRenumbered, m.copier.Finish, m.setOwners) {
		if err := step(); err != nil {
			return err
		}
	}
	return errors.Join(m.host.Err(), m.prior.Err(), m.next.Err())
}

func (m *merge) replayChanges() error {
	for _, name := range m.local.changed {
		if err := m.replay(name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	// A new hard link to a file of the image keeps its twin, unless the image changed that.
	for _, name := range m.local.touched {
		if from, _ := m.host.Locate(name); !m.copier.Copied(from) || m.conflict(name) != "" {
			continue
		}
		equal, err := same(m.host, m.next, name)
		if equal && err == nil {
			err = m.copy(name)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (m *merge) replay(name string) error {
	reason := m.conflict(name)
	switch {
	case reason == "" && m.mergesByLine(name):
		return nil
	case reason == "":
		return m.copy(name)
	case isDir(m.host, name):
		// What it holds is judged path by path.
		return nil
	}
	if equal, err := same(m.host, m.next, name); equal || err != nil {
		return err
	}
	return m.save(name, reason)
}

// conflict says why the host's version of name must give way, if it must.
func (m *merge) conflict(name string) string {
	switch {
	case m.next.managed[name]:
		return "the image manages it"
	case m.prior.managed[name]:
		return "the previous image managed it"
	case m.next.onTheWay[name] && (!isDir(m.host, name) || !isDir(m.next, name)):
		return "the image manages a path below it"
	}
	for dir := path.Dir(name); dir != "/" && !m.dirs[dir]; dir = path.Dir(dir) {
		if _, taken := m.next.Lstat(dir); (taken || m.next.managed[dir]) && !isDir(m.next, dir) {
			return dir + " is not a directory in the image"
		}
	}
	return ""
}

// copy puts the host's version of name into the new upper.
func (m *merge) copy(name string) error {
	if err := m.makeDir(path.Dir(name)); err != nil {
		return err
	}
	if isDir(m.host, name) {
		m.dirs[name] = true
	} else {
		m.placed[name] = true
	}
	from, _ := m.host.Locate(name)
	return m.copier.Copy(from, m.place(name))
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
	model := m.next.Stack
	if !isDir(model, dir) {
		model = m.host
	}
	from, _ := model.Locate(dir)
	m.dirs[dir] = true
	return m.copier.Copy(from, m.place(dir))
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
		_, present := m.next.Lstat(name)
		// A deleted directory comes back for the sake of what is new in it.
		gone[name] = present && !m.next.managed[name] && !m.prior.managed[name] && !m.next.onTheWay[name] &&
			!m.placed[name] && !m.dirs[name] &&
			!slices.ContainsFunc(m.next.List(name), func(child string) bool { return !gone[name+"/"+child] })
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
		if _, err := os.Lstat(m.place(above)); err == nil && !m.dirs[above] {
			return nil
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
