package delta

import (
	"archive/tar"
	"bufio"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"

	format "github.com/hostlayer/hostlayer/internal/delta"
)

// content identifies a file's bytes. Two that are mistaken for one cost a host a plain pull, and no more.
type content struct {
	size int64
	hash uint64
}

var seed = maphash.MakeSeed()

// file is a range of an archive: a regular file that is not empty, or a part of one.
type file struct {
	content
	in     *archive
	name   string
	offset int64
}

func (f *file) read(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := f.in.spool.ReadAt(data, f.offset+offset)
	return data, err
}

// archive is a layer's tar, in a temporary file that has no name.
type archive struct {
	diffID digest.Digest
	tier   int
	spool  *os.File
	size   int64
	// files are in the tar's order.
	files []*file
	// unpacked has those that a host finds under their names.
	unpacked map[string]*file
}

func newTemp(dir string) (*os.File, error) {
	temp, err := os.CreateTemp(dir, "hostlayer-delta-")
	if err != nil {
		return nil, err
	}
	return temp, os.Remove(temp.Name())
}

// counter counts what is written.
type counter struct {
	to    io.Writer
	count int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.count += int64(len(p))
	return c.to.Write(p)
}

// fill reads the tar, in place of what an earlier try has left.
func (a *archive) fill(stream io.Reader) error {
	a.files, a.unpacked = nil, map[string]*file{}
	spool := bufio.NewWriterSize(io.NewOffsetWriter(a.spool, 0), 256<<10)
	copied := &counter{to: spool}
	stream = io.TeeReader(stream, copied)
	buffer, links := make([]byte, 128<<10), map[string]bool{}
	for entries := tar.NewReader(stream); ; {
		head, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		f := &file{in: a, name: format.Clean(head.Name), offset: copied.count}
		delete(a.unpacked, f.name)
		if head.Typeflag == tar.TypeSymlink {
			links[f.name] = true
		}
		// A sparse file is not in the tar as it is on a host.
		if head.Typeflag != tar.TypeReg || head.Size == 0 || head.PAXRecords["GNU.sparse.major"]+head.PAXRecords["GNU.sparse.size"] != "" {
			continue
		}
		var sum maphash.Hash
		sum.SetSeed(seed)
		if f.size, err = io.CopyBuffer(&sum, entries, buffer); err != nil {
			return err
		}
		f.hash, a.files = sum.Sum64(), append(a.files, f)
		if staysPut(f.name, links) {
			a.unpacked[f.name] = f
		}
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	a.size = copied.count
	return spool.Flush()
}

// staysPut is false for a whiteout, and for a file that the unpacker writes through a symlink.
func staysPut(name string, links map[string]bool) bool {
	const maxName = 2048
	for part := name; part != "."; part = path.Dir(part) {
		if links[part] || strings.HasPrefix(path.Base(part), ".wh.") {
			return false
		}
	}
	return len(name) <= maxName
}

// members returns the files of an uncompressed cpio archive, such as an initramfs, as far as f is one.
func (f *file) members() (all []*file, err error) {
	const headerSize, maxMember = 110, format.MaxSaved
	if f.size < 1<<16 {
		return nil, nil
	}
	for at := int64(0); at+headerSize <= f.size; at = (at + 3) &^ 3 {
		head, err := f.read(at, headerSize)
		if err != nil {
			return nil, err
		}
		// Archives may follow each other, with zeros between them.
		if zeros := slices.IndexFunc(head[:headerSize-2], func(c byte) bool { return c != 0 }); zeros != 0 && at > 0 {
			if zeros < 0 {
				zeros = headerSize - 2
			}
			at += int64(zeros)
			continue
		}
		size, errSize := strconv.ParseUint(string(head[54:62]), 16, 32)
		nameSize, errName := strconv.ParseUint(string(head[94:102]), 16, 32)
		start := (at + headerSize + int64(nameSize) + 3) &^ 3
		if at = start + int64(size); string(head[:5]) != "07070" || errSize != nil || errName != nil || at > f.size {
			break
		}
		if size == 0 || size > maxMember {
			continue
		}
		data, err := f.read(start, int64(size))
		if err != nil {
			return nil, err
		}
		all = append(all, &file{content: content{int64(size), maphash.Bytes(seed, data)}, in: f.in, offset: f.offset + start})
	}
	return all, nil //nolint:nilerr // what is no cpio header ends the archive
}
