// Package basestate gives a host what a new base has in /var and the other state
// directories. It only ever adds: a program may own those files by now, and a
// database that is half of one base and half of another is damaged.
package basestate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// unshared lists state that describes the machine on which an image was built.
var unshared = []string{
	"/var/.updated",
	"/var/lib/dbus/machine-id",
	"/var/lib/systemd/random-seed",
	"/var/lib/systemd/credential.secret",
}

// Unshared reports whether no host may be given this node of an image.
func Unshared(name string, node tree.Node) bool {
	return node.Type != layers.TypeSymlink && slices.Contains(unshared, name)
}

// Job is one image's state directories and the place for them.
type Job struct {
	// Files places the configs' state files, which outrank the base's.
	Files *statefiles.Job
	Image *layerfs.Stack
	IDs   passwd.IDMap
	// Previous is the image that ran before, or nil on a new host. It stands in for a missing record.
	Previous tree.FS
	// Seeded says that the host's own state directories were copied from Previous.
	Seeded bool
}

// addition is a free path, and what the image has for it.
type addition struct {
	name string
	node tree.Node
	// top is the top of its mount.
	top string
}

// Follow makes what the image has and the one before it lacked, where the path is
// free. A new directory appears whole, and the record comes last, so after a
// crash a Follow for any image can come next.
func (j *Job) Follow() error {
	p, err := j.plan()
	if err != nil {
		return err
	}
	for _, top := range slices.Sorted(maps.Keys(p.tops)) {
		if err := j.add(top, p); err != nil {
			return fmt.Errorf("add the base's new paths to %s: %w", top, err)
		}
	}
	return j.writeRecord(p.before, p.after())
}

// Needs returns what Follow would take, and writes nothing.
func (j *Job) Needs() (need layers.Usage, err error) {
	p, err := j.plan()
	if err != nil {
		return need, err
	}
	for _, a := range p.additions {
		need = need.Plus(Cost(a.node))
	}
	if need.Inodes > 0 {
		need = need.Plus(host.FileNeeds(host.Block))
	}
	return need.Plus(recordNeeds(p.before, p.after())), nil
}

// Cost is what a copy of a node takes.
func Cost(node tree.Node) layers.Usage {
	if node.Type == layers.TypeFile {
		return host.FileNeeds(node.Size)
	}
	return host.FileNeeds(host.Block)
}

// walkState visits what a host may be given of an image's state directories, parents first.
func walkState(image tree.FS, visit func(name string, node tree.Node) error) error {
	roots, err := layerfs.StateDirs(image)
	var walk func(dir string) error
	walk = func(dir string) error {
		names, err := image.List(dir)
		for i := 0; i < len(names) && err == nil; i++ {
			name := path.Join(dir, names[i])
			var node tree.Node
			if node, err = tree.Lookup(image, name); node.Exists() && !Unshared(name, node) {
				err = visit(name, node)
			}
			if err == nil && node.Type == layers.TypeDir && !slices.Contains(databases, name) {
				err = walk(name)
			}
		}
		return err
	}
	for _, root := range roots {
		if err == nil {
			err = walk(root)
		}
	}
	return err
}

type plan struct {
	// additions has parents first. made has their names, and is true for those that bring all that they hold.
	additions []addition
	made      map[string]bool
	// tops holds each mount that the image has paths on.
	tops map[string]bool
	// paths is all that the image offers, and managed what its configs took out of that.
	paths, managed set
	before         record
	// seen has the history of each mount that is in sight.
	seen map[string]*history
}

func (j *Job) plan() (*plan, error) {
	p := &plan{made: map[string]bool{}, tops: map[string]bool{}, paths: set{}, managed: set{}, seen: map[string]*history{}}
	var err error
	if p.before, err = j.readRecord(); err != nil {
		return nil, err
	}
	for _, m := range j.Files.Contents.Managed() {
		if layers.IsState(m.Path) && m.Type != layers.TypeDir {
			p.managed.add(m.Path)
		}
	}
	mountOf := j.Files.Mounts()
	return p, walkState(j.Image, func(name string, node tree.Node) error {
		if p.managed.has(name) {
			return nil
		}
		p.paths.add(name)
		mount, birth, err := mountOf(path.Dir(name))
		if err != nil {
			return err
		}
		if p.seen[mount] == nil {
			if p.seen[mount], err = j.historyOf(p.before, mount, birth); err != nil {
				return err
			}
		}
		root, _, _ := strings.Cut(name[1:], "/")
		top := cmp.Or(mount, "/"+root)
		p.tops[top] = true
		switch {
		case p.made[path.Dir(name)]:
		case p.seen[mount].given(name, node):
			return nil
		default:
			if _, err := j.Files.Dest.Stat(name); !errors.Is(err, fs.ErrNotExist) {
				// What stands there or above it is the host's.
				return ignoreBlocked(err)
			}
		}
		if err := j.makeParent(p, path.Dir(name), top); err != nil {
			return err
		}
		p.made[name], p.additions = true, append(p.additions, addition{name, node, top})
		return nil
	})
}

// makeParent brings back a deleted directory, empty, for the sake of what is new in it.
func (j *Job) makeParent(p *plan, dir, top string) error {
	if _, planned := p.made[dir]; planned || dir == top {
		return nil
	}
	if _, err := j.Files.Dest.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	node, err := j.Image.Lstat(dir)
	if err = cmp.Or(err, j.makeParent(p, path.Dir(dir), top)); err == nil {
		p.made[dir], p.additions = false, append(p.additions, addition{dir, node, top})
	}
	return err
}

func ignoreBlocked(err error) error {
	if errors.Is(err, safefs.ErrBlocked) {
		return nil
	}
	return err
}

// add copies the additions on one mount into a directory that only root can
// enter, and then moves each outermost one to its place.
func (j *Job) add(top string, p *plan) (err error) {
	dest := j.Files.Dest
	onDisk := filepath.Join(string(dest), top, scratchDir)
	if _, err := os.Lstat(onDisk); err == nil {
		if err := os.RemoveAll(onDisk); err != nil {
			return err
		}
	}
	additions := slices.DeleteFunc(slices.Clone(p.additions), func(a addition) bool { return a.top != top })
	if len(additions) == 0 {
		return nil
	}
	if err := os.Mkdir(onDisk, 0o700); err != nil {
		return j.excuse(p, top, err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(onDisk)) }()
	held, release, err := hold(onDisk)
	if err != nil {
		return j.excuse(p, top, err)
	}
	defer release()

	copier := clone.Copier{IDs: j.IDs}
	var outermost []string
	aside := map[string]string{}
	for _, a := range additions {
		if parent, inside := aside[path.Dir(a.name)]; inside {
			aside[a.name] = parent + "/" + path.Base(a.name)
		} else {
			aside[a.name], outermost = "/"+strconv.Itoa(len(outermost)), append(outermost, a.name)
		}
		from, err := j.Image.Locate(a.name)
		if err == nil {
			err = copier.Copy(from, held+aside[a.name])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", a.name, err)
		}
	}
	if err := cmp.Or(copier.Finish(), durable.SyncFS(held)); err != nil {
		return err
	}
	for _, name := range outermost {
		if err := safefs.Dir(held).Move(aside[name], dest, name); err != nil && !errors.Is(err, fs.ErrExist) {
			if err := j.excuse(p, name, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// excuse turns into a warning what a user of the host can cause, and keeps the
// additions at name out of the record, so that they are tried again.
func (j *Job) excuse(p *plan, name string, err error) error {
	if !statefiles.IsObstacle(err) && !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	j.Files.Log.Warnf("what the base adds at %s was not made: %v; clear the way, and the next boot tries again", name, err)
	for _, a := range p.additions {
		if tree.Within(a.name, name) {
			delete(p.paths, key(a.name))
		}
	}
	return nil
}
