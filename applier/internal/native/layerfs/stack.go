// Package layerfs reads unpacked layers as the kernel's overlay filesystem would
// show them, without mounting anything.
package layerfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Stack is a tree.FS. It reads a directory when a path first leads through it
// and remembers it, so take a new Stack after changing files. It is safe for
// concurrent use.
type Stack struct {
	mu   sync.Mutex
	dirs map[string]*directory
	// grafts turn a top-level directory's sources in the layers into those on a host.
	grafts map[string]func(sources []string) ([]string, error)
}

// directory is one merged directory.
type directory struct {
	// sources are the real directories that make it up, the highest first.
	sources []string
	// opened has those of them that have been looked at.
	opened map[string]*source
	// holders gives the sources that have each name.
	holders map[string][]string
	// node is set by the first Lstat. Each path that is resolved asks for all its directories.
	node atomic.Pointer[tree.Node]
}

// View stacks layer directories. One that does not exist counts as empty.
func View(lowestFirst ...string) *Stack {
	sources := slices.Clone(lowestFirst)
	slices.Reverse(sources)
	return &Stack{dirs: map[string]*directory{"/": {sources: sources}}, grafts: map[string]func([]string) ([]string, error){}}
}

// Lstat implements tree.FS. The overlay's own xattrs are left out.
func (s *Stack) Lstat(name string) (tree.Node, error) {
	if name == "/" {
		// A layer's top has whatever mode the store gave it.
		return tree.Node{Type: layers.TypeDir, Mode: 0o755}, nil
	}
	s.mu.Lock()
	merged := s.dirs[name]
	s.mu.Unlock()
	if merged != nil {
		if known := merged.node.Load(); known != nil {
			return *known, nil
		}
	}
	file, stat, err := s.find(name)
	if err != nil {
		return tree.Node{}, err
	}
	node, err := nodeOf(file, &stat)
	// A caller may change the map of xattrs.
	if merged != nil && err == nil && node.Xattrs == nil {
		merged.node.Store(new(node))
	}
	return node, err
}

// List implements tree.FS.
func (s *Stack) List(dir string) ([]string, error) {
	names, err := s.held(dir)
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, _, failure := s.find(path.Join(dir, name))
		err = cmp.Or(err, tree.IgnoreMissing(failure))
		return failure != nil
	})
	return names, err
}

// held returns the names that any source of dir has, whiteouts included.
func (s *Stack) held(dir string) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged, err := s.directory(dir)
	if merged == nil {
		return nil, err
	}
	if err := merged.list(); err != nil {
		return nil, err
	}
	names := slices.Collect(maps.Keys(merged.holders))
	if dir == "/" {
		for name := range s.grafts {
			names = append(names, name[1:])
		}
	}
	return names, nil
}

// ReadFile implements tree.FS.
func (s *Stack) ReadFile(name string) ([]byte, error) {
	file, err := s.Open(name)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	return data, errors.Join(err, file.Close())
}

// Open is ReadFile for contents that are better streamed.
func (s *Stack) Open(name string) (*os.File, error) {
	file, stat, err := s.find(name)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, cmp.Or(err, missing(name))
	}
	file, done := longpath.Shorten(file)
	defer done()
	// On a running host, a user may have swapped the file since.
	return os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// Locate returns the real file that stands at a path; for a directory, the highest.
func (s *Stack) Locate(name string) (string, error) {
	file, _, err := s.find(name)
	return file, err
}

// Sources returns the real directories that make up dir, the highest first.
func (s *Stack) Sources(dir string) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged, err := s.directory(dir)
	if merged == nil {
		return nil, err
	}
	return slices.Clone(merged.sources), nil
}

func missing(name string) error { return &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist} }

func (s *Stack) find(name string) (file string, stat unix.Stat_t, err error) {
	var candidates []string
	s.mu.Lock()
	if s.grafts[name] != nil {
		_, err = s.directory(name)
	}
	if merged := s.dirs[name]; merged != nil {
		candidates = merged.sources
	} else if err == nil {
		candidates, err = s.candidates(name)
	}
	s.mu.Unlock()
	if len(candidates) > 0 {
		if err = lstat(candidates[0], &stat); err == nil && !isWhiteout(&stat) {
			return candidates[0], stat, nil
		}
	}
	return "", stat, cmp.Or(tree.IgnoreMissing(err), missing(name))
}

// candidates returns the real files that may stand at name, the highest first.
func (s *Stack) candidates(name string) ([]string, error) {
	if name == "/" || !path.IsAbs(name) || path.Clean(name) != name {
		return nil, nil
	}
	parent, err := s.directory(path.Dir(name))
	if parent == nil {
		return nil, err
	}
	// A lone source is not listed: it may be a state directory of any size.
	sources, base := parent.sources, path.Base(name)
	if len(sources) > 1 {
		if err := parent.list(); err != nil {
			return nil, err
		}
		sources = parent.holders[base]
	}
	files := make([]string, len(sources))
	for i, source := range sources {
		files[i] = source + "/" + base
	}
	return files, nil
}

// directory returns nil for what is no directory.
func (s *Stack) directory(name string) (*directory, error) {
	if merged := s.dirs[name]; merged != nil {
		return merged, nil
	}
	candidates, err := s.candidates(name)
	var sources []string
	opened := map[string]*source{}
	for _, file := range candidates {
		var stat unix.Stat_t
		if err = lstat(file, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			break
		}
		sources = append(sources, file)
		if opened[file], err = openSource(file, &stat); err != nil || opened[file].opaque {
			break
		}
	}
	if err = tree.IgnoreMissing(err); err == nil && s.grafts[name] != nil {
		sources, err = s.grafts[name](sources)
	}
	if err != nil || sources == nil {
		return nil, err
	}
	s.dirs[name] = &directory{sources: sources, opened: opened}
	return s.dirs[name], nil
}

// list fills holders, once it has read every source.
func (d *directory) list() error {
	if d.holders != nil {
		return nil
	}
	holders := map[string][]string{}
	for _, dir := range d.sources {
		opened := d.opened[dir]
		if opened == nil {
			opened = openTop(dir)
		}
		names, err := opened.list()
		if tree.IgnoreMissing(err) != nil {
			return err
		}
		for _, name := range names {
			holders[name] = append(holders[name], dir)
		}
	}
	d.holders = holders
	return nil
}
