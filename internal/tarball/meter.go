package tarball

import (
	"archive/tar"
	"path"

	"github.com/hostlayer/hostlayer/layers"
)

const (
	blockSize = 4096
	// ext4 keeps a shorter symlink's text in the inode.
	inlineSymlink = 60
	// What ext4 spends on a directory entry besides its name, with padding.
	direntOverhead = 12
)

// Blocks rounds size up to whole filesystem blocks.
func Blocks(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

// Meter works out what a tar stream takes once it is unpacked. Write the stream
// to it, and Count each header.
type Meter struct {
	needs layers.LayerNeeds
	// dirs holds the bytes of entries in each directory, implied ones included.
	dirs map[string]int64
}

// Write counts the stream's length.
func (m *Meter) Write(p []byte) (int, error) {
	m.needs.Tar += int64(len(p))
	return len(p), nil
}

// Count adds one entry.
func (m *Meter) Count(head *tar.Header) {
	m.needs.Entries++
	name := path.Clean("/" + head.Name)
	if head.Typeflag == tar.TypeDir {
		m.addDir(name)
		return
	}
	m.addName(name)
	if head.Typeflag == tar.TypeLink {
		return
	}
	m.needs.Inodes++
	m.needs.Bytes += Blocks(head.Size)
	if len(head.Linkname) >= inlineSymlink {
		m.needs.Bytes += blockSize
	}
}

func (m *Meter) addDir(dir string) {
	if _, known := m.dirs[dir]; known {
		return
	}
	if m.dirs == nil {
		m.dirs = map[string]int64{}
	}
	m.dirs[dir] = 2 * direntOverhead
	if dir != "/" {
		m.addName(dir)
	}
}

func (m *Meter) addName(name string) {
	dir := path.Dir(name)
	m.addDir(dir)
	m.dirs[dir] += int64(len(name)-len(dir)) + direntOverhead
}

// Needs returns the total so far.
func (m *Meter) Needs() layers.LayerNeeds {
	needs := m.needs
	for _, size := range m.dirs {
		if size > blockSize {
			// An indexed directory has a root block, and leaves as little as half full.
			size = blockSize + 2*size
		}
		needs.Bytes += Blocks(size)
		needs.Inodes++
	}
	return needs
}

// FileUsage is the room that a file of that size takes.
func FileUsage(size int64) layers.Usage { return layers.Usage{Bytes: Blocks(size), Inodes: 1} }

// DirUsage is the room that so many small directories take.
func DirUsage(count int64) layers.Usage { return layers.Usage{Bytes: count * Blocks(1), Inodes: count} }
