//go:build faults

package faults_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// disks are a root filesystem and a boot partition.
type disks [2]disk

// disk is a sparse file.
type disk struct {
	size    int64
	extents map[int64][]byte
}

func readDisk(t *testing.T, name string) disk {
	t.Helper()
	file, err := os.Open(name)
	testkit.Must(t, err)
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd)
	testkit.Must(t, err)
	d := disk{size, map[int64][]byte{}}
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return d
		}
		testkit.Must(t, err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		testkit.Must(t, err)
		d.extents[start] = make([]byte, end-start)
		_, err = file.ReadAt(d.extents[start], start)
		testkit.Must(t, err)
	}
}

func (d disk) write(t *testing.T, name string) {
	t.Helper()
	file, err := os.Create(name)
	testkit.Must(t, err)
	for start, data := range d.extents {
		_, err := file.WriteAt(data, start)
		testkit.Must(t, err)
	}
	testkit.Must(t, errors.Join(file.Truncate(d.size), file.Close()))
}

// mountOptions take away what ext4 does for programs that forget to sync, and
// leave the journal's commits to the test.
const mountOptions = "loop,noauto_da_alloc,commit=3600,noinit_itable"

func blankDisks(t *testing.T) (blank disks) {
	t.Helper()
	dir := testkit.Mount(t, "tmpfs", "")
	for i, size := range []string{"8m", "3m"} {
		file := filepath.Join(dir, size)
		testkit.Run(t, testkit.NeedProgram(t, "mkfs.ext4"), "-q", "-b", "1024", "-I", "256", "-N", "800", "-m", "0",
			"-O", "has_journal,^resize_inode", "-E", "lazy_itable_init=0", file, size).Want(t, 0)
		blank[i] = readDisk(t, file)
	}
	return blank
}

// machine is a host whose two filesystems are on loop devices.
type machine struct {
	*rig.Host
	t             *testing.T
	files, mounts [2]string
}

// powerOn mounts a copy of the disks, which replays their journals.
func powerOn(t *testing.T, from disks) *machine {
	t.Helper()
	dir := testkit.Mount(t, "tmpfs", "")
	root := filepath.Join(dir, "root")
	m := &machine{Host: rig.HostAt(t, root), t: t, mounts: [2]string{root, root + "/boot"}}
	for i, data := range from {
		m.files[i] = filepath.Join(dir, filepath.Base(m.mounts[i])+".img")
		data.write(t, m.files[i])
		testkit.Must(t, os.MkdirAll(m.mounts[i], 0o755))
		testkit.Run(t, "mount", "-t", "ext4", "-o", mountOptions, m.files[i], m.mounts[i]).Want(t, 0)
	}
	return m
}

// cutPower returns what has reached the disks. A filesystem whose journal is
// committed first has every name, and lacks the data that nobody synced.
func (m *machine) cutPower(commit [2]bool) (left disks) {
	m.t.Helper()
	for i, mount := range m.mounts {
		if commit[i] {
			// Syncing one changed inode commits the changes to all others.
			own := filepath.Join(mount, "lost+found")
			testkit.Must(m.t, os.Chmod(own, 0o700))
			testkit.Must(m.t, durable.SyncDir(own))
		}
		left[i] = readDisk(m.t, m.files[i])
	}
	return left
}

// powerOff returns the disks with all that was written.
func (m *machine) powerOff() disks {
	m.t.Helper()
	m.Shutdown()
	for _, mount := range m.mounts {
		testkit.Must(m.t, durable.SyncFS(mount))
	}
	return m.cutPower([2]bool{})
}
