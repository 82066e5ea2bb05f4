package review

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// maxRecord is far above the record of any input that a build takes.
const maxRecord = 64 << 20

var errTooLarge = errors.New("the file is too large")

// files holds the entries of layers by path. Only records, and files small
// enough to be shown, keep their bytes.
type files map[string]file

type file struct {
	mode     uint32
	data     []byte
	tooLarge bool
	// linkTo is the path of a hard link's file.
	linkTo string
}

func filesOf(layer []tarball.File) files {
	all := make(files, len(layer))
	for _, entry := range layer {
		f := file{mode: entry.Mode, data: entry.Data}
		if entry.Type == layers.TypeHardlink {
			f.linkTo = entry.Target
		}
		all[entry.Path] = f
	}
	return all
}

// scan starts anew at each call, since a download may be repeated.
func (all *files) scan(layer io.Reader) error {
	*all = files{}
	for archive := tar.NewReader(layer); ; {
		head, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name, f := path.Join("/", head.Name), file{mode: uint32(head.Mode & 0o7777)}
		isRecord := name == layers.SummaryPath || path.Dir(name) == layers.RecordDir
		switch {
		case head.Typeflag == tar.TypeLink:
			f.linkTo = path.Join("/", head.Linkname)
		case head.Size > maxRecord, head.Size > textdiff.MaxSize && !isRecord:
			f.tooLarge = true
		case head.Typeflag == tar.TypeReg:
			f.data = make([]byte, head.Size)
			if _, err := io.ReadFull(archive, f.data); err != nil {
				return err
			}
		}
		(*all)[name] = f
	}
}

// stack needs no whiteouts: no rendered layer removes what another one holds.
func (all *files) stack(upper files) { maps.Copy(*all, upper) }

func (all *files) read(name string) ([]byte, error) {
	f, ok := (*all)[name]
	if f.linkTo != "" {
		f, ok = (*all)[f.linkTo]
	}
	switch {
	case !ok:
		return nil, fs.ErrNotExist
	case f.tooLarge:
		return nil, errTooLarge
	}
	return f.data, nil
}

// public reports whether every user of a host can read a file, which the
// directories above it decide too. A layer has all the parents of its entries.
func (all *files) public(entry layers.Entry) bool {
	shipped := entry.ShipPath()
	top := path.Join("/", strings.TrimSuffix(shipped, entry.Path))
	for dir := path.Dir(shipped); len(dir) > len(top); dir = path.Dir(dir) {
		if (*all)[dir].mode&0o001 == 0 {
			return false
		}
	}
	return entry.Mode&0o004 != 0
}
