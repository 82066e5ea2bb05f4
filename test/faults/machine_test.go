//go:build faults

package faults_test

import (
	"sync"

	"github.com/moby/sys/mountinfo"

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

// makeFAT makes a FAT32 with the fewest clusters that it may have.
func makeFAT(t *testing.T, file string) string {
	t.Helper()
	testkit.Run(t, testkit.NeedProgram(t, "mkfs.vfat"), "-C", "-F", "32", "-s", "1", file, "34000").Want(t, 0)
	return file
}

var bootType struct {
	sync.Once
	name string
}

// bootFilesystem is FAT where the kernel can mount that, and ext4 elsewhere.
func bootFilesystem(t *testing.T) string {
	t.Helper()
	bootType.Do(func() {
		bootType.name = "ext4"
		dir := testkit.Scratch(t)
		if testkit.Run(t, "mount", "-t", "vfat", "-o", "loop", makeFAT(t, filepath.Join(t.TempDir(), "fat")), dir).Code == 0 {
			bootType.name = "vfat"
			testkit.Unmount(t, dir)
		}
	})
	return bootType.name
}

func blankDisks(t *testing.T) (blank disks) {
	t.Helper()
	dir := testkit.Mount(t, "tmpfs", "")
	for i, size := range []string{"8m", "3m"} {
		file := filepath.Join(dir, size)
		if i == 1 && bootFilesystem(t) == "vfat" {
			blank[i] = readDisk(t, makeFAT(t, file))
			continue
		}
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
		fstype, options := "ext4", mountOptions
		if i == 1 && bootFilesystem(t) == "vfat" {
			fstype, options = "vfat", "loop,umask=0077"
		}
		testkit.Run(t, "mount", "-t", fstype, "-o", options, m.files[i], m.mounts[i]).Want(t, 0)
	}
	return m
}

// cutPower returns what has reached the disks. A filesystem whose journal is
// committed first has every name, and lacks the data that nobody synced.
func (m *machine) cutPower(commit [2]bool) (left disks) {
	m.t.Helper()
	for i, mount := range m.mounts {
		if commit[i] && i == 1 && bootFilesystem(m.t) == "vfat" {
			// FAT has no journal. This writes its tables and directories, and no file's data.
			device, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(mount))
			testkit.Must(m.t, err)
			testkit.Must(m.t, durable.SyncDir(device[0].Source))
		} else if commit[i] {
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
