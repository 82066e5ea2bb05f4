package tarball

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/layers"
)

// WhiteoutPrefix starts the name of a tar entry that removes a lower layer's path.
const WhiteoutPrefix = ".wh."

// Write serialises files as a tar stream whose bytes depend on nothing else: not
// on their order, the time or this machine's accounts. Every parent must be
// among them, since unpackers differ in how they make up a missing one.
func Write(w io.Writer, files []File) (layers.LayerNeeds, error) {
	sorted := slices.SortedFunc(slices.Values(files), func(a, b File) int {
		return cmp.Or(cmp.Compare(linksLast(a), linksLast(b)), strings.Compare(a.Path, b.Path))
	})
	var meter Meter
	out := tar.NewWriter(io.MultiWriter(w, &meter))
	written := map[string]layers.Type{"/": layers.TypeDir}
	for _, file := range sorted {
		if err := check(file, written); err != nil {
			return layers.LayerNeeds{}, fmt.Errorf("pack %s: %w", file.Path, err)
		}
		written[file.Path] = file.Type
		head := header(file)
		if file.forOstree && namesEtcInRecord(head) {
			if len(head.PAXRecords) > 0 {
				return layers.LayerNeeds{}, errdefs.Errorf(errdefs.BadInput, "bootc and rpm-ostree cannot import %q, which has extended attributes and a name that is long or not ASCII: rename it", file.Path)
			}
			head.Format = tar.FormatGNU
		}
		meter.Count(head)
		err := out.WriteHeader(head)
		if err == nil && head.Size > 0 {
			_, err = out.Write(file.Data)
		}
		if err != nil {
			return layers.LayerNeeds{}, fmt.Errorf("pack %s: %w", file.Path, err)
		}
	}
	if err := out.Close(); err != nil {
		return layers.LayerNeeds{}, fmt.Errorf("finish the layer: %w", err)
	}
	return meter.Needs(), nil
}

// namesEtcInRecord reports whether head would be written with a PAX record that names a path in etc.
func namesEtcInRecord(head *tar.Header) bool {
	inEtc := func(name string) bool { return strings.HasPrefix(name, "etc/") }
	if !inEtc(head.Name) && !inEtc(head.Linkname) {
		return false
	}
	var written bytes.Buffer
	_ = tar.NewWriter(&written).WriteHeader(head) // The real write reports an error.
	read, err := tar.NewReader(&written).Next()
	return err == nil && (inEtc(read.PAXRecords["path"]) || head.Typeflag == tar.TypeLink && inEtc(read.PAXRecords["linkpath"]))
}

func linksLast(file File) int {
	if file.Type == layers.TypeHardlink {
		return 1
	}
	return 0
}

func check(file File, written map[string]layers.Type) error {
	switch {
	case !path.IsAbs(file.Path) || path.Clean(file.Path) != file.Path:
		return fmt.Errorf("not a clean absolute path")
	case strings.HasPrefix(path.Base(file.Path), WhiteoutPrefix):
		return fmt.Errorf("the name would be read as a whiteout")
	case written[file.Path] != "":
		return fmt.Errorf("listed twice")
	case written[path.Dir(file.Path)] != layers.TypeDir:
		return fmt.Errorf("its parent is not a directory of the layer")
	case file.Type == layers.TypeHardlink && written[file.Target] != layers.TypeFile:
		return fmt.Errorf("its target %s is not a file of the layer", file.Target)
	}
	return nil
}

func header(file File) *tar.Header {
	head := &tar.Header{
		Name: file.Path[1:], Mode: int64(file.Mode & 0o7777), Uid: file.UID, Gid: file.GID,
		ModTime: time.Unix(0, 0), Format: tar.FormatPAX,
	}
	switch file.Type {
	case layers.TypeDir:
		head.Typeflag, head.Name = tar.TypeDir, head.Name+"/"
	case layers.TypeSymlink:
		head.Typeflag, head.Linkname, head.Mode = tar.TypeSymlink, file.Target, 0o777
	case layers.TypeHardlink:
		head.Typeflag, head.Linkname = tar.TypeLink, file.Target[1:]
	case layers.TypeAbsent:
		dir, name := path.Split(head.Name)
		head.Typeflag, head.Name = tar.TypeReg, dir+WhiteoutPrefix+name
	default:
		head.Typeflag, head.Size = tar.TypeReg, int64(len(file.Data))
	}
	for name, value := range file.Xattrs {
		// SELinux hosts label the merged tree themselves, and refuse a label in a layer.
		if name == "security.selinux" {
			continue
		}
		if head.PAXRecords == nil {
			head.PAXRecords = map[string]string{}
		}
		head.PAXRecords["SCHILY.xattr."+name] = value
	}
	return head
}
