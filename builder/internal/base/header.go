package base

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

const (
	opaqueMarker = ".wh..wh..opq"
	xattrPrefix  = "SCHILY.xattr."
)

// eachHeader numbers the stream's entries, and then reads it to its end, which
// is where a wrong digest shows.
func eachHeader(stream io.Reader, visit func(i int, head *tar.Header, body io.Reader) error) error {
	archive := tar.NewReader(stream)
	for i := 0; ; {
		head, err := archive.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a dropped connection
			_, err = io.Copy(io.Discard, stream)
			return err
		case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong):
			return refuse("entry %d is not a tar header of at most 1 MiB (%w)", i+1, err)
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return err
		case head.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		if err := visit(i, head, archive); err != nil {
			return err
		}
		i++
	}
}

// cleanName takes a name with or without "./" or "/" before it.
func cleanName(name string) (string, error) {
	relative := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case len(name) > maxPath || strings.Count(relative, "/") >= maxDepth:
		return "", refuse("the name %.100q is longer than %d bytes or %d levels", name, maxPath, maxDepth)
	case relative == ".." || strings.HasPrefix(relative, "../"):
		return "", refuse("the name %q leads out of the image", name)
	case relative == ".":
		return "/", nil
	}
	return "/" + relative, nil
}

// entryOf copies its strings, since each could pin a whole extended header.
func entryOf(head *tar.Header) (entry, error) {
	name, err := cleanName(head.Name)
	if err != nil {
		return entry{}, err
	}
	if head.Size < 0 || head.Size > maxFileSize || len(head.Linkname) > maxPath ||
		uint64(head.Uid) > math.MaxUint32 || uint64(head.Gid) > math.MaxUint32 {
		return entry{}, refuse("the size, owner or link target of %q is out of range", name)
	}
	e := entry{path: name, mode: uint16(head.Mode & 0o7777), uid: uint32(head.Uid), gid: uint32(head.Gid), xattrs: xattrsOf(head)}
	dir, file := path.Split(name)
	switch {
	case file == opaqueMarker:
		return entry{kind: kindOpaque, path: path.Clean(dir)}, nil
	case strings.HasPrefix(file, tarball.WhiteoutPrefix):
		hidden := file[len(tarball.WhiteoutPrefix):]
		if hidden == "" || hidden == "." || hidden == ".." {
			return entry{}, refuse("the whiteout %q names no file", name)
		}
		return entry{kind: kindWhiteout, path: dir + hidden}, nil
	case head.Typeflag == tar.TypeDir:
		e.kind = kindDir
	case name == "/":
		return entry{}, refuse("the root (%q) is not a directory", head.Name)
	case head.Typeflag == tar.TypeReg, head.Typeflag == tar.TypeGNUSparse, head.Typeflag == tar.TypeCont:
		e.kind, e.size = kindFile, head.Size
	case head.Typeflag == tar.TypeSymlink:
		e.kind, e.target = kindSymlink, strings.Clone(head.Linkname)
	case head.Typeflag == tar.TypeLink:
		target, err := cleanName(head.Linkname)
		return entry{kind: kindHardLink, path: name, target: target}, err
	case head.Typeflag == tar.TypeChar && head.Devmajor == 0 && head.Devminor == 0:
		// This is how overlayfs itself spells a whiteout.
		return entry{kind: kindWhiteout, path: name}, nil
	default:
		e.kind = kindOther
	}
	return e, nil
}

// xattrsOf leaves out what a later layer must not copy: overlayfs's own marks,
// which would hide the base, and SELinux labels, which the host assigns.
func xattrsOf(head *tar.Header) []string {
	if len(head.PAXRecords) == 0 {
		return nil
	}
	var xattrs []string
	for _, key := range slices.Sorted(maps.Keys(head.PAXRecords)) {
		name, ok := strings.CutPrefix(key, xattrPrefix)
		if ok && name != "security.selinux" && !strings.HasPrefix(name, "trusted.overlay.") && !strings.HasPrefix(name, "user.overlay.") {
			xattrs = append(xattrs, strings.Clone(name), strings.Clone(head.PAXRecords[key]))
		}
	}
	return xattrs
}

// isSparse reports a file that may be far longer than its part of the stream.
func isSparse(head *tar.Header) bool {
	for key := range head.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return head.Typeflag == tar.TypeGNUSparse
}
