// Package gpt reads and extends GUID partition tables for init, which has no
// outside program to do that.
package gpt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strings"
)

// Offsets in a GPT header and in a partition's entry, by the UEFI specification.
const (
	headerSize    = 12
	headerSum     = 16
	ownSector     = 24
	otherSector   = 32
	lastUsable    = 48
	entriesSector = 72
	entryCount    = 80
	entrySize     = 84
	entriesSum    = 88

	idOfPartition    = 16
	firstOfPartition = 32
	lastOfPartition  = 40

	alignment = 1 << 20
)

var (
	le         = binary.LittleEndian
	errNoTable = errors.New("the disk has no valid GUID partition table")
)

// Device is a disk or a disk image.
type Device interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// Table is the primary GPT of a disk.
type Table struct {
	disk            Device
	sector          int64
	header, entries []byte
}

func get(data []byte, at int) int64        { return int64(le.Uint64(data[at:])) }
func put(data []byte, at int, value int64) { le.PutUint64(data[at:], uint64(value)) }

// Read reads the table of a disk whose sectors have the given bytes.
func Read(disk Device, sector int64) (*Table, error) {
	t := &Table{disk: disk, sector: sector, header: make([]byte, sector)}
	if _, err := disk.ReadAt(t.header, sector); err != nil {
		return nil, err
	}
	size, each := int64(le.Uint32(t.header[headerSize:])), int64(le.Uint32(t.header[entrySize:]))
	length := int64(le.Uint32(t.header[entryCount:])) * each
	if !bytes.HasPrefix(t.header, []byte("EFI PART")) || size < 92 || size > sector || each != 128 || length > alignment/2 ||
		!bytes.Equal(t.header, sealed(t.header)) {
		return nil, errNoTable
	}
	t.entries = make([]byte, length)
	if _, err := disk.ReadAt(t.entries, get(t.header, entriesSector)*sector); err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(t.entries) != le.Uint32(t.header[entriesSum:]) {
		return nil, errNoTable
	}
	return t, nil
}

// sealed returns a copy of header with its checksum right.
func sealed(header []byte) []byte {
	header = slices.Clone(header)
	le.PutUint32(header[headerSum:], 0)
	le.PutUint32(header[headerSum:], crc32.ChecksumIEEE(header[:le.Uint32(header[headerSize:])]))
	return header
}

// Number returns the number of the partition that has a PARTUUID, or 0.
func (t *Table) Number(partUUID string) int {
	return 1 + slices.IndexFunc(slices.Collect(slices.Chunk(t.entries, 128)), func(entry []byte) bool {
		id := entry[idOfPartition:firstOfPartition]
		return strings.EqualFold(partUUID, fmt.Sprintf("%08x-%04x-%04x-%x-%x", le.Uint32(id), le.Uint16(id[4:]), le.Uint16(id[6:]), id[8:10], id[10:]))
	})
}

// Extend moves the end of a partition to the end of a disk of the given bytes,
// unless another lies behind it. It returns the partition's start and length, in bytes.
func (t *Table) Extend(number int, diskSize int64) (start, length int64, err error) {
	entries := slices.Collect(slices.Chunk(t.entries, 128))
	if number < 1 || number > len(entries) {
		return 0, 0, errNoTable
	}
	own := entries[number-1]
	first, last := get(own, firstOfPartition), get(own, lastOfPartition)
	end := diskSize/t.sector - 1
	backup := end - (int64(len(t.entries))+t.sector-1)/t.sector
	wanted := backup*t.sector/alignment*alignment/t.sector - 1
	followed := slices.ContainsFunc(entries, func(other []byte) bool { return get(other, lastOfPartition) > last })
	// A gap this small is what alignment leaves.
	roomy := (wanted-last)*t.sector > alignment
	if cutOff := get(t.header, entriesSector) > last; !followed && (roomy || cutOff) {
		last = max(last, wanted)
		put(own, lastOfPartition, last)
		err = t.write(backup, end)
	}
	return first * t.sector, (last - first + 1) * t.sector, err
}

// write keeps the primary table valid at every moment, since Linux reads no
// other. Its header is one sector, so it changes at once, and it points at the
// backup's entries while its own are rewritten.
func (t *Table) write(backup, end int64) error {
	const primary = 2
	put(t.header, lastUsable, backup-1)
	le.PutUint32(t.header[entriesSum:], crc32.ChecksumIEEE(t.entries))
	header := func(own, other, entries int64) []byte {
		put(t.header, ownSector, own)
		put(t.header, otherSector, other)
		put(t.header, entriesSector, entries)
		return sealed(t.header)
	}
	// The protective MBR covers the disk with its first entry.
	const typeAt, lengthAt, protective = 450, 458, 0xee
	mbr := make([]byte, t.sector)
	if _, err := t.disk.ReadAt(mbr, 0); err != nil {
		return err
	}
	if mbr[typeAt] == protective {
		le.PutUint32(mbr[lengthAt:], uint32(min(end, math.MaxUint32)))
	}
	for _, step := range []struct {
		sector int64
		data   []byte
	}{
		{backup, t.entries},
		{end, header(end, 1, backup)},
		{0, mbr},
		{1, header(1, end, backup)},
		{primary, t.entries},
		{1, header(1, end, primary)},
	} {
		if _, err := t.disk.WriteAt(step.data, step.sector*t.sector); err != nil {
			return err
		}
		if err := t.disk.Sync(); err != nil {
			return err
		}
	}
	return nil
}
