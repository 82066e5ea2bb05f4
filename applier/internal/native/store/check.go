package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"hash/maphash"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/containers/storage/pkg/archive"
	"github.com/containers/storage/pkg/unshare"
	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	tarsplit "github.com/vbatts/tar-split/tar/storage"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/reown"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// headersPath returns the library's tar-split record of a layer: all of its tar
// but the files' contents, in place of which it has their CRCs.
func (s *Store) headersPath(diffID digest.Digest) string {
	return s.path(indexDir, diffID.Encoded()+".tar-split.gz")
}

// Report is how a stored layer differs from its diff ID.
type Report struct {
	DiffID digest.Digest
	dir    string
	// headers is set if the tar-split record is damaged. Nothing is known of the files then.
	headers *host.DamageError
	// faults go by path in the layer.
	faults map[string]*fault
	// notes is the damage to the files that we keep beside the layer's.
	notes   []*host.DamageError
	parents parents
}

// fault is a path that is not as the layer's tar has it.
type fault struct {
	problem string
	// want is nil for a path that the tar does not have, or that only has to be opaque again.
	want *tar.Header
	// contents is set for a file whose bytes are lost.
	contents *tarsplit.Entry
	// link is the path that want, a hard link, is another name of.
	link   string
	opaque bool
}

// Damage lists the damaged files, by their real paths.
func (r *Report) Damage() []*host.DamageError {
	if r.headers != nil {
		return []*host.DamageError{r.headers}
	}
	all := slices.Clone(r.notes)
	for _, name := range slices.Sorted(maps.Keys(r.faults)) {
		all = append(all, &host.DamageError{Path: filepath.Join(r.dir, name), Problem: r.faults[name].problem})
	}
	return all
}

// Check puts a layer's tar together from its files, and compares that with the
// diff ID, and the files' metadata with the tar. Only ctx makes it fail.
func (s *Store) Check(ctx context.Context, diffID digest.Digest) (*Report, error) {
	c, err := s.check(ctx, diffID, 0)
	if err == nil && c.sum.Digest() != diffID {
		// The CRCs tell which files are to blame. They would double the time of every check.
		c, err = s.check(ctx, diffID, math.MaxInt64)
		blamed := slices.ContainsFunc(slices.Collect(maps.Values(c.faults)), func(f *fault) bool { return f.contents != nil })
		if err == nil && !blamed && !c.inexact {
			err = errors.New("it does not match the layer's diff ID")
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		c.headers = host.DamageAt(s.headersPath(diffID), err)
		return c.Report, nil
	}
	c.findOthers()
	if _, err := os.Lstat(s.path(markerDir, diffID.Encoded())); err != nil {
		c.notes = append(c.notes, host.DamageAt(s.path(markerDir, diffID.Encoded()), err))
	}
	implied := filepath.Join(s.Dir(diffID), impliedFile)
	if dirs, err := s.Implied(diffID); err != nil || !slices.Equal(dirs, c.parents.implied()) {
		c.notes = append(c.notes, host.DamageAt(implied, cmp.Or(err, fs.ErrNotExist)))
	}
	if index := filepath.Join(s.Dir(diffID), reown.IndexFile); !isGone(index) {
		if damage := host.CheckDocument(index); damage != nil {
			c.notes = append(c.notes, damage)
		}
	}
	return c.Report, nil
}

// SeemsSound is a Check that is quick enough for every update. It reads no file larger than init may be.
func (s *Store) SeemsSound(ctx context.Context, diffID digest.Digest) bool {
	const maxInit = 4 << 20
	c, err := s.check(ctx, diffID, maxInit)
	dirs, errImplied := s.Implied(diffID)
	return err == nil && len(c.faults) == 0 && s.Has(diffID) && errImplied == nil && slices.Equal(dirs, c.parents.implied())
}

// checker holds no more than a hash for each sound file, since a layer may have millions.
type checker struct {
	*Report
	sum digest.Digester
	// crcUpTo, if set, has files checked by their CRCs in place of sum, and larger ones by their sizes alone.
	crcUpTo int64
	// inexact is true for a tar that its files cannot give back: one entry replaces another, or is sparse.
	inexact  bool
	seed     maphash.Seed
	seen     map[uint64]struct{}
	symlinks map[string]string
	dirs     map[string]bool
	// linkedDirs are the directories in whose place there is a symlink.
	linkedDirs []string
	buffer     []byte
}

const tarBlock = 512

var checkBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func (s *Store) check(ctx context.Context, diffID digest.Digest, crcUpTo int64) (*checker, error) {
	buffer, _ := checkBuffers.Get().(*[128 << 10]byte)
	defer checkBuffers.Put(buffer)
	c := &checker{
		Report: &Report{DiffID: diffID, dir: s.root.Path(Locate(diffID).Dir), faults: map[string]*fault{}, parents: parents{}},
		sum:    digest.SHA256.Digester(), crcUpTo: crcUpTo, seed: maphash.MakeSeed(), seen: map[uint64]struct{}{},
		symlinks: map[string]string{}, dirs: map[string]bool{}, buffer: buffer[:],
	}
	file, err := os.Open(s.headersPath(diffID))
	if err != nil {
		return c, err
	}
	defer func() { _ = file.Close() }()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return c, fmt.Errorf("it cannot be inflated: %w", err)
	}
	c.checkImplied("/")
	var raw []byte
	for entries := json.NewDecoder(plain); ctx.Err() == nil; {
		var entry tarsplit.Entry
		if err := entries.Decode(&entry); err == io.EOF {
			break
		} else if err != nil {
			return c, err
		}
		if entry.Type == tarsplit.SegmentType {
			c.sum.Hash().Write(entry.Payload)
			raw = append(raw, entry.Payload...)
			continue
		}
		// The padding of the file before precedes the header.
		head, err := tar.NewReader(bytes.NewReader(raw[len(raw)%tarBlock:])).Next()
		if err != nil {
			return c, err
		}
		raw = raw[:0]
		c.checkEntry(head, &entry)
	}
	return c, ctx.Err()
}

// place returns where the unpacker, which follows the layer's own symlinks, has put an entry.
func (c *checker) place(name string) string {
	name = path.Clean("/" + name)
	for links, end := 0, 1; !c.dirs[path.Dir(name)] && links < tree.MaxHops && end < len(name); end++ {
		if target, ok := c.symlinks[name[:end]]; ok && name[end] == '/' {
			if !path.IsAbs(target) {
				target = path.Join(path.Dir(name[:end]), target)
			}
			name, end, links = path.Join(target, name[end:]), 0, links+1
		}
	}
	return name
}

func (c *checker) note(name string) (again bool) {
	key := maphash.String(c.seed, name)
	_, again = c.seen[key]
	c.seen[key] = struct{}{}
	return again
}

// checkImplied checks a directory that may have no entry of its own, and those above it.
func (c *checker) checkImplied(dir string) {
	if c.dirs[dir] {
		return
	}
	c.dirs[dir] = true
	if c.checkImplied(path.Dir(dir)); c.note(dir) {
		return
	}
	if info, err := os.Lstat(c.file(dir)); err != nil || !info.IsDir() {
		c.faults[dir] = &fault{
			problem: host.DamageAt("", cmp.Or(err, errors.New("it is no directory"))).Problem,
			want:    &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755},
		}
		c.noteIfLink(dir)
	}
}

// noteIfLink is for a directory that is damaged.
func (c *checker) noteIfLink(dir string) {
	if _, err := os.Readlink(c.file(dir)); err == nil {
		c.linkedDirs = append(c.linkedDirs, dir)
	}
}

// file returns the real path of a name in the layer. Behind a symlink that has
// taken a directory's place nothing is ours, so there it is "", which is missing.
func (c *checker) file(name string) string {
	if slices.ContainsFunc(c.linkedDirs, func(dir string) bool { return name != dir && tree.Within(name, dir) }) {
		return ""
	}
	return c.dir + strings.TrimSuffix(name, "/")
}

// checkEntry follows the library's unpacker in what it makes of a header.
func (c *checker) checkEntry(head *tar.Header, entry *tarsplit.Entry) {
	c.parents.note(head)
	name := c.place(head.Name)
	dir, base := path.Dir(name), path.Base(name)
	c.inexact = c.inexact || head.Typeflag == tar.TypeGNUSparse || head.PAXRecords["GNU.sparse.major"]+head.PAXRecords["GNU.sparse.size"] != ""
	if name == "/" || head.Typeflag == tar.TypeXGlobalHeader {
		return
	}
	hidden, isWhiteout := strings.CutPrefix(base, archive.WhiteoutPrefix)
	c.inexact = c.inexact || isWhiteout && head.Size > 0
	if _, seen := c.seen[maphash.String(c.seed, dir)]; isWhiteout && seen && !c.dirs[dir] {
		// Nothing is made below a path that is itself deleted.
		return
	}
	c.checkImplied(dir)
	if base == archive.WhiteoutOpaqueDir {
		if _, err := unix.Lgetxattr(c.file(dir), archive.GetOverlayXattrName("opaque"), nil); err != nil {
			c.faults[dir] = cmp.Or(c.faults[dir], &fault{problem: "it no longer hides the lower layers"})
			c.faults[dir].opaque = true
		}
		return
	}
	if isWhiteout {
		name, head = path.Join(dir, hidden), &tar.Header{Typeflag: tar.TypeChar, Uid: head.Uid, Gid: head.Gid}
	} else if (head.Typeflag == tar.TypeChar || head.Typeflag == tar.TypeBlock) && unshare.IsRootless() {
		return
	}
	earlier := c.faults[name]
	if c.note(name) {
		c.inexact = c.inexact || head.Typeflag != tar.TypeDir
		delete(c.faults, name)
		delete(c.symlinks, name)
		delete(c.dirs, name)
	}
	f := fault{want: head, opaque: earlier != nil && earlier.opaque}
	switch head.Typeflag {
	case tar.TypeDir:
		c.dirs[name] = true
	case tar.TypeSymlink:
		c.symlinks[name] = head.Linkname
	case tar.TypeLink:
		c.checkLink(name, head)
		return
	case tar.TypeReg:
		if f.problem = c.checkContents(c.file(name), entry); f.problem != "" && entry.Size > 0 {
			f.contents = entry
		}
	}
	if f.problem = cmp.Or(f.problem, checkMetadata(c.file(name), head)); f.problem == "" && f.opaque {
		f.problem = earlier.problem
	}
	if f.problem != "" {
		if c.faults[name] = &f; head.Typeflag == tar.TypeDir {
			c.noteIfLink(name)
		}
	}
}

// checkLink takes a copy for a hard link, as a backup of the root may leave it.
func (c *checker) checkLink(name string, head *tar.Header) {
	target := c.place(head.Linkname)
	// The last name of a file decides its metadata.
	if f := c.faults[target]; f != nil && f.want != nil && f.want.Typeflag == tar.TypeReg {
		f.want.Mode, f.want.Uid, f.want.Gid, f.want.PAXRecords = head.Mode, head.Uid, head.Gid, head.PAXRecords
		if f.contents == nil && checkMetadata(c.file(target), f.want) == "" {
			delete(c.faults, target)
		}
	}
	if err := SameFile(c.file(name), c.file(target)); err != nil || c.faults[target] != nil {
		c.faults[name] = &fault{problem: host.DamageAt("", cmp.Or(err, errors.New("it is another name of "+target))).Problem, want: head, link: target}
	}
}

func (c *checker) checkContents(file string, entry *tarsplit.Entry) string {
	var stat unix.Stat_t
	switch err := unix.Lstat(file, &stat); {
	case err != nil:
		return host.DamageAt(file, err).Problem
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return "it is no longer a file"
	case stat.Size != entry.Size:
		return fmt.Sprintf("it has %d bytes, not %d", stat.Size, entry.Size)
	case stat.Size == 0, c.crcUpTo > 0 && stat.Size > c.crcUpTo:
		return ""
	}
	sum := c.sum.Hash()
	if c.crcUpTo > 0 {
		sum = crc64.New(tarsplit.CRCTable)
	}
	if err := readInto(sum, file, c.buffer); err != nil {
		return host.DamageAt(file, err).Problem
	}
	if c.crcUpTo > 0 && !bytes.Equal(sum.Sum(nil), entry.Payload) {
		return ErrDiffers.Error()
	}
	return ""
}

// findOthers finds what the layer's directories hold besides its entries.
func (c *checker) findOthers() {
	for dir := range c.dirs {
		file, err := openPlain(c.file(dir), unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			continue
		}
		names, _ := file.Readdirnames(0)
		_ = file.Close()
		for _, name := range names {
			if name = path.Join(dir, name); !c.note(name) {
				c.faults[name] = &fault{problem: "it is not part of the layer"}
			}
		}
	}
}
