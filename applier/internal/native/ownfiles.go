package native

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// ownFilesFile, in a deployment's directory, stands in for the diff IDs of the
// layers that its activation has made: the re-owned paths and the derived files.
const ownFilesFile = "own-files.json"

type ownFiles struct {
	Format  int       `json:"format"`
	Owners  []ownFile `json:"owners,omitempty"`
	Derived []ownFile `json:"derived,omitempty"`
}

// ownFile has bytes where the text need not be UTF-8.
type ownFile struct {
	Path   []byte            `json:"path"`
	Type   layers.Type       `json:"type"`
	Mode   uint32            `json:"mode"`
	UID    int               `json:"uid,omitempty"`
	GID    int               `json:"gid,omitempty"`
	Xattrs map[string][]byte `json:"xattrs,omitempty"`
	// Contents is the SHA-256 sum of a file, or the text of a link.
	Contents []byte `json:"contents,omitempty"`
}

func readOwnFile(dir, name string) (ownFile, error) {
	node, err := layerfs.NodeAt(dir + name)
	file := ownFile{Path: []byte(name), Type: node.Type, Mode: node.Mode, UID: node.UID, GID: node.GID, Contents: []byte(node.Target), Xattrs: map[string][]byte{}}
	for xattr, value := range node.Xattrs {
		if !clone.IsLabel(xattr) {
			file.Xattrs[xattr] = []byte(value)
		}
	}
	if node.Type == layers.TypeFile && err == nil {
		var sum string
		sum, err = safefs.Sum(layerfs.View(dir), name)
		file.Contents = []byte(sum)
	}
	return file, err
}

func readOwnFiles(dir string) (files []ownFile, err error) {
	err = filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		file, err := readOwnFile(dir, name[len(dir):])
		files = append(files, file)
		return err
	})
	return files, tree.IgnoreMissing(err)
}

func (s *state) ownersDir(d *sysroot.Deployment) string {
	return s.root.Path(d.OwnLayer(etcmerge.OwnersLayer).Dir)
}

// listOwnFiles lists each layer once, when it can no longer change.
func (s *state) listOwnFiles(d *sysroot.Deployment) error {
	name := s.root.DeploymentPath(d.Number, ownFilesFile)
	var list ownFiles
	err := tree.IgnoreMissing(host.ReadDocument(name, &list))
	before := len(list.Owners) + len(list.Derived)
	if err == nil && list.Owners == nil {
		list.Owners, err = readOwnFiles(s.ownersDir(d))
	}
	if err == nil && list.Derived == nil && activate.DerivedIsFinal(s.root, d) {
		list.Derived, err = readOwnFiles(layerfs.Derived(s.root, d))
	}
	if err != nil || len(list.Owners)+len(list.Derived) == before {
		return err
	}
	list.Format = host.FormatVersion
	return host.WriteWithCopy(name, &list)
}

func (f ownFile) check(dir string) *host.DamageError {
	have, err := readOwnFile(dir, string(f.Path))
	switch {
	case err != nil:
	case have.Type != f.Type || !slices.Equal(have.Contents, f.Contents):
		err = store.ErrDiffers
	case have.Mode != f.Mode || have.UID != f.UID || have.GID != f.GID || !maps.EqualFunc(have.Xattrs, f.Xattrs, slices.Equal):
		err = errors.New("its mode, owner or xattrs differ")
	default:
		return nil
	}
	return host.DamageAt(dir+string(f.Path), err)
}

// checkOwnFiles leaves the list's own damage to checkDeploymentRecords.
func (s *state) checkOwnFiles(d *sysroot.Deployment) (found []finding) {
	name := s.root.DeploymentPath(d.Number, ownFilesFile)
	var list ownFiles
	_ = host.ReadWithCopy(name, &list)
	for _, file := range list.Owners {
		if damage := file.check(s.ownersDir(d)); damage != nil {
			found = append(found, finding{DamageError: damage, fix: func() error { return s.reown(d, file) }, mountedBy: d.Number})
		}
	}
	for _, file := range list.Derived {
		if damage := file.check(layerfs.Derived(s.root, d)); damage != nil && !activate.DerivedIsDue(s.root, d) {
			found = append(found, finding{DamageError: damage, mountedBy: d.Number, detail: "the deployment's next boot makes it again", fix: func() error {
				list.Derived = nil
				return cmp.Or(activate.DeriveAgain(s.root, d), host.WriteWithCopy(name, &list))
			}})
		}
	}
	return found
}

// reown copies a path from the image again.
func (s *state) reown(d *sysroot.Deployment, file ownFile) error {
	name := string(file.Path)
	to := s.ownersDir(d) + name
	from, err := layerfs.Image(s.root, d.AsStaged()).Locate(name)
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(to), 0o755)); err != nil {
		return err
	}
	if model, err := readOwnFile(strings.TrimSuffix(from, name), name); err != nil || !slices.Equal(model.Contents, file.Contents) {
		return errors.New("the image's own file is damaged too")
	}
	node := tree.Node{UID: file.UID, GID: file.GID, Xattrs: map[string]string{}}
	for xattr, value := range file.Xattrs {
		node.Xattrs[xattr] = string(value)
	}
	if file.Type == layers.TypeFile && store.Overwrite(to, from) == nil {
		return clone.MetadataAs(from, to, node)
	}
	var copier clone.Copier
	if file.Type == layers.TypeDir {
		return cmp.Or(copier.CopyAs(from, to, node), copier.Finish())
	}
	temp := s.root.DeploymentPath(d.Number, "owned"+durable.TempSuffix)
	if err := copier.CopyAs(from, temp, node); err != nil {
		return err
	}
	return os.Rename(temp, to)
}
