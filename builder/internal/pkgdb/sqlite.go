package pkgdb

import (
	"bytes"
	"encoding/binary"
)

// sqlite reads the rows of a table in SQLite's file format. A library would take a
// file on disk, run on untrusted bytes what the schema says, and load in every build.
type sqlite struct {
	file []byte
	// usable is pageSize without the bytes that each page reserves.
	pageSize, usable uint64
	// unread bounds the work, whatever loops the file has.
	unread int
}

const (
	fileHeaderSize = 100
	interiorPage   = 5
	leafPage       = 13
)

func openSQLite(file []byte) (*sqlite, error) {
	if len(file) < fileHeaderSize || !bytes.HasPrefix(file, []byte("SQLite format 3\x00")) {
		return nil, errDamaged
	}
	// 1 stands for 65,536.
	size := uint64(file[16])<<8 | uint64(file[17])<<16
	if size < 512 {
		return nil, errDamaged
	}
	return &sqlite{file: file, pageSize: size, usable: size - uint64(file[20]), unread: 2 * len(file)}, nil
}

// eachRow gives each column's bytes as they are stored. A row has at least one.
func (db *sqlite) eachRow(table string, visit func(columns [][]byte) error) error {
	// The schema is the table at page 1: type, name, table, root page and SQL.
	var root uint32
	err := db.walk(1, func(columns [][]byte) error {
		if len(columns) > 3 && string(columns[0]) == "table" && string(columns[1]) == table {
			for _, b := range columns[3] {
				root = root<<8 | uint32(b)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return db.walk(root, visit)
}

func (db *sqlite) page(number uint32) ([]byte, error) {
	_, rest, _ := cut(db.file, (uint64(number)-1)*db.pageSize)
	page, _, ok := cut(rest, db.usable)
	if db.unread -= len(page); !ok || db.unread < 0 {
		return nil, errDamaged
	}
	return page, nil
}

// walk visits the rows of a B-tree, in no order.
func (db *sqlite) walk(root uint32, visit func([][]byte) error) error {
	for queue := []uint32{root}; len(queue) > 0; queue = queue[1:] {
		page, err := db.page(queue[0])
		if err != nil {
			return err
		}
		header := page
		if queue[0] == 1 {
			header = page[fileHeaderSize:]
		}
		offsets := header[8:]
		if header[0] == interiorPage {
			queue, offsets = append(queue, binary.BigEndian.Uint32(offsets)), offsets[4:]
		}
		offsets, _, ok := cut(offsets, 2*uint64(binary.BigEndian.Uint16(header[3:])))
		if !ok || header[0] != interiorPage && header[0] != leafPage {
			return errDamaged
		}
		for ; len(offsets) > 0; offsets = offsets[2:] {
			_, cell, _ := cut(page, uint64(binary.BigEndian.Uint16(offsets)))
			if len(cell) < 4 {
				return errDamaged
			}
			if header[0] == interiorPage {
				queue = append(queue, binary.BigEndian.Uint32(cell))
			} else if err := db.row(cell, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// row reads a leaf's cell: the record's size, the row's ID, as much of the record
// as the format keeps in the page, and the number of the page that has more.
func (db *sqlite) row(cell []byte, visit func([][]byte) error) error {
	size, cell := varint(cell)
	_, cell = varint(cell)
	local := size
	if most, least := db.usable-35, (db.usable-12)*32/255-23; size > most {
		if local = least + (size-least)%(db.usable-4); local > most {
			local = least
		}
	}
	record, next, ok := cut(cell, local)
	if db.unread -= len(record); !ok || db.unread < 0 || local < size && len(next) < 4 {
		return errDamaged
	}
	for uint64(len(record)) < size {
		var err error
		if next, err = db.page(binary.BigEndian.Uint32(next)); err != nil {
			return err
		}
		record = append(record, next[4:]...)
	}
	columns := splitRecord(record[:size])
	if columns == nil {
		return errDamaged
	}
	return visit(columns)
}

// splitRecord reads a header of types, each of which implies a size, and the
// values after it. It returns nil for a damaged record.
func splitRecord(record []byte) (columns [][]byte) {
	// maxColumns is SQLite's own default limit.
	const maxColumns = 2000
	size, _ := varint(record)
	types, values, ok := cut(record, size)
	for _, types = varint(types); ok && len(types) > 0; {
		var kind uint64
		if kind, types = varint(types); kind < 12 {
			size = [12]uint64{0, 1, 2, 3, 4, 6, 8, 8}[kind]
		} else {
			size = (kind - 12) / 2
		}
		var value []byte
		if value, values, ok = cut(values, size); !ok || len(columns) == maxColumns {
			return nil
		}
		columns = append(columns, value)
	}
	return columns
}

// varint reads seven bits from each byte, the highest first, and all eight of a ninth.
func varint(data []byte) (value uint64, rest []byte) {
	for i, b := range data {
		if i == 8 {
			return value<<8 | uint64(b), data[i+1:]
		}
		if value = value<<7 | uint64(b&0x7f); b < 0x80 {
			return value, data[i+1:]
		}
	}
	return value, nil
}
