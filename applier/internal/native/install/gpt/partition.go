package gpt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Partition is a partition as the running kernel knows it.
type Partition struct {
	// Device and Disk are in /dev.
	Device, Disk string
	Number       int
	// Start and Length are in bytes.
	Start, Length int64
	sector        int64
}

// PartitionAt reads the partition that has the given directory in sysfs.
func PartitionAt(sysfs string) (Partition, error) {
	sysfs, err := filepath.EvalSymlinks(sysfs)
	if err != nil {
		return Partition{}, err
	}
	number, err := readNumber(sysfs + "/partition")
	if err != nil {
		return Partition{}, fmt.Errorf("%s is no partition: %w", filepath.Base(sysfs), err)
	}
	// Sysfs counts in 512 bytes, whatever a sector is.
	start, errStart := readNumber(sysfs + "/start")
	length, errLength := readNumber(sysfs + "/size")
	sector, errSector := readNumber(filepath.Dir(sysfs) + "/queue/logical_block_size")
	return Partition{deviceOf(sysfs), deviceOf(filepath.Dir(sysfs)), int(number), start * 512, length * 512, sector}, errors.Join(errStart, errLength, errSector)
}

// OpenDisk opens the partition's disk, and reads its table.
func (p Partition) OpenDisk(flag int) (*os.File, *Table, error) {
	disk, err := os.OpenFile(p.Disk, flag, 0)
	if err != nil {
		return nil, nil, err
	}
	table, err := Read(disk, p.sector)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", p.Disk, err), disk.Close())
	}
	return disk, table, nil
}

// Find returns the device that has a PARTUUID, where udev has made no link to it.
func Find(partUUID string) (string, error) {
	all, _ := filepath.Glob("/sys/class/block/*/partition")
	for _, name := range all {
		p, err := PartitionAt(filepath.Dir(name))
		if err != nil {
			continue
		}
		if disk, table, err := p.OpenDisk(os.O_RDONLY); err == nil {
			_ = disk.Close()
			if table.Number(partUUID) == p.Number {
				return p.Device, nil
			}
		}
	}
	return "", fmt.Errorf("no disk has the partition %s", partUUID)
}

func deviceOf(sysfs string) string {
	return "/dev/" + strings.ReplaceAll(filepath.Base(sysfs), "!", "/")
}

func readNumber(name string) (int64, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}
