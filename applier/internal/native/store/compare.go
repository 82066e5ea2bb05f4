package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/containers/storage/pkg/archive"
	"github.com/containers/storage/pkg/unshare"
	tarsplit "github.com/vbatts/tar-split/tar/storage"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
)

// ErrDiffers is what is wrong with a file whose bytes have changed.
var ErrDiffers = errors.New("its contents differ")

// SameFile fails unless name is another name or a copy of model.
func SameFile(name, model string) error {
	have, err := os.Lstat(name)
	if err != nil {
		return err
	}
	want, err := os.Lstat(model)
	switch {
	case err != nil || os.SameFile(have, want):
		return nil //nolint:nilerr // That is the model's damage.
	case have.Mode() != want.Mode() || have.Size() != want.Size():
		return ErrDiffers
	case !have.Mode().IsRegular():
		return nil
	}
	first, err := crcOf(name)
	if second, errModel := crcOf(model); err == nil && errModel == nil && !bytes.Equal(first, second) {
		return ErrDiffers
	}
	return err
}

func openPlain(name string, flag int) (*os.File, error) {
	// os.OpenFile would offer each file to the poller.
	fd, err := unix.Open(name, flag|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func crcOf(name string) ([]byte, error) {
	crc := crc64.New(tarsplit.CRCTable)
	err := readInto(crc, name, nil)
	return crc.Sum(nil), err
}

func readInto(w io.Writer, name string, buffer []byte) error {
	file, err := openPlain(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	// The wrapper hides WriteTo, which would bring a buffer of its own.
	_, err = io.CopyBuffer(w, struct{ io.Reader }{file}, buffer)
	return errors.Join(err, file.Close())
}

var fileTypes = map[byte]uint32{
	tar.TypeReg: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK,
	tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO,
}

func device(head *tar.Header) uint64 { return unix.Mkdev(uint32(head.Devmajor), uint32(head.Devminor)) }

// checkKind compares what cannot be changed in place.
func checkKind(file string, head *tar.Header, stat *unix.Stat_t) string {
	switch err := unix.Lstat(file, stat); {
	case err != nil:
		return host.DamageAt(file, err).Problem
	case stat.Mode&unix.S_IFMT != fileTypes[head.Typeflag],
		(head.Typeflag == tar.TypeChar || head.Typeflag == tar.TypeBlock) && stat.Rdev != device(head):
		return "it is another kind of file"
	case head.Typeflag == tar.TypeSymlink:
		if target, _ := os.Readlink(file); target != head.Linkname {
			return fmt.Sprintf("it links to %q, not to %q", target, head.Linkname)
		}
	}
	return ""
}

func checkMetadata(file string, head *tar.Header) string {
	var stat unix.Stat_t
	if problem := checkKind(file, head, &stat); problem != "" {
		return problem
	}
	if int(stat.Uid) != head.Uid || int(stat.Gid) != head.Gid {
		return fmt.Sprintf("its owner is %d:%d, not %d:%d", stat.Uid, stat.Gid, head.Uid, head.Gid)
	}
	compared := uint32(0o7777)
	for name, want := range xattrsOf(head) {
		have := make([]byte, len(want)+1)
		n, err := unix.Lgetxattr(file, name, have)
		// The kernel keeps an ACL in a form of its own, and a minimal one in the mode alone.
		const minimalACL = 28
		if slices.Contains(passwd.ACLs(), name) {
			if compared = 0o7000; err == nil || len(want) <= minimalACL {
				continue
			}
		}
		if !errors.Is(err, unix.ENOTSUP) && (err != nil || string(have[:n]) != want) {
			return fmt.Sprintf("its xattr %q differs", name)
		}
	}
	if head.Typeflag != tar.TypeSymlink && (stat.Mode^uint32(head.Mode))&compared != 0 {
		return fmt.Sprintf("its mode is %04o, not %04o", stat.Mode&0o7777, head.Mode&0o7777)
	}
	return ""
}

// xattrsOf returns those of a header that an unpacker can set here.
func xattrsOf(head *tar.Header) (xattrs map[string]string) {
	for key, value := range head.PAXRecords {
		name, ok := strings.CutPrefix(key, archive.PaxSchilyXattr)
		if ok && !clone.IsLabel(name) && (!unshare.IsRootless() || strings.HasPrefix(name, "user.") && head.Typeflag != tar.TypeSymlink) {
			if xattrs == nil {
				xattrs = map[string]string{}
			}
			xattrs[name] = value
		}
	}
	return xattrs
}
