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
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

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
