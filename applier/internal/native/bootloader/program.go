package bootloader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// CheckSuccessor refuses a kernel that the loader could not start, where it does
// start the named one. Boot counting is no help there: systemd-boot before
// version 258 returns to the firmware, which need not try again.
func (p Partition) CheckSuccessor(name string, k Kernel) error {
	want, err := machineOf(filepath.Join(p.KernelDir(name), kernelFile))
	if err != nil {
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
