package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/containers/storage"
	"github.com/containers/storage/pkg/archive"
	"github.com/opencontainers/go-digest"
	tarsplit "github.com/vbatts/tar-split/tar/storage"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/reown"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/layers"
)

// repairDir holds the files of a repair until they are verified.
const repairDir = "repair"

// Sources are where a repair turns.
type Sources struct {
	// Layer is called only if the host itself has no copy of something.
	Layer func() (backend.Layer, error)
	// Copies are further files that may equal one of the layer's.
	Copies []string
	// CheckRoom precedes each write of some size.
	CheckRoom func(layers.Usage) error
}

// Repair makes a layer match its diff ID again, and returns the damage that it
// has repaired. It writes only the damaged paths, and in place, so the layer may
// be mounted. A repair that is cut off leaves them damaged, and nothing else.
func (s *Store) Repair(ctx context.Context, r *Report, from Sources) (repaired []*host.DamageError, err error) {
	if err := errors.Join(os.RemoveAll(s.path(repairDir)), os.MkdirAll(s.path(repairDir), 0o700)); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(s.path(repairDir)) }()
	if r.headers != nil {
		if err := s.fetchHeaders(ctx, r.DiffID, from); err != nil {
			return nil, err
		}
		repaired = r.Damage()
		if r, err = s.Check(ctx, r.DiffID); err != nil {
			return nil, err
		}
	}
	// What lies below a directory that was replaced shows only in a second round.
	for round := 0; round < 2 && r.headers == nil && len(r.Damage()) > 0; round++ {
		repaired = append(repaired, r.Damage()...)
		if err := s.repairFiles(ctx, r, from); err != nil {
			return nil, err
		}
		if r, err = s.Check(ctx, r.DiffID); err != nil {
			return nil, err
		}
	}
	if left := r.Damage(); len(left) > 0 {
		return nil, fmt.Errorf("%s does not keep what is written to it (%s): check the disk", left[0].Path, left[0].Problem)
	}
	return repaired, nil
}

func (s *Store) fetchHeaders(ctx context.Context, diffID digest.Digest, from Sources) error {
	layer, err := from.Layer()
	if err == nil {
		err = cmp.Or(from.CheckRoom(host.FileNeeds(layer.Needs.Entries*headerBytes)), os.MkdirAll(filepath.Dir(s.headersPath(diffID)), 0o700))
	}
	if err != nil {
		return err
	}
	draft := s.path(repairDir, "headers")
	err = layer.Read(ctx, func(tar io.Reader) error {
		return durable.Write(draft, 0o600, func(w io.Writer) error {
			return splitHeaders(io.Discard, w, io.TeeReader(tar, &boundedWriter{io.Discard, layer.Limit.Bytes, layer.Limit}))
		})
	})
	if err != nil {
		return err
	}
	return durable.Rename(draft, s.headersPath(diffID))
}

func (s *Store) repairFiles(ctx context.Context, r *Report, from Sources) error {
	// A damaged file may have to grow, or to be replaced, while its source is there too.
	var need layers.Usage
	var largest int64
	for _, f := range r.faults {
		if f.want != nil {
			need, largest = need.Plus(host.FileNeeds(max(1, f.want.Size))), max(largest, f.want.Size)
		}
	}
	if err := from.CheckRoom(need.Plus(host.FileNeeds(largest))); err != nil {
		return err
	}
	sources, err := s.gather(ctx, r, from)
	if err = cmp.Or(err, durable.SyncFS(s.path()), os.MkdirAll(s.Dir(r.DiffID), 0o700)); err != nil {
		return err
	}
	// Parents come first, so that no write follows a link, and hard links last.
	names := slices.Sorted(maps.Keys(r.faults))
	for _, links := range []bool{false, true} {
		for _, name := range names {
			if f := r.faults[name]; links == (f.link != "") {
				if err := s.restore(r.dir, name, f, sources[name]); err != nil {
					return fmt.Errorf("restore %s: %w", filepath.Join(r.dir, name), err)
				}
			}
		}
	}
	// The index of owners is a cache, and may have been made from the damage.
	err = errors.Join(os.RemoveAll(filepath.Join(s.Dir(r.DiffID), reown.IndexFile)), os.MkdirAll(s.path(markerDir), 0o700))
	if dirs, errRead := s.Implied(r.DiffID); errRead != nil || !slices.Equal(dirs, r.parents.implied()) {
		err = cmp.Or(err, os.RemoveAll(filepath.Join(s.Dir(r.DiffID), impliedFile)), s.keepImplied(r.DiffID, r.parents))
	}
	if err != nil {
		return err
	}
	return s.mark([]digest.Digest{r.DiffID})
}

// gather returns a new file with the right bytes for each path that has lost its own.
func (s *Store) gather(ctx context.Context, r *Report, from Sources) (map[string]string, error) {
	others, err := s.List()
	if err != nil {
		return nil, err
	}
	sources, wanted := map[string]string{}, map[string]string{}
	for name, f := range r.faults {
		if f.contents == nil {
			continue
		}
		sources[name] = s.path(repairDir, strconv.Itoa(len(sources)))
		copies := slices.Clone(from.Copies)
		for _, other := range others {
			copies = append(copies, s.root.Path(Locate(other).Dir, name))
		}
		if i := slices.IndexFunc(copies, func(file string) bool { return matches(file, f.contents) }); i < 0 {
			wanted[f.want.Name] = sources[name]
		} else if err := writeTo(sources[name], func(w io.Writer) error { return readInto(w, copies[i], nil) }); err != nil {
			return nil, err
		}
	}
	if len(wanted) == 0 {
		return sources, nil
	}
	layer, err := from.Layer()
	if err != nil {
		return nil, err
	}
	return sources, layer.Read(ctx, func(stream io.Reader) error {
		stream = io.TeeReader(stream, &boundedWriter{io.Discard, layer.Limit.Bytes, layer.Limit})
		for entries := tar.NewReader(stream); ; {
			head, err := entries.Next()
			if errors.Is(err, io.EOF) {
				_, err = io.Copy(io.Discard, stream)
				return err
			}
			if err == nil && wanted[head.Name] != "" {
				err = writeTo(wanted[head.Name], func(w io.Writer) error {
					_, err := io.CopyN(w, entries, min(head.Size, layer.Limit.Bytes))
					return err
				})
			}
			if err != nil {
				return err
			}
		}
	})
}

func matches(file string, entry *tarsplit.Entry) bool {
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() || info.Size() != entry.Size {
		return false
	}
	crc, err := crcOf(file)
	return err == nil && bytes.Equal(crc, entry.Payload)
}

func writeTo(name string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// restore makes one path of the layer at dir as its tar has it. source has the contents, where those are lost.
func (s *Store) restore(dir, name string, f *fault, source string) error {
	file, head := path.Join(dir, name), f.want
	switch {
	case head == nil && !f.opaque:
		return s.root.SetAside(file)
	case f.link != "":
		return Relink(path.Join(dir, f.link), file, s.path(repairDir, "link"))
	case head != nil:
		if err := s.restoreNode(file, head, source); err != nil {
			return err
		}
	}
	if f.opaque {
		return unix.Lsetxattr(file, archive.GetOverlayXattrName("opaque"), []byte("y"), 0)
	}
	return nil
}

// Relink makes name another name of target, by way of temp.
func Relink(target, name, temp string) error {
	_ = os.Remove(temp)
	if err := os.Link(target, temp); err != nil {
		return err
	}
	// A rename between two names of one file leaves both.
	defer func() { _ = os.Remove(temp) }()
	return os.Rename(temp, name)
}

func (s *Store) restoreNode(file string, head *tar.Header, source string) error {
	var stat unix.Stat_t
	// A file keeps its inode if it can: mounts and running programs hold that, and so do its other names.
	if checkKind(file, head, &stat) == "" && (source == "" && (head.Typeflag != tar.TypeReg || stat.Size == head.Size) || Overwrite(file, cmp.Or(source, os.DevNull)) == nil) {
		if source != "" {
			_ = os.Remove(source)
		}
		return setMetadata(file, head)
	}
	var err error
	if source == "" {
		switch source = s.path(repairDir, "node"); head.Typeflag {
		case tar.TypeDir:
			err = os.Mkdir(source, 0o700)
		case tar.TypeSymlink:
			err = os.Symlink(head.Linkname, source)
		default:
			err = os.NewSyscallError("mknod", unix.Mknod(source, fileTypes[head.Typeflag], int(device(head))))
		}
	}
	switch {
	case err != nil, stat.Mode == 0, stat.Mode&unix.S_IFMT == fileTypes[head.Typeflag]:
	case stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size == 0:
		err = os.Remove(file)
	default:
		err = s.root.SetAside(file)
	}
	if err = cmp.Or(err, setMetadata(source, head)); err != nil {
		return err
	}
	return os.Rename(source, file)
}

// Overwrite gives an existing file the bytes of source. Those that were right stay so throughout.
func Overwrite(name, source string) error {
	file, err := openPlain(name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	err = readInto(struct{ io.Writer }{file}, source, nil)
	size, errSize := file.Seek(0, io.SeekCurrent)
	if err = cmp.Or(err, errSize); err == nil {
		err = file.Truncate(size)
	}
	return errors.Join(err, file.Close())
}

func setMetadata(file string, head *tar.Header) error {
	// The owner comes first: changing it clears setuid bits and capabilities.
	err := os.Lchown(file, head.Uid, head.Gid)
	if err == nil && head.Typeflag != tar.TypeSymlink {
		err = os.NewSyscallError("chmod", unix.Chmod(file, uint32(head.Mode)&0o7777))
	}
	for name, value := range xattrsOf(head) {
		if failure := unix.Lsetxattr(file, name, []byte(value), 0); !errors.Is(failure, unix.ENOTSUP) {
			err = cmp.Or(err, os.NewSyscallError("set "+name, failure))
		}
	}
	when := head.ModTime
	if when.Unix() <= 0 {
		when = time.Now()
	}
	at := unix.NsecToTimespec(when.UnixNano())
	return cmp.Or(err, os.NewSyscallError("utimes", unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)))
}

// CheckIndex returns the damage to the library's list of layers, or nil. The list may be missing.
func (s *Store) CheckIndex() *host.DamageError {
	name := s.path(indexDir, "layers.json")
	data, err := os.ReadFile(name)
	if err == nil {
		err = json.Unmarshal(data, new([]storage.Layer))
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return host.DamageAt(name, err)
}

// DropDamagedIndex lets the library start a new list. Nothing needs a layer to be in it.
func (s *Store) DropDamagedIndex() error {
	if damage := s.CheckIndex(); damage != nil {
		return durable.Remove(damage.Path)
	}
	return nil
}
