package registry

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// maxIndexSize is far above the index.json of any archive.
const maxIndexSize = 4 << 20

// ArchiveFiles is an uncompressed oci-archive, read in place.
type ArchiveFiles struct {
	Index v1.Index
	// Files has each regular file by its clean name. They can be read until the archive is closed.
	Files map[string]*io.SectionReader
}

// ListArchive reads the headers and the index of an oci-archive.
func ListArchive(file *os.File) (*ArchiveFiles, error) {
	a := &ArchiveFiles{Files: map[string]*io.SectionReader{}}
	for archive := tar.NewReader(file); ; {
		head, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		if head.Typeflag == tar.TypeReg {
			a.Files[path.Clean(head.Name)] = io.NewSectionReader(file, offset, head.Size)
		}
	}
	if a.Files[v1.ImageLayoutFile] == nil {
		return nil, errors.New("it has no " + v1.ImageLayoutFile)
	}
	return a, a.Decode(v1.ImageIndexFile, &a.Index)
}

// Decode reads an index or a manifest of the archive.
func (a *ArchiveFiles) Decode(name string, into any) error {
	file := a.Files[name]
	if file == nil {
		return errors.New("it has no " + name)
	}
	if err := json.NewDecoder(io.NewSectionReader(file, 0, maxIndexSize)).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// tagInArchive does for an archive of several images what inLayout does. The
// library reports an archive that cannot be read when it opens it.
func (r Ref) tagInArchive() string {
	// Opening a pipe would take its bytes from the library.
	if info, err := os.Stat(r.Name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(r.Name)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	archive, err := ListArchive(file)
	if err != nil || len(archive.Index.Manifests) < 2 {
		return ""
	}
	tag := ""
	for _, listed := range archive.Index.Manifests {
		switch name := listed.Annotations[v1.AnnotationRefName]; {
		case listed.Digest == r.Digest:
			return name
		case name == DefaultTag:
			tag = name
		}
	}
	return tag
}
