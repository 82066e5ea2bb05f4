package base

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
)

// codecVersion changes with the encoding, and with the meaning of an entry or of
// the needs. It is part of a cache file's name, so two releases can share a cache.
const codecVersion = "v1"

// An encoded layer is the magic, a run of varints and length-prefixed strings,
// and the CRC-32C of all that.
const (
	magic = "hostlayer index " + codecVersion + "\n"
	// minEncodedEntry has a path of one byte, and every other field empty.
	minEncodedEntry = 11
	// maxEncodedSize bounds a layer's encoded index.
	maxEncodedSize = maxLayerText + maxKeptLayer + 100*maxLayerPaths
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged or of another version")
)

type encoder []byte

func (b *encoder) numbers(values ...int64) {
	for _, value := range values {
		*b = binary.AppendUvarint(*b, uint64(value))
	}
}

func (b *encoder) strings(values ...string) {
	for _, value := range values {
		b.numbers(int64(len(value)))
		*b = append(*b, value...)
	}
}

func (l *layer) encode() []byte {
	b := encoder(magic)
	b.strings(string(l.digest), string(l.diffID))
	b.numbers(l.needs.Bytes, l.needs.Inodes, l.needs.Tar, l.needs.Entries, int64(len(l.entries)))
	for i := range l.entries {
		e := &l.entries[i]
		b.numbers(int64(e.kind), int64(e.mode), int64(e.uid), int64(e.gid), e.size, int64(len(e.xattrs)/2))
		b.strings(e.path, e.target, e.data, e.sum)
		b.strings(e.xattrs...)
	}
	return seal(b)
}

func seal(body []byte) []byte {
	return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}

// decoder cuts its strings from one copy of the input, so loading allocates little.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) number(limit int64) int64 {
	var value int64
	for i := 0; i < len(d.rest) && i < 9; i++ {
		value |= int64(d.rest[i]&0x7f) << (7 * i)
		if d.rest[i] < 0x80 {
			if value > limit {
				break
			}
			d.rest = d.rest[i+1:]
			return value
		}
	}
	d.failed = true
	return 0
}

func (d *decoder) string(limit int64) string {
	size := int(d.number(limit))
	if size > len(d.rest) {
		d.failed = true
		return ""
	}
	text := d.rest[:size]
	d.rest = d.rest[size:]
	return text
}

// decode checks all that stacking relies on, since anyone can write a checksum.
func decode(data []byte) (*layer, error) {
	end := len(data) - crc32.Size
	if end < len(magic) || len(data) > maxEncodedSize || string(data[:len(magic)]) != magic ||
		crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errDamaged
	}
	d := decoder{rest: string(data[len(magic):end])}
	l := &layer{digest: digest.Digest(d.string(maxPath)), diffID: digest.Digest(d.string(maxPath))}
	for _, field := range []*int64{&l.needs.Bytes, &l.needs.Inodes, &l.needs.Tar, &l.needs.Entries} {
		*field = d.number(math.MaxInt64)
	}
	l.entries = make([]entry, d.number(int64(min(maxLayerPaths, len(d.rest)/minEncodedEntry))))
	text := 0
	for i := range l.entries {
		e := &l.entries[i]
		d.entry(e)
		l.kept += int64(len(e.data))
		if text += e.textSize(); d.failed || text > maxLayerText || !e.valid() {
			return nil, errDamaged
		}
	}
	if d.failed || d.rest != "" {
		return nil, errDamaged
	}
	return l, nil
}

func (d *decoder) entry(e *entry) {
	e.kind, e.mode = kind(d.number(int64(kindCount-1))), uint16(d.number(0o7777))
	e.uid, e.gid = uint32(d.number(math.MaxUint32)), uint32(d.number(math.MaxUint32))
	e.size = d.number(maxFileSize)
	pairs := d.number(int64(min(len(d.rest)/2, 1<<20)))
	e.path, e.target, e.data, e.sum = d.string(maxPath+1), d.string(maxPath+1), d.string(maxKeptFile), d.string(64)
	for range 2 * pairs {
		e.xattrs = append(e.xattrs, d.string(1<<20))
	}
}

func (e *entry) valid() bool {
	return isClean(e.path) && (e.kind != kindHardLink || isClean(e.target)) &&
		(e.path != "/" || e.kind == kindDir || e.kind == kindOpaque) &&
		(e.data == "" || e.hasData()) && (e.sum == "" || digest.SHA256.Validate(e.sum) == nil)
}

func isClean(name string) bool {
	if !path.IsAbs(name) || strings.Count(name, "/") > maxDepth {
		return false
	}
	// Cleaning every name would take half the time of a load.
	suspect := strings.Contains(name, "/.") || strings.Contains(name, "//") || strings.HasSuffix(name, "/")
	return !suspect || path.Clean(name) == name
}
