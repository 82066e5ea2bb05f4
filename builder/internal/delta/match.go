package delta

import (
	"encoding/binary"
	"math/bits"

	format "github.com/hostlayer/hostlayer/internal/delta"
)

const (
	// golden spreads the bits of a number that it multiplies.
	golden = 0x9e3779b97f4a7c15
	// seedSize is how many equal bytes it takes to find a match.
	seedSize = 8
	// maxSeeds bounds an index. Of a larger file, not every place is in it.
	maxSeeds = 8 << 20
	// maxTries is how many places with one hash are compared, and maxCompared how far.
	maxTries    = 16
	maxCompared = 2048
	// minGain is by how many bytes a match must beat the present alignment, to pay for its instruction.
	minGain = 10
)

// matcher finds the parts of an old file in a new one. As in bsdiff, a match goes
// on over bytes that differ, for as long as most agree. It finds them by hashes,
// which are far cheaper to make than a suffix array.
type matcher struct {
	old           []byte
	stride, shift int
	// heads and chain hold a seed's number plus one: the last with a hash, and the one before each.
	heads, chain []uint32
}

func newMatcher(old []byte) *matcher {
	m := &matcher{old: old, stride: len(old)/maxSeeds + 1}
	seeds := max(len(old)-seedSize+m.stride, 0) / m.stride
	width := bits.Len(uint(seeds))
	m.heads, m.chain, m.shift = make([]uint32, 1<<width), make([]uint32, seeds), 64-width
	for i := range seeds {
		head := m.head(old[i*m.stride:])
		m.chain[i], *head = *head, uint32(i+1)
	}
	return m
}

func (m *matcher) head(data []byte) *uint32 {
	return &m.heads[binary.LittleEndian.Uint64(data)*golden>>m.shift]
}

func commonPrefix(a, b []byte) (n int) {
	size := min(len(a), len(b))
	for ; n+8 <= size; n += 8 {
		if differing := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differing != 0 {
			return n + bits.TrailingZeros64(differing)/8
		}
	}
	for n < size && a[n] == b[n] {
		n++
	}
	return n
}

// longest returns the longest match for the start of data. Of equal ones it takes the nearest to expected.
func (m *matcher) longest(data []byte, expected int) (at, size int) {
	data = data[:min(len(data), maxCompared)]
	for next, tries := *m.head(data), 0; next != 0 && tries < maxTries; next, tries = m.chain[next-1], tries+1 {
		place := int(next-1) * m.stride
		if n := commonPrefix(m.old[place:], data); n > size || n == size && max(place-expected, expected-place) < max(at-expected, expected-at) {
			at, size = place, n
		}
	}
	return at, size
}

// span says that the new bytes from start to end are mostly the old ones at start+shift.
type span struct{ start, end, shift int }

// agrees returns 1 if data[i] is the old byte at i+shift, and otherwise -1.
func (m *matcher) agrees(data []byte, i, shift int) int {
	if at := i + shift; at >= 0 && at < len(m.old) && m.old[at] == data[i] {
		return 1
	}
	return -1
}

// reach returns over how many bytes, from start on in the direction of step, agreement leads by the most.
func (m *matcher) reach(data []byte, start, step, limit, shift int) (size int) {
	for n, lead, best := 0, 0, 0; n < limit; n++ {
		if lead += m.agrees(data, start+n*step, shift); lead > best {
			size, best = n+1, lead
		}
	}
	return size
}

// match returns spans in order. data is first taken to lie at shift in the old file.
func (m *matcher) match(data []byte, shift int) (spans []span) {
	current := span{shift: shift}
	finish := func() {
		if current.end > current.start {
			spans = append(spans, current)
		}
	}
	// The current span is known to hold up to its end, and the search has got to i.
	for i := 0; i+seedSize <= len(data); {
		if at := i + current.shift; at >= 0 && at < len(m.old) && m.old[at] == data[i] {
			n := commonPrefix(m.old[at:], data[i:])
			if i == current.end {
				current.end += n
			}
			i += n
			continue
		}
		at, size := m.longest(data[i:], i+current.shift)
		gain := 0
		for j := i; size >= minGain && j < i+size && gain < minGain; j++ {
			gain += (1 - m.agrees(data, j, current.shift)) / 2
		}
		if gain < minGain {
			i++
			continue
		}
		next := span{end: i + size, shift: at - i}
		next.start = i - m.reach(data, i-1, -1, i-current.end, next.shift)
		current.end += m.reach(data, current.end, 1, i-current.end, current.shift)
		if next.start < current.end {
			current.end = m.border(data, next, current)
			next.start = current.end
		}
		finish()
		current, i = next, next.end
	}
	current.end += m.reach(data, current.end, 1, len(data)-current.end, current.shift)
	finish()
	return spans
}

// border returns the best place to go from one span to the next, which overlaps it.
func (m *matcher) border(data []byte, next, current span) int {
	border := next.start
	for i, lead, best := next.start, 0, 0; i < current.end; i++ {
		if lead += m.agrees(data, i, current.shift) - m.agrees(data, i, next.shift); lead > best {
			border, best = i+1, lead
		}
	}
	return border
}

// write describes data by its spans. The old bytes lie at offset in the source.
func (m *matcher) write(w *format.Writer, data []byte, spans []span, offset int64) {
	done := 0
	for _, s := range spans {
		w.Literal(data[done:s.start])
		w.Patch(offset+int64(s.start+s.shift), m.old[s.start+s.shift:s.end+s.shift], data[s.start:s.end])
		done = s.end
	}
	w.Literal(data[done:])
}
