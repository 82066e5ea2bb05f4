package publish

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// kept is what stays of an archive when a tag is written to it: its other images.
type kept struct {
	file      *os.File
	mode      fs.FileMode
	manifests []v1.Descriptor
	// blobs has their files by name.
	blobs map[string]*io.SectionReader
}

// openKept refuses a file that writing would destroy. A missing or empty one keeps nothing.
func openKept(to registry.Ref) (k kept, err error) {
	if k.file, err = os.Open(to.Name); errors.Is(err, fs.ErrNotExist) {
		return kept{}, nil
	} else if err != nil {
		return kept{}, err
	}
	info, err := k.file.Stat()
	if err == nil {
		if k.mode = info.Mode().Perm(); info.Size() > 0 {
			err = k.read(cmp.Or(to.Tag, registry.DefaultTag))
		}
	}
	if err != nil {
		k.close()
		return kept{}, errdefs.Errorf(errdefs.BadInput, "the destination %s exists, and is no uncompressed OCI archive (%w): remove it, or name another file", to, err)
	}
	return k, nil
}

func (k *kept) read(tag string) error {
	archive, err := registry.ListArchive(k.file)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(archive.Files)) {
		if name != v1.ImageIndexFile && name != v1.ImageLayoutFile && !strings.HasPrefix(name, v1.ImageBlobsDir+"/") {
			return fmt.Errorf("it also holds %q", name)
		}
	}
	for _, listed := range archive.Index.Manifests {
		// A reference with no tag finds an only image, and must still find it beside the new one.
		if len(archive.Index.Manifests) == 1 && listed.Annotations[v1.AnnotationRefName] == "" {
			listed.Annotations = map[string]string{v1.AnnotationRefName: registry.DefaultTag}
		}
		if listed.Annotations[v1.AnnotationRefName] != tag {
			k.manifests = append(k.manifests, listed)
		}
	}
	k.blobs = map[string]*io.SectionReader{}
	for todo := slices.Clone(k.manifests); len(todo) > 0; todo = todo[1:] {
		name := blobName(todo[0])
		// An index may list platforms that were not copied.
		if k.blobs[name] != nil || archive.Files[name] == nil {
			continue
		}
		var lists struct {
			Config            v1.Descriptor
			Layers, Manifests []v1.Descriptor
		}
		if err := archive.Decode(name, &lists); err != nil {
			return err
		}
		k.blobs[name], todo = archive.Files[name], append(todo, lists.Manifests...)
		for _, blob := range append(lists.Layers, lists.Config) {
			if file := archive.Files[blobName(blob)]; file != nil {
				k.blobs[blobName(blob)] = file
			}
		}
	}
	return nil
}

func blobName(blob v1.Descriptor) string {
	return v1.ImageBlobsDir + "/" + strings.Replace(blob.Digest.String(), ":", "/", 1)
}

func (k kept) close() {
	if k.file != nil {
		_ = k.file.Close()
	}
}

// writeArchive packs a layout into a new file, with what stays of the archive at to.
// The library would leave that out. Of a blob that both have, the layout's is taken.
func writeArchive(name, layout string, to registry.Ref) (err error) {
	former, err := openKept(to)
	if err != nil {
		return err
	}
	defer former.close()
	var index v1.Index
	data, err := os.ReadFile(filepath.Join(layout, v1.ImageIndexFile))
	if err == nil {
		err = json.Unmarshal(data, &index)
	}
	if err != nil {
		return err
	}
	index.Manifests = append(former.manifests, index.Manifests...)
	if data, err = json.Marshal(index); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(layout, v1.ImageIndexFile), data, 0o644); err != nil {
		return err
	}

	file, err := os.Create(name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if former.file != nil {
		// Some filesystems have no modes.
		_ = file.Chmod(former.mode)
	}
	archive := tar.NewWriter(file)
	add := func(name string, size int64, contents io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}); err != nil {
			return err
		}
		_, err := io.Copy(archive, contents)
		return err
	}
	err = fs.WalkDir(os.DirFS(layout), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir():
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
		}
		blob, err := os.Open(filepath.Join(layout, name))
		if err != nil {
			return err
		}
		defer blob.Close() //nolint:errcheck // only read
		info, err := blob.Stat()
		if err != nil {
			return err
		}
		delete(former.blobs, name)
		return add(name, info.Size(), blob)
	})
	for _, name := range slices.Sorted(maps.Keys(former.blobs)) {
		if err == nil {
			err = add(name, former.blobs[name].Size(), former.blobs[name])
		}
	}
	if err != nil {
		return err
	}
	return archive.Close()
}
