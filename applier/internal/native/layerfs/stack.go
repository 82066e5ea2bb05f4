// Package layerfs reads unpacked layers as the kernel's overlay filesystem would
// show them, without mounting anything.
package layerfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Stack is a tree.FS. It reads a directory when a path first leads through it
// and remembers it, so take a new Stack after changing files. It is safe for
// concurrent use.
type Stack struct {
	mu   sync.Mutex
	dirs map[string]*directory
	err  error
}

// directory is one merged directory.
type directory struct {
	// sources are the real directories that make it up, the highest first.
	sources []string
	// holders gives the sources that have each name.
	holders map[string][]string
}

// View stacks layer directories. One that does not exist counts as empty.
func View(lowestFirst ...string) *Stack {
	sources := slices.Clone(lowestFirst)
	slices.Reverse(sources)
	return &Stack{dirs: map[string]*directory{"/": {sources: sources}}}
}

// Err returns the first read error. To the methods of tree.FS, a path that
// cannot be read is missing.
func (s *Stack) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Lstat implements tree.FS. The overlay's own xattrs are left out.
func (s *Stack) Lstat(name string) (tree.Node, bool) {
	if name == "/" {
		// A layer's top has whatever mode the store gave it.
		return tree.Node{Type: layers.TypeDir, Mode: 0o755}, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	file, stat, ok := s.find(name)
	if !ok {
		return tree.Node{}, false
	}
	node, err := nodeOf(file, &stat)
	return node, s.check(err)
}

// List implements tree.FS.
func (s *Stack) List(dir string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged := s.directory(dir)
	if merged == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.holders(merged))), func(name string) bool {
		_, _, ok := s.find(path.Join(dir, name))
		return !ok
	})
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
	s.mu.Lock()
	defer s.mu.Unlock()
	file, stat, ok := s.find(name)
	switch {
	case ok && stat.Mode&unix.S_IFMT == unix.S_IFREG:
		// On a running host, a user may have swapped the file since.
		return os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	case !ok && s.err != nil:
		return nil, s.err
	}
	return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
}

// Locate returns the real file that stands at a path; for a directory, the highest.
func (s *Stack) Locate(name string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, _, ok := s.find(name)
	return file, ok
}

// Sources returns the real directories that make up dir, the highest first.
func (s *Stack) Sources(dir string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if merged := s.directory(dir); merged != nil {
		return slices.Clone(merged.sources)
	}
	return nil
}

func (s *Stack) find(name string) (file string, stat unix.Stat_t, ok bool) {
	var candidates []string
	if merged := s.dirs[name]; merged != nil {
		candidates = merged.sources
	} else {
		candidates = s.candidates(name)
	}
	if len(candidates) == 0 {
		return "", stat, false
	}
	file = candidates[0]
	return file, stat, s.check(lstat(file, &stat)) && !isWhiteout(&stat)
}

// candidates returns the real files that may stand at name, the highest first.
func (s *Stack) candidates(name string) []string {
	if name == "/" || !path.IsAbs(name) || path.Clean(name) != name {
		return nil
	}
	parent, base := s.directory(path.Dir(name)), path.Base(name)
	if parent == nil {
		return nil
	}
	// A lone source is not listed: it may be a state directory of any size.
	sources := parent.sources
	if len(sources) > 1 {
		sources = s.holders(parent)[base]
	}
	files := make([]string, len(sources))
	for i, source := range sources {
		files[i] = source + "/" + base
	}
	return files
}

func (s *Stack) directory(name string) *directory {
	if merged := s.dirs[name]; merged != nil {
		return merged
	}
	var sources []string
	for _, file := range s.candidates(name) {
		var stat unix.Stat_t
		if !s.check(lstat(file, &stat)) || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			break
		}
		if sources = append(sources, file); isOpaque(file) {
			break
		}
	}
	if sources == nil {
		return nil
	}
	s.dirs[name] = &directory{sources: sources}
	return s.dirs[name]
}

func (s *Stack) holders(merged *directory) map[string][]string {
	if merged.holders == nil {
		merged.holders = map[string][]string{}
		for _, source := range merged.sources {
			entries, err := os.ReadDir(source)
			s.check(err)
			for _, entry := range entries {
				merged.holders[entry.Name()] = append(merged.holders[entry.Name()], source)
			}
		}
	}
	return merged.holders
}

// check reports success, and keeps an error that says more than "not there".
func (s *Stack) check(err error) bool {
	absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENAMETOOLONG)
	if s.err == nil && !absent {
		s.err = err
	}
	return err == nil
}
