package delta

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Writer writes a delta. Its methods describe the tar from start to end, and Close returns their first error.
type Writer struct {
	out     *zstd.Encoder
	err     error
	columns [columns][]byte
	// layer, name and position are what the reader has at this point.
	layer    int
	name     string
	position int64
}

// NewWriter starts a delta. The same calls give the same bytes.
func NewWriter(to io.Writer) (*Writer, error) {
	out, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(window),
		zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false))
	return &Writer{out: out}, err
}

// op ends an instruction whose data is in the columns.
func (w *Writer) op(code byte, arguments ...uint64) {
	ops := w.columns[colOps]
	ops = append(ops, code)
	for _, argument := range arguments {
		ops = binary.AppendUvarint(ops, argument)
	}
	w.columns[colOps] = ops
	size := 0
	for _, column := range w.columns {
		size += len(column)
	}
	// The next instruction fits in the other half.
	if size >= maxFrame/2 {
		w.endFrame()
	}
}

func (w *Writer) endFrame() {
	var lengths []byte
	for _, column := range w.columns {
		lengths = binary.AppendUvarint(lengths, uint64(len(column)))
	}
	_, err := w.out.Write(lengths)
	w.err = cmp.Or(w.err, err)
	for i, column := range w.columns {
		_, err := w.out.Write(column)
		// Each column gets entropy tables of its own.
		w.err, w.columns[i] = cmp.Or(w.err, err, w.out.Flush()), column[:0]
	}
}

// Close ends the delta.
func (w *Writer) Close() error {
	if len(w.columns[colOps]) > 0 {
		w.endFrame()
	}
	return cmp.Or(w.err, w.out.Close())
}

// Literal adds bytes that no source has.
func (w *Writer) Literal(data []byte) {
	for piece := range slices.Chunk(data, maxPiece) {
		w.columns[colLiterals] = append(w.columns[colLiterals], piece...)
		w.op(opLiteral, uint64(len(piece)))
	}
}

// Block adds zeros up to a whole block, and then a block that is no file's contents.
func (w *Writer) Block(data *[BlockSize]byte) {
	b, code := block(*data), byte(opBlock)
	if b.setSum(); b == *data {
		code, w.name = opHeader, b.name()
		clear(b.sumField())
	} else {
		b = *data
	}
	w.columns[colHeaders] = append(w.columns[colHeaders], b[:]...)
	w.op(code)
}

// Same adds a header, and after it all of a file of that size.
func (w *Writer) Same(header *[BlockSize]byte, layer int, name string, size int64) {
	b := block(*header)
	b.setSize(size)
	if b.setSum(); b != *header || b.name() != name {
		w.Block(header)
		w.Open(layer, name)
		w.Copy(0, size)
		return
	}
	w.choose(layer)
	clear(b.sizeField())
	clear(b.sumField())
	w.columns[colHeaders], w.name = append(w.columns[colHeaders], b[:]...), name
	w.op(opSame)
}

func (w *Writer) choose(layer int) {
	if layer != w.layer {
		w.layer = layer
		w.op(opLayer, uint64(layer))
	}
}

// Open makes a file the source. layer is an index into the delta's Sources, and name is Clean.
func (w *Writer) Open(layer int, name string) {
	if w.choose(layer); name == w.name {
		name = ""
	}
	w.columns[colHeaders], w.position = append(w.columns[colHeaders], name...), 0
	w.op(opOpen, uint64(len(name)))
}

// Gzip makes the Tokens of the file just opened the source, and takes the next size bytes for Tokens too.
func (w *Writer) Gzip(size int) {
	w.op(opTokens)
	w.op(opGzip, uint64(size))
}

// Save has the reader keep the next size bytes of the tar, behind those that it has kept before.
func (w *Writer) Save(size int64) { w.op(opSave, uint64(size)) }

// OpenSaved makes the saved bytes the source.
func (w *Writer) OpenSaved() {
	w.position = 0
	w.op(opOpenSaved)
}

// Copy adds bytes of the source as they are.
func (w *Writer) Copy(offset, size int64) {
	for end := offset + size; offset < end; offset += maxPiece {
		w.copy(offset, min(end-offset, maxPiece), 0)
	}
}

// Patch adds want, as corrections to have: as many bytes, which the source has at offset.
func (w *Writer) Patch(offset int64, have, want []byte) {
	for len(want) > 0 {
		size := min(len(want), maxPiece)
		w.copy(offset, int64(size), w.correct(have[:size], want[:size]))
		offset, have, want = offset+int64(size), have[size:], want[size:]
	}
}

func (w *Writer) correct(have, want []byte) (count int) {
	if bytes.Equal(have, want) {
		return 0
	}
	for i, last := 0, 0; i < len(want); {
		if have[i] == want[i] {
			i++
			continue
		}
		var a, b [word]byte
		copy(a[:], have[i:])
		copy(b[:], want[i:])
		sum := int32(binary.LittleEndian.Uint32(b[:]) - binary.LittleEndian.Uint32(a[:]))
		w.columns[colGaps] = binary.AppendUvarint(w.columns[colGaps], uint64(i-last))
		w.columns[colSums] = binary.AppendVarint(w.columns[colSums], int64(sum))
		i += word
		last, count = i, count+1
	}
	return count
}

func (w *Writer) copy(offset, size int64, corrections int) {
	seek := offset - w.position
	w.position = offset + size
	w.op(opCopy, uint64(seek<<1^seek>>63), uint64(size), uint64(corrections))
}
