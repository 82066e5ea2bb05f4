package delta

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

// A small edit changes all that follows it in a gzip file, but only through the
// Huffman codes (RFC 1951). Tokens are the file with those undone, and with the
// compressor's choices kept, so they give back its very bytes, whichever it was.
//
// They are the gzip header; for each block, its header's bits and its symbols; and
// the rest of the file. Both kinds of header follow their lengths. A symbol is a
// literal byte, or escape and then one of these, or a match's distance and length.
const (
	escape        = 0xff
	escapedEscape = 0x80
	escapedEnd    = 0x81
)

const endOfBlock = 256

// Tokens returns false for a file that is too large, or no gzip file.
func Tokens(file []byte) ([]byte, bool) {
	start := gzipHeaderSize(file)
	if start == 0 || len(file) > MaxGzip {
		return nil, false
	}
	out := append(binary.AppendUvarint(make([]byte, 0, 2*len(file)), uint64(start)), file[:start]...)
	in := &bitReader{data: file, at: 8 * start}
	for last := false; !last; {
		again := *in
		head, ok := readBlockHeader(in)
		if last = head.last; !ok {
			return nil, false
		}
		out = binary.AppendUvarint(out, uint64(in.at-again.at))
		for again.at < in.at {
			out = append(out, byte(again.read(min(8, in.at-again.at))))
		}
		if head.stored {
			stored := storedBlock(file[(in.at+7)/8:])
			out, in.at, ok = append(out, stored...), (in.at+7)&^7+8*len(stored), stored != nil
		} else {
			out, ok = appendSymbols(out, in, head)
		}
		if !ok {
			return nil, false
		}
	}
	out = append(out, file[(in.at+7)/8:]...)
	return out, len(out) <= maxTokens
}

// gzipHeaderSize returns 0 for a header with more than a name in it, too.
func gzipHeaderSize(file []byte) int {
	const fixed, hasName = 10, 8
	switch {
	case len(file) < fixed || string(file[:3]) != "\x1f\x8b\x08" || file[3]&^(hasName|1) != 0:
		return 0
	case file[3]&hasName != 0:
		return fixed + bytes.IndexByte(file[fixed:], 0) + 1
	}
	return fixed
}

// storedBlock returns the length, its complement and the bytes at the start of data, or nil.
func storedBlock(data []byte) []byte {
	if len(data) < 4 || len(data) < 4+int(binary.LittleEndian.Uint16(data)) {
		return nil
	}
	return data[:4+int(binary.LittleEndian.Uint16(data))]
}

func appendSymbols(out []byte, in *bitReader, head blockHeader) ([]byte, bool) {
	symbols, distances := newTable(head.symbols), newTable(head.distances)
	for len(out) <= maxTokens {
		switch symbol := symbols.read(in); {
		case symbol < 0 || symbol > 285 || in.overrun():
			return nil, false
		case symbol == endOfBlock:
			return append(out, escape, escapedEnd), true
		case symbol == escape:
			out = append(out, escape, escapedEscape)
		case symbol < escape:
			out = append(out, byte(symbol))
		default:
			length := 255
			if symbol < 285 {
				length = in.readValue(symbol-257, 2)
			}
			if symbol = distances.read(in); symbol < 0 || symbol > 29 {
				return nil, false
			}
			distance := in.readValue(symbol, 1)
			out = append(out, escape, byte(distance>>8), byte(distance), byte(length))
		}
	}
	return nil, false
}

// Gzip undoes Tokens, for any file but one with unusual padding or codes.
func Gzip(tokens []byte) ([]byte, error) {
	size, n := binary.Uvarint(tokens)
	if n <= 0 || size > uint64(len(tokens)-n) {
		return nil, errMalformed
	}
	out := &bitWriter{data: slices.Clone(tokens[n:][:size])}
	tokens = tokens[n:][size:]
	for last := false; !last; {
		if size, n = binary.Uvarint(tokens); n <= 0 {
			return nil, errMalformed
		}
		in := &bitReader{data: tokens[n:]}
		again := *in
		head, ok := readBlockHeader(in)
		if last = head.last; !ok || uint64(in.at) != size {
			return nil, errMalformed
		}
		for again.at < in.at {
			count := min(8, in.at-again.at)
			out.write(again.read(count), count)
		}
		if tokens = in.data[(in.at+7)/8:]; head.stored {
			stored := storedBlock(tokens)
			out.align()
			out.data, tokens, ok = append(out.data, stored...), tokens[len(stored):], stored != nil
		} else {
			tokens, ok = writeSymbols(out, tokens, head)
		}
		if !ok {
			return nil, errMalformed
		}
	}
	out.align()
	return append(out.data, tokens...), nil
}

func writeSymbols(out *bitWriter, tokens []byte, head blockHeader) (rest []byte, ok bool) {
	symbols, distances := newCodes(head.symbols), newCodes(head.distances)
	for len(tokens) >= 2 && len(out.data) <= MaxGzip {
		switch {
		case tokens[0] != escape:
			out.writeCode(symbols[tokens[0]])
			tokens = tokens[1:]
		case tokens[1] == escapedEnd:
			out.writeCode(symbols[endOfBlock])
			return tokens[2:], true
		case tokens[1] == escapedEscape:
			out.writeCode(symbols[escape])
			tokens = tokens[2:]
		case tokens[1] > escapedEnd || len(tokens) < 4:
			return nil, false
		default:
			if tokens[3] == 255 {
				out.writeCode(symbols[285])
			} else {
				out.writeValue(symbols[257:], int(tokens[3]), 2)
			}
			out.writeValue(distances[:], int(binary.BigEndian.Uint16(tokens[1:])), 1)
			tokens = tokens[4:]
		}
	}
	return nil, false
}

// blockHeader has the length of each symbol's code.
type blockHeader struct {
	last, stored       bool
	symbols, distances []byte
}

func readBlockHeader(in *bitReader) (head blockHeader, ok bool) {
	head.last = in.read(1) == 1
	repeat := func(length byte, count int) []byte { return bytes.Repeat([]byte{length}, count) }
	switch in.read(2) {
	case 0:
		head.stored = true
		return head, !in.overrun()
	case 1:
		head.symbols, head.distances = slices.Concat(repeat(8, 144), repeat(9, 112), repeat(7, 24), repeat(8, 8)), repeat(5, 32)
		return head, !in.overrun()
	case 3:
		return head, false
	}
	symbols, distances := in.read(5)+257, in.read(5)+1
	lengths := make([]byte, 19)
	for _, i := range []int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}[:in.read(4)+4] {
		lengths[i] = byte(in.read(3))
	}
	table := newTable(lengths)
	for lengths = nil; len(lengths) < symbols+distances; {
		switch symbol := table.read(in); {
		case symbol < 0 || symbol == 16 && len(lengths) == 0:
			return head, false
		case symbol < 16:
			lengths = append(lengths, byte(symbol))
		case symbol == 16:
			lengths = append(lengths, repeat(lengths[len(lengths)-1], 3+in.read(2))...)
		case symbol == 17:
			lengths = append(lengths, repeat(0, 3+in.read(3))...)
		default:
			lengths = append(lengths, repeat(0, 11+in.read(7))...)
		}
	}
	head.symbols, head.distances = lengths[:symbols], lengths[symbols:][:distances]
	return head, !in.overrun()
}

// code is a Huffman code, in the order of its bits in a file. With no length it is unused.
type code struct{ value, length uint16 }

func newCodes(lengths []byte) (codes [288]code) {
	var count, next [17]uint16
	for _, length := range lengths {
		count[length]++
	}
	for length := 1; length < 16; length++ {
		next[length+1] = (next[length] + count[length]) << 1
	}
	for symbol, length := range lengths {
		codes[symbol] = code{bits.Reverse16(next[length]) >> (16 - length), uint16(length)}
		next[length]++
	}
	return codes
}

// table has a symbol and its code's length for each value of the next bits.
type table []code

func newTable(lengths []byte) table {
	t := make(table, 1<<slices.Max(lengths))
	for symbol, c := range newCodes(lengths) {
		for i := int(c.value); c.length > 0 && i < len(t); i += 1 << c.length {
			t[i] = code{uint16(symbol), c.length}
		}
	}
	return t
}

// read returns -1 for an unused code.
func (t table) read(in *bitReader) int {
	entry := t[in.peek()&(len(t)-1)]
	if in.at += int(entry.length); entry.length == 0 {
		return -1
	}
	return int(entry.value)
}

// bitReader gives zeros past its end.
type bitReader struct {
	data []byte
	at   int
}

func (r *bitReader) overrun() bool { return r.at > 8*len(r.data) }

func (r *bitReader) peek() int {
	var next [4]byte
	copy(next[:], r.data[min(r.at/8, len(r.data)):])
	return int(binary.LittleEndian.Uint32(next[:]) >> (r.at % 8))
}

func (r *bitReader) read(count int) int {
	value := r.peek() & (1<<count - 1)
	r.at += count
	return value
}

// readValue completes a length or a distance, counted from zero. Its symbol is a
// small float, whose mantissa has that many bits.
func (r *bitReader) readValue(symbol, mantissa int) int {
	extra := max(symbol>>mantissa-1, 0)
	return (symbol-extra<<mantissa)<<extra | r.read(extra)
}

type bitWriter struct {
	data           []byte
	pending, count int
}

func (w *bitWriter) write(value, count int) {
	w.pending |= value << w.count
	for w.count += count; w.count >= 8; w.count -= 8 {
		w.data, w.pending = append(w.data, byte(w.pending)), w.pending>>8
	}
}

func (w *bitWriter) align() { w.write(0, -w.count&7) }

func (w *bitWriter) writeCode(c code) { w.write(int(c.value), int(c.length)) }

// writeValue undoes readValue.
func (w *bitWriter) writeValue(codes []code, value, mantissa int) {
	extra := max(bits.Len(uint(value))-mantissa-1, 0)
	w.writeCode(codes[extra<<mantissa+value>>extra])
	w.write(value&(1<<extra-1), extra)
}
