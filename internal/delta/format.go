// Package delta is the format in which a layer's tar is described by the files of
// other layers, and the way to find such deltas beside an image.
//
// A delta is one zstd stream of frames. A frame is the lengths of its columns and
// then their bytes. The first column holds instructions, which take their data
// from the others: like data lies together, and compresses better. Numbers are
// varints.
package delta

import (
	"bytes"
	"fmt"
	"path"
)

// The columns of a frame.
const (
	colOps = iota
	// colHeaders has tar headers and names.
	colHeaders
	// colGaps and colSums have a copy's corrections: the distance from the last one,
	// and what to add to the 32-bit word there. Code that has moved differs from its
	// former self in its addresses, and by few distinct amounts.
	colGaps
	colSums
	colLiterals
	columns
)

// The instructions, with their arguments.
const (
	// opLiteral LENGTH gives bytes as they are.
	opLiteral = iota
	// opCopy SEEK LENGTH CORRECTIONS gives bytes of the source.
	opCopy
	// opBlock pads the tar to a whole block, and gives one more.
	opBlock
	// opHeader is opBlock for a header that lacks its checksum.
	opHeader
	// opSame is opHeader for one that lacks its size too, followed by the file of that name in the current layer.
	opSame
	// opLayer INDEX chooses the current layer.
	opLayer
	// opOpen LENGTH makes a file of the current layer the source. No name means that of the last header.
	opOpen
	// opTokens replaces the source, a gzip file of a layer, by its tokens.
	opTokens
	// opGzip LENGTH takes the next bytes for tokens, and gives their gzip file.
	opGzip
	// opSave LENGTH adds the next bytes of the tar to the saved ones.
	opSave
	// opOpenSaved makes the saved bytes the source.
	opOpenSaved
)

// These bound the memory that reading a delta takes.
const (
	// MaxSaved is the most that a delta may save for a second use.
	MaxSaved = 24 << 20
	// MaxGzip is the largest gzip file that is turned into tokens.
	MaxGzip   = 2 << 20
	maxTokens = 4 << 20
	window    = 2 << 20
	maxFrame  = 2 << 20
	// maxPiece is the most that one instruction gives.
	maxPiece = 256 << 10
	maxName  = 4096
)

// BlockSize is that of a tar.
const BlockSize = 512

// word is the size of a correction.
const word = 4

// block is a tar header, or any other block.
type block [BlockSize]byte

func (b *block) sizeField() []byte { return b[124:136] }
func (b *block) sumField() []byte  { return b[148:156] }

func (b *block) setSize(size int64) { copy(b.sizeField(), fmt.Sprintf("%011o\x00", size)) }

func (b *block) setSum() {
	copy(b.sumField(), "        ")
	sum := 0
	for _, c := range b {
		sum += int(c)
	}
	copy(b.sumField(), fmt.Sprintf("%06o\x00", sum))
}

// name is the entry's name, unless an earlier block has a longer one.
func (b *block) name() string {
	text := func(field []byte) string {
		field, _, _ = bytes.Cut(field, []byte{0})
		return string(field)
	}
	if string(b[257:263]) == "ustar\x00" {
		return Clean(text(b[345:500]) + "/" + text(b[:100]))
	}
	return Clean(text(b[:100]))
}

// Clean returns the name by which a delta knows a tar entry. It cannot lead upwards.
func Clean(name string) string { return path.Clean("/" + name)[1:] }

// Padding returns what follows size bytes of a tar, up to a whole block.
func Padding(size int64) int { return int(-size & (BlockSize - 1)) }
