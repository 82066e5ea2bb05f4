package bootloader

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/durable"
)

const (
	ownDir        = "hostlayer"
	kernelPrefix  = "kernel-"
	kernelFile    = "vmlinuz"
	initramfsFile = "initrd"
)

// KernelName names a kernel and its initramfs by their SHA-256 sums, in hex.
// The second is empty where there is no initramfs.
func KernelName(kernelSum, initramfsSum string) string {
	sum := sha256.Sum256([]byte(kernelSum + " " + initramfsSum))
	return kernelPrefix + hex.EncodeToString(sum[:16])
}

// Kernel is the files of an unpacked image that the loader starts.
type Kernel struct {
	// Initramfs may be empty.
	Image, Initramfs string
}

// Name reads both files and returns their KernelName.
func (k Kernel) Name() (string, error) {
	var sums [2]string
	for i, name := range []string{k.Image, k.Initramfs} {
		if name == "" {
			continue
		}
		hash := sha256.New()
		if err := copyFrom(hash, name); err != nil {
			return "", err
		}
		sums[i] = hex.EncodeToString(hash.Sum(nil))
	}
	return KernelName(sums[0], sums[1]), nil
}

// Size returns the bytes of both files.
func (k Kernel) Size() int64 {
	var size int64
	for _, name := range []string{k.Image, k.Initramfs} {
		if info, err := os.Stat(name); err == nil {
			size += info.Size()
		}
	}
	return size
}

// KernelDir returns the directory of a named kernel.
func (p Partition) KernelDir(name string) string { return filepath.Join(p.Dir, ownDir, name) }

// HasKernel reports whether the named kernel is whole. Its image is written
// last and removed first, so it vouches for the initramfs.
func (p Partition) HasKernel(name string) bool {
	return exists(filepath.Join(p.KernelDir(name), kernelFile))
}

// AddKernel copies k to the partition, unless it is there.
func (p Partition) AddKernel(name string, k Kernel) error {
	if p.HasKernel(name) {
		return nil
	}
	if err := p.makeDir(filepath.Join(ownDir, name)); err != nil {
		return err
	}
	for _, file := range p.copies(name, k) {
		if err := install(file.to, file.from, file.mode); err != nil {
			return err
		}
	}
	return nil
}

// Kernels returns the names of all kernels, the unfinished too.
func (p Partition) Kernels() ([]string, error) {
	dirs, err := os.ReadDir(filepath.Join(p.Dir, ownDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, dir := range dirs {
		if strings.HasPrefix(dir.Name(), kernelPrefix) {
			names = append(names, dir.Name())
		}
	}
	return names, err
}

// RemoveKernel deletes a kernel that no entry names any more.
func (p Partition) RemoveKernel(name string) error {
	if err := durable.Remove(filepath.Join(p.KernelDir(name), kernelFile)); err != nil {
		return err
	}
	return os.RemoveAll(p.KernelDir(name))
}

func install(to, from string, mode fs.FileMode) error {
	return durable.Write(to, mode, func(w io.Writer) error { return copyFrom(w, from) })
}

func copyFrom(w io.Writer, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return errors.Join(err, file.Close())
}

// CheckSuccessor refuses a kernel that the loader could not start, where it does
// start the named one. Boot counting is no help there: systemd-boot before
// version 258 returns to the firmware, which need not try again.
func (p Partition) CheckSuccessor(name string, k Kernel) error {
	want, err := machineOf(filepath.Join(p.KernelDir(name), kernelFile))
	if errors.Is(err, syscall.EIO) {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // Another kind of loader has other kinds of kernel.
	}
	got, err := machineOf(k.Image)
	if err == nil && got != want {
		err = errors.New("it is for another processor")
	}
	if err != nil {
		return fmt.Errorf("the boot loader could not start its kernel, since %w: repair the base image", err)
	}
	return nil
}

// machineOf returns the processor type of a whole EFI program. The offsets are those of PE/COFF.
func machineOf(name string) (uint16, error) {
	file, err := os.Open(name)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	var short bool
	read := func(at int64) uint32 {
		var word [4]byte
		_, err := file.ReadAt(word[:], at)
		short = short || err != nil
		return binary.LittleEndian.Uint32(word[:])
	}
	const dosMagic, peMagic, sectionSize = 0x5a4d, 0x4550, 40
	header := int64(read(0x3c))
	if uint16(read(0)) != dosMagic || read(header) != peMagic {
		return 0, errors.New("it is no EFI program")
	}
	sections := header + 24 + int64(uint16(read(header+20)))
	for i := range int64(uint16(read(header + 6))) {
		if size := read(sections + i*sectionSize + 16); size >= 4 {
			read(int64(read(sections+i*sectionSize+20)) + int64(size) - 4)
		}
	}
	if short {
		return 0, errors.New("it is cut short")
	}
	return uint16(read(header + 4)), nil
}
