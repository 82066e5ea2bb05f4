package delta

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

var (
	errMalformed = errors.New("it is malformed")
	errTooLarge  = errors.New("it gives more than the layer holds")
	errTooCostly = errors.New("it takes far more work than a layer of that size")
	errMismatch  = errors.New("what it makes of the files here is not the layer")
)

// Opener gives a regular file of one of a delta's Sources. The name is Clean.
// The file need only last until the next call.
type Opener func(source digest.Digest, name string) (*io.SectionReader, error)

// Reader rebuilds a layer's tar. It trusts nothing of the delta, and fails in
// place of EOF unless the tar has the layer's diff ID.
type Reader struct {
	ctx   context.Context
	delta Delta
	open  Opener
	zstd  *zstd.Decoder
	input *bufio.Reader

	frame   []byte
	columns [columns][]byte
	// malformed is set by a read past the end of a column, and by a number out of range.
	malformed bool

	layer    int
	name     string
	source   *io.SectionReader
	position int64
	// isFile is set while the source is a file of a layer, whose bytes the delta has not chosen.
	isFile bool
	// whole is what is left to give of the source, after opSame.
	whole int64
	// toGzip is what tokens still lacks, and toSave what saved does.
	tokens, saved  []byte
	toGzip, toSave int

	// size counts the tar's bytes. work is what may still be read, in bytes.
	size, limit, work int64
	sum               digest.Digester
	buffer, pending   []byte
	err               error
}

// NewReader returns the tar that stored describes, which may have up to limit bytes. The caller closes it.
func NewReader(ctx context.Context, d Delta, stored io.Reader, limit int64, open Opener) (*Reader, error) {
	plain, err := zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window), zstd.WithDecoderMaxMemory(window))
	if err != nil {
		return nil, err
	}
	return &Reader{
		ctx: ctx, delta: d, open: open, zstd: plain, input: bufio.NewReader(plain), source: inMemory(nil),
		limit: limit, work: 16*limit + 4*maxTokens, sum: digest.SHA256.Digester(), buffer: make([]byte, maxPiece+word),
	}, nil
}

func inMemory(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Close frees the reader's memory.
func (r *Reader) Close() {
	r.zstd.Close()
	if r.saved != nil {
		_ = unix.Munmap(r.saved[:MaxSaved])
	}
	r.saved, r.pending, r.err = nil, nil, io.ErrClosedPipe
}

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.pending) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.pending, r.err = r.next()
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}

// next returns the tar's next bytes, which may be none.
func (r *Reader) next() ([]byte, error) {
	piece, err := r.step()
	switch {
	case r.malformed:
		return nil, errMalformed
	case err != nil:
		return nil, err
	case r.ctx.Err() != nil:
		return nil, r.ctx.Err()
	case r.work < 0:
		return nil, errTooCostly
	}
	if r.toGzip > 0 {
		if r.toGzip -= len(piece); r.toGzip < 0 {
			return nil, errMalformed
		}
		if r.tokens = append(r.tokens, piece...); r.toGzip > 0 {
			return nil, nil
		}
		if piece, err = Gzip(r.tokens); err != nil {
			return nil, err
		}
	}
	if r.size += int64(len(piece)); r.size > r.limit {
		return nil, errTooLarge
	}
	saving := min(r.toSave, len(piece))
	r.saved, r.toSave = append(r.saved, piece[:saving]...), r.toSave-saving
	r.sum.Hash().Write(piece)
	return piece, nil
}

func (r *Reader) readFrame() error {
	if _, err := r.input.Peek(1); err == io.EOF && r.sum.Digest() != r.delta.Layer {
		return errMismatch
	} else if err != nil {
		return err
	}
	var lengths [columns]uint64
	var size uint64
	for i := range lengths {
		var err error
		if lengths[i], err = binary.ReadUvarint(r.input); err != nil || lengths[i] > maxFrame-size {
			return errMalformed
		}
		size += lengths[i]
	}
	r.frame = slices.Grow(r.frame[:0], int(size))[:size]
	if _, err := io.ReadFull(r.input, r.frame); err != nil {
		return fmt.Errorf("%w: %s", errMalformed, err.Error())
	}
	r.work -= int64(size) + BlockSize
	rest := r.frame
	for i, length := range lengths {
		r.columns[i], rest = rest[:length], rest[length:]
	}
	return nil
}

// take returns nothing if the column is too short.
func (r *Reader) take(column, size int) (data []byte) {
	if size > len(r.columns[column]) {
		r.malformed = true
		return nil
	}
	data, r.columns[column] = r.columns[column][:size], r.columns[column][size:]
	return data
}

// number returns zero in place of one that is over most.
func (r *Reader) number(column, most int) int {
	n, size := binary.Uvarint(r.columns[column])
	if size <= 0 || most < 0 || n > uint64(most) {
		r.malformed = true
		return 0
	}
	r.take(column, size)
	return int(n)
}

func (r *Reader) signed(column int) int64 {
	n, size := binary.Varint(r.columns[column])
	if size <= 0 {
		r.malformed = true
		return 0
	}
	r.take(column, size)
	return n
}

// step carries out one instruction.
func (r *Reader) step() ([]byte, error) {
	if r.whole > 0 {
		size := min(r.whole, maxPiece)
		r.whole -= size
		return r.copy(int(size), 0)
	}
	if len(r.columns[colOps]) == 0 {
		return nil, r.readFrame()
	}
	switch op := r.number(colOps, math.MaxInt8); op {
	case opLiteral:
		return r.take(colLiterals, r.number(colOps, maxPiece)), nil
	case opCopy:
		r.position += r.signed(colOps)
		return r.copy(r.number(colOps, maxPiece), r.number(colOps, maxPiece))
	case opBlock, opHeader, opSame:
		return r.block(op)
	case opLayer:
		r.layer = r.number(colOps, len(r.delta.Sources)-1)
	case opOpen:
		if name := r.take(colHeaders, r.number(colOps, maxName)); len(name) > 0 {
			return nil, r.openFile(Clean(string(name)))
		}
		return nil, r.openFile(r.name)
	case opTokens:
		return nil, r.openTokens()
	case opGzip:
		r.tokens, r.toGzip = r.tokens[:0], r.number(colOps, maxTokens)
		r.work -= int64(r.toGzip)
	case opSave:
		return nil, r.save(r.number(colOps, MaxSaved-len(r.saved)))
	case opOpenSaved:
		r.source, r.position, r.isFile = inMemory(r.saved), 0, false
	default:
		r.malformed = true
	}
	return nil, nil
}

func (r *Reader) block(op int) ([]byte, error) {
	piece := r.buffer[:Padding(r.size)+BlockSize]
	clear(piece)
	b := (*block)(piece[len(piece)-BlockSize:])
	if copy(b[:], r.take(colHeaders, BlockSize)); op == opBlock {
		return piece, nil
	}
	if r.name = b.name(); op == opSame {
		if err := r.openFile(r.name); err != nil {
			return nil, err
		}
		r.whole = r.source.Size()
		b.setSize(r.whole)
	}
	b.setSum()
	return piece, nil
}

func (r *Reader) openFile(name string) error {
	if r.layer >= len(r.delta.Sources) {
		return errMalformed
	}
	source, err := r.open(r.delta.Sources[r.layer], name)
	if err != nil {
		return err
	}
	r.source, r.position, r.isFile, r.work = source, 0, true, r.work-BlockSize
	return nil
}

func (r *Reader) openTokens() error {
	// A gzip file can be made to take minutes, by its Huffman tables alone.
	if !r.isFile {
		return errMalformed
	}
	if r.source.Size() > MaxGzip {
		return errMismatch
	}
	file := make([]byte, r.source.Size())
	if err := r.readAt(file, 0); err != nil {
		return err
	}
	tokens, ok := Tokens(file)
	if !ok {
		return errMismatch
	}
	r.source, r.isFile, r.work = inMemory(tokens), false, r.work-int64(len(file)+len(tokens))
	return nil
}

func (r *Reader) readAt(p []byte, offset int64) error {
	if n, err := r.source.ReadAt(p, offset); n == len(p) {
		return nil
	} else if err != io.EOF {
		return err
	}
	return errMismatch
}

// save keeps its bytes outside the heap, which the collector would let grow by as much again.
func (r *Reader) save(size int) (err error) {
	if r.toSave = size; r.saved == nil {
		r.saved, err = unix.Mmap(-1, 0, MaxSaved, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		r.saved = r.saved[:0]
	}
	return err
}

func (r *Reader) copy(size, corrections int) ([]byte, error) {
	if err := r.readAt(r.buffer[:size], r.position); err != nil {
		return nil, err
	}
	r.position += int64(size)
	for at := 0; corrections > 0; corrections-- {
		if at += r.number(colGaps, size-1-at); r.malformed {
			break
		}
		// The buffer has room for a word that begins in the last bytes.
		binary.LittleEndian.PutUint32(r.buffer[at:], binary.LittleEndian.Uint32(r.buffer[at:])+uint32(r.signed(colSums)))
		at += word
	}
	return r.buffer[:size], nil
}
