package pkgdb

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// The tags of an rpm header that name a package.
const (
	tagName    = 1000
	tagVersion = 1001
	tagRelease = 1002
	tagEpoch   = 1003
	tagArch    = 1022
)

// appendHeader adds the package of an rpm header: the number of its entries, the
// size of their values, the entries, and the values.
func appendHeader(packages []Package, header []byte) ([]Package, error) {
	const entrySize = 16
	if len(header) < 8 {
		return nil, errDamaged
	}
	entries, values, ok := cut(header[8:], uint64(binary.BigEndian.Uint32(header))*entrySize)
	if !ok {
		return nil, errDamaged
	}
	at := map[uint32][]byte{}
	for ; len(entries) > 0; entries = entries[entrySize:] {
		_, at[binary.BigEndian.Uint32(entries)], _ = cut(values, uint64(binary.BigEndian.Uint32(entries[8:])))
	}
	text := func(tag uint32) string {
		value, _, _ := bytes.Cut(at[tag], []byte{0})
		return string(value)
	}
	p := Package{Name: text(tagName), Version: text(tagVersion) + "-" + text(tagRelease), Architecture: "." + text(tagArch)}
	if epoch := at[tagEpoch]; len(epoch) >= 4 {
		p.Version = fmt.Sprintf("%d:%s", binary.BigEndian.Uint32(epoch), p.Version)
	}
	switch p.Name {
	case "":
		return nil, errDamaged
	case "gpg-pubkey": // A key that rpm has imported.
		return packages, nil
	}
	return append(packages, p), nil
}

// parseSQLite reads the format of Fedora, and of RHEL from 9 on.
func parseSQLite(file []byte) (packages []Package, err error) {
	db, err := openSQLite(file)
	if err != nil {
		return nil, err
	}
	err = db.eachRow("Packages", func(columns [][]byte) (err error) {
		packages, err = appendHeader(packages, columns[len(columns)-1])
		return err
	})
	return packages, err
}

// parseNDB reads SUSE's format: pages of slots, each with the place of one header.
func parseNDB(file []byte) (packages []Package, err error) {
	const pageSize, blockSize, firstSlot = 4096, 16, 32
	number := func(b []byte, i int) uint64 { return uint64(binary.LittleEndian.Uint32(b[4*i:])) }
	if len(file) < firstSlot || !bytes.HasPrefix(file, []byte("RpmP\x00\x00\x00\x00")) {
		return nil, errDamaged
	}
	slots, _, ok := cut(file, number(file, 3)*pageSize)
	if !ok || len(slots) == 0 {
		return nil, errDamaged
	}
	// Slots that share a header could make the work quadratic.
	unread := len(file)
	for slots = slots[firstSlot:]; len(slots) > 0; slots = slots[blockSize:] {
		if number(slots, 1) == 0 {
			continue
		}
		_, blob, _ := cut(file, number(slots, 2)*blockSize)
		if len(blob) < blockSize || !bytes.HasPrefix(blob, []byte("BlbS")) {
			return nil, errDamaged
		}
		header, _, _ := cut(blob[blockSize:], number(blob, 3))
		if unread -= len(header); unread < 0 {
			return nil, errDamaged
		}
		if packages, err = appendHeader(packages, header); err != nil {
			return nil, err
		}
	}
	return packages, nil
}

// cut splits data after size bytes, if it has as many.
func cut(data []byte, size uint64) (head, rest []byte, ok bool) {
	if size > uint64(len(data)) {
		return nil, nil, false
	}
	return data[:size:size], data[size:], true
}
