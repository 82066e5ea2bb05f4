package butane

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Limits on local files, beside those of a document.Budget.
const (
	// MaxEntries bounds the paths of all trees, and the keys of all key files, of one run.
	MaxEntries   = 100_000
	maxTreeDepth = 128
)

// ErrFilesDir is part of the message for a local path that another folder might hold.
var ErrFilesDir = errors.New("choose another folder for local files")

// Files reads the local files of one Butane file, and nothing outside Dir. Close it after use.
type Files struct {
	Dir string
	// Budget and Entries are shared by all Butane files of a run.
	Budget  *document.Budget
	Entries *atomic.Int64
	// Embedded gets each file and each tree's folder that was used.
	Embedded []fs.FileInfo
	// Names has the files among them as messages name them.
	Names []string

	root *os.Root
	// last is the folder lastName below root, from which the last file came, or nil.
	last     *os.Root
	lastName string
	// full is set once a limit on the whole input has been reported.
	full bool
}

// Close releases the folder.
func (f *Files) Close() {
	for _, root := range []*os.Root{f.root, f.last} {
		if root != nil {
			_ = root.Close() // It was only read.
		}
	}
}

var errOutside = errors.New("outside")

// resolve returns a path below the root, which it opens. As in Butane, a leading slash changes nothing.
func (f *Files) resolve(local string) (name string, err error) {
	if f.root == nil {
		if f.root, err = os.OpenRoot(f.Dir); err != nil {
			return "", err
		}
	}
	if name = filepath.Join(".", local); filepath.IsLocal(name) {
		return name, nil
	}
	// The path may come back in, as ../files/motd does.
	dir, err := filepath.Abs(f.Dir)
	if err == nil {
		name, err = filepath.Rel(dir, filepath.Join(dir, local))
	}
	if err == nil && !filepath.IsLocal(name) {
		err = errOutside
	}
	return name, err
}

// read returns the file that at names, and its path as messages give it.
func (f *Files) read(at document.Cursor) (shown string, data []byte, ok bool) {
	shown = filepath.Join(f.Dir, at.Value())
	name, err := f.resolve(at.Value())
	var info fs.FileInfo
	if err == nil {
		data, info, err = f.readBelow(name)
	}
	if info != nil {
		f.Embedded, f.Names = append(f.Embedded, info), append(f.Names, shown)
	}
	f.report(at, shown, err)
	return shown, data, err == nil
}

// readBelow keeps a file's folder open for the next one, since a Root opens each name of a path in turn.
func (f *Files) readBelow(name string) ([]byte, fs.FileInfo, error) {
	dir, base := filepath.Split(name)
	if dir != f.lastName && dir != "" {
		if f.last != nil {
			_ = f.last.Close() // It was only read.
		}
		f.last, _ = f.root.OpenRoot(dir) // Reading from the top gives that error again.
		f.lastName = dir
	}
	if f.last != nil && dir != "" {
		if data, info, err := f.readIn(f.last, base); info != nil {
			return data, info, err
		}
	}
	// A link may leave that folder, and yet stay in Dir.
	return f.readIn(f.root, name)
}

var errNotRegular = errors.New("it is not a regular file")

func (f *Files) readIn(root *os.Root, name string) ([]byte, fs.FileInfo, error) {
	if f.Budget.Spent() {
		return nil, nil, document.ErrInputSize
	}
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	} else if !info.Mode().IsRegular() {
		return nil, nil, errNotRegular
	}
	data, err := f.Budget.Read(file, info.Size())
	return data, info, err
}

func (f *Files) report(at document.Cursor, shown string, err error) {
	if err == nil {
		return
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
		// os.Root refuses a way out with an error of its own, which it does not export.
		if _, system := errors.AsType[syscall.Errno](err); !system {
			err = errOutside
		}
	}
	switch {
	case errors.Is(err, errOutside):
		at.Errorf("%s leads out of the folder %q, or through an absolute link; move the file there, or %v", at.Value(), f.Dir, ErrFilesDir)
	case errors.Is(err, fs.ErrNotExist):
		if !refusePlaceholder(at) {
			at.Errorf("%s does not exist; correct the path, which starts in the folder %q, or %v", shown, f.Dir, ErrFilesDir)
		}
	case errors.Is(err, document.ErrInputSize):
		if !f.full {
			at.Errorf("with %s the input is past the limit of %d MiB; put large files in the base image", shown, document.MaxInputBytes>>20)
		}
		f.full = true
	case errors.Is(err, document.ErrFileSize):
		at.Errorf("%s is larger than the limit of %d MiB; serve it over https, or put it in the base image", shown, document.MaxFileBytes>>20)
	default:
		at.Errorf("cannot read %s: %v; check the path and its permissions", shown, err)
	}
}

// count takes one of MaxEntries.
func (f *Files) count(at document.Cursor) bool {
	if f.Entries.Add(1) > MaxEntries && !f.full {
		at.Errorf("trees and key files have more entries than the limit of %d; put such files in the base image", MaxEntries)
		f.full = true
	}
	return !f.full
}

// treeWalker adds the paths of local folders to a storage section.
type treeWalker struct {
	*translator
	storage document.Cursor
	// declared has the entries of the section by path.
	declared map[string]declaration
	// at is the current tree.
	at document.Cursor
}

type declaration struct {
	list string
	*document.Node
	byTree bool
}

func (t *translator) addTrees(storage document.Cursor) {
	trees := take(storage, "trees")
	if !isList(trees) {
		return
	}
	w := treeWalker{translator: t, storage: storage, declared: map[string]declaration{}}
	for _, list := range []string{"files", "directories", "links"} {
		for _, entry := range storage.At(list).Items() {
			w.declared[entry.Get("path").Value()] = declaration{list, entry.Node, false}
		}
	}
	for _, w.at = range trees.Items() {
		if isMap(w.at) {
			w.addTree()
		}
	}
}

func (w *treeWalker) addTree() {
	local, target := w.at.At("local"), w.at.At("path")
	switch to := cmp.Or(target.Value(), "/"); {
	case !isText(local), !isText(target):
	case local.Value() == "":
		local.Errorf("the tree has no folder; add local")
	case !path.IsAbs(to):
		if !refusePlaceholder(target) {
			target.Errorf("the path %q is not absolute; start it with /", to)
		}
	default:
		shown := filepath.Join(w.files.Dir, local.Text)
		name, err := w.files.resolve(local.Text)
		var info fs.FileInfo
		if err == nil {
			info, err = w.files.root.Stat(name)
		}
		if err == nil && !info.IsDir() {
			local.Errorf("%s is not a folder; declare one file under storage.files, with contents.local", shown)
		} else if err == nil {
			w.files.Embedded = append(w.files.Embedded, info)
			err = w.addFolder(w.files.root, name, shown, path.Clean(to))
		}
		w.files.report(local, shown, err)
	}
}

// addFolder adds the folder name of parent as the path to.
func (w *treeWalker) addFolder(parent *os.Root, name, shown, to string) error {
	if strings.Count(to, "/") > maxTreeDepth {
		return fmt.Errorf("it is nested deeper than the limit of %d levels", maxTreeDepth)
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // only read
	entries, err := list(root)
	if err != nil {
		return err
	}
	// A folder is declared only if the tree says something about it.
	if !w.at.Get("dirMode").Empty() || !w.at.Get("user").Empty() || !w.at.Get("group").Empty() {
		if entry := w.entry("directories", to, shown); entry != nil {
			w.setMode(entry, "dirMode", "0755")
		}
	}
	for _, name := range entries {
		if !w.files.count(w.at) {
			break
		}
		shown := filepath.Join(shown, name)
		w.files.report(w.at, shown, w.addPath(root, name, shown, path.Join(to, name)))
	}
	return nil
}

// list returns the sorted names in a folder, and no more than it takes to pass MaxEntries.
func list(root *os.Root) ([]string, error) {
	folder, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	defer folder.Close() //nolint:errcheck // only read
	names, err := folder.Readdirnames(MaxEntries + 1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	slices.Sort(names)
	return names, err
}

func (w *treeWalker) addPath(root *os.Root, name, shown, to string) error {
	info, err := root.Lstat(name)
	switch {
	case err != nil:
		return err
	case !utf8.ValidString(name):
		w.at.Errorf("the name of %q is not UTF-8; rename it", shown)
	case info.IsDir():
		return w.addFolder(root, name, shown, to)
	case info.Mode().IsRegular():
		data, _, err := w.files.readIn(root, name)
		if err == nil {
			w.addFile(to, shown, data, info.Mode())
		}
		return err
	case info.Mode().Type() != fs.ModeSymlink:
		return errNotRegular
	case w.openshift():
		w.at.Errorf("%s is a link, which the variant openshift does not take in a tree; put the file itself there", shown)
	default:
		target, err := root.Readlink(name)
		if err != nil {
			return err
		}
		if entry := w.entry("links", to, shown, "target"); entry != nil {
			entry.Set("target", text(target))
		}
	}
	return nil
}

func (w *treeWalker) addFile(to, shown string, data []byte, mode fs.FileMode) {
	entry := w.entry("files", to, shown, "contents", "source")
	if entry == nil {
		return
	}
	if contents := section(document.Cursor{Node: entry}, "contents", document.Map); contents != nil {
		contents.Set("source", embedded(w.at, shown, data))
	}
	if mode&0o111 != 0 {
		w.setMode(entry, "fileMode", "0755")
	} else {
		w.setMode(entry, "fileMode", "0644")
	}
}

// entry returns the entry for a path of the tree. That is the user's own if it
// leaves the given key to the tree, and nil after a clash.
func (w *treeWalker) entry(list, to, shown string, key ...string) *document.Node {
	if own, found := w.declared[to]; found {
		if own.byTree && own.list == list && key == nil {
			w.at.Errorf("the tree on line %d sets the mode and owner of %s too; declare that folder under storage.directories", own.Line, to)
			return nil
		}
		if own.list == list && (key == nil || own.Get(key...).Empty()) {
			return own.Node
		}
		w.at.Errorf("%s gives %s, which line %d declares too; remove one of the two, or let that entry set only the mode and owner", shown, to, own.Line)
		return nil
	}
	entries := section(w.storage, list, document.List)
	if entries == nil {
		return nil
	}
	entry := madeFrom(w.at, &document.Node{Kind: document.Map})
	entry.Set("path", text(to))
	for _, owner := range []string{"user", "group"} {
		if set := w.at.Get(owner); set != nil {
			entry.Set(owner, set.Clone())
		}
	}
	entries.Children = append(entries.Children, entry)
	w.declared[to] = declaration{list, entry, true}
	return entry
}

// setMode gives an entry that has no mode the tree's, or else the default.
func (w *treeWalker) setMode(entry *document.Node, key, fallback string) {
	if !entry.Get("mode").Empty() {
		return
	}
	mode := &document.Node{Kind: document.Plain, Text: fallback}
	if set := w.at.Get(key); !set.Empty() {
		mode = set.Clone()
	}
	entry.Set("mode", mode)
}
