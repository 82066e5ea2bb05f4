package delta

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"path"
	"slices"

	"github.com/opencontainers/go-digest"

	format "github.com/hostlayer/hostlayer/internal/delta"
)

// These bound the memory that a large file takes: a piece of it is compared with
// some pieces of the old one, around the same place.
const (
	pieceSize = 32 << 20
	oldPieces = 5
)

// minRepeat is the size below which the compressor is left to find a file that comes twice.
const minRepeat = 1 << 10

// encoder writes the delta of one layer.
type encoder struct {
	w     *format.Writer
	from  *sources
	layer *archive
	piece int64
	// used lists the layers that the delta reads.
	used []digest.Digest

	// fresh has a file for each content that the sources lack, and inside has the copies of those in other files.
	fresh  map[content]*file
	inside map[*file][]*file
	// toSave has the contents that a host keeps for their second use, and saved the places of those that it has by now.
	toSave    map[content]bool
	saved     map[content]int64
	savedSize int64
}

// encode returns the layers that the delta reads.
func encode(ctx context.Context, to io.Writer, from *sources, layer *archive, piece int64) ([]digest.Digest, error) {
	w, err := format.NewWriter(to)
	if err != nil {
		return nil, err
	}
	e := &encoder{w: w, from: from, layer: layer, piece: piece, fresh: map[content]*file{}, inside: map[*file][]*file{}, toSave: map[content]bool{}, saved: map[content]int64{}}
	if err := e.findRepeats(); err != nil {
		return nil, err
	}
	var done int64
	for _, f := range layer.files {
		if err := cmp.Or(ctx.Err(), e.between(done, f.offset-format.BlockSize), e.entry(f)); err != nil {
			return nil, err
		}
		done = f.offset + f.size
	}
	return e.used, cmp.Or(e.between(done, layer.size), w.Close())
}

// findRepeats looks for new contents that come twice, as a module does in its folder and in the initramfs.
func (e *encoder) findRepeats() error {
	var changed, repeats []*file
	for _, f := range e.layer.files {
		switch {
		case f.size < minRepeat || e.from.same(f) != nil:
		case e.fresh[f.content] != nil:
			repeats = append(repeats, f)
		default:
			e.fresh[f.content], changed = f, append(changed, f)
		}
	}
	for _, f := range changed {
		members, err := f.members()
		if err != nil {
			return err
		}
		for _, member := range members {
			if twin := e.fresh[member.content]; twin != nil {
				member.name = twin.name
				e.inside[f], repeats = append(e.inside[f], member), append(repeats, member)
			}
		}
	}
	// What is compressed cannot be patched, so it has the first claim.
	var size int64
	for _, compressed := range []bool{true, false} {
		for _, f := range repeats {
			if slices.Contains([]string{".xz", ".zst"}, path.Ext(f.name)) == compressed && !e.toSave[f.content] && e.inside[e.fresh[f.content]] == nil && size+f.size <= format.MaxSaved {
				e.toSave[f.content], size = true, size+f.size
			}
		}
	}
	return nil
}

// between writes what is no file's contents: padding, headers, and the end of the tar.
func (e *encoder) between(start, end int64) error {
	var buffer [2 * format.BlockSize]byte
	for start < end {
		padding := int64(format.Padding(start))
		data := buffer[:min(padding+format.BlockSize, end-start)]
		if _, err := e.layer.spool.ReadAt(data, start); err != nil {
			return err
		}
		switch zeros := len(bytes.TrimLeft(data[:min(int(padding), len(data))], "\x00")) == 0; {
		case zeros && int64(len(data)) == padding+format.BlockSize:
			e.w.Block((*[format.BlockSize]byte)(data[padding:]))
		case zeros && int64(len(data)) == padding && end < e.layer.size:
			// The header that follows brings its padding.
		default:
			e.w.Literal(data)
		}
		start += int64(len(data))
	}
	return nil
}

func (e *encoder) index(old *file) int {
	if !slices.Contains(e.used, old.in.diffID) {
		e.used = append(e.used, old.in.diffID)
	}
	return slices.Index(e.used, old.in.diffID)
}

// entry writes a file with the last block of its header.
func (e *encoder) entry(f *file) error {
	data, err := f.read(-format.BlockSize, format.BlockSize)
	if err != nil {
		return err
	}
	header := (*[format.BlockSize]byte)(data)
	if old := e.from.same(f); old != nil {
		e.w.Same(header, e.index(old), old.name, f.size)
		return nil
	}
	e.w.Block(header)
	return e.contents(f)
}

// contents writes a file that no source has.
func (e *encoder) contents(f *file) error {
	if offset, ok := e.saved[f.content]; ok {
		e.w.OpenSaved()
		e.w.Copy(offset, f.size)
		return nil
	}
	if e.toSave[f.content] {
		e.w.Save(f.size)
		e.saved[f.content], e.savedSize = e.savedSize, e.savedSize+f.size
	}
	old, err := e.from.like(f)
	if err != nil {
		return err
	}
	if done, err := e.gzip(f, old); done || err != nil {
		return err
	}
	p := patcher{encoder: e, f: f, old: old}
	var done int64
	for _, member := range e.inside[f] {
		if err := cmp.Or(p.write(done, member.offset-f.offset), e.contents(member)); err != nil {
			return err
		}
		done = member.offset - f.offset + member.size
	}
	return p.write(done, f.size)
}

// gzip writes a gzip file by its tokens, if most of them are the old file's.
func (e *encoder) gzip(f, old *file) (done bool, err error) {
	if old == nil || max(f.size, old.size) > format.MaxGzip {
		return false, nil
	}
	data, err := f.read(0, f.size)
	tokens, ok := format.Tokens(data)
	if err != nil || !ok {
		return false, err
	}
	former, err := old.read(0, old.size)
	if former, ok = format.Tokens(former); err != nil || !ok {
		return false, err
	}
	m := newMatcher(former)
	spans, matched := m.match(tokens, 0), 0
	for _, s := range spans {
		matched += s.end - s.start
	}
	if again, _ := format.Gzip(tokens); matched < len(tokens)/3 || !bytes.Equal(again, data) {
		return false, nil
	}
	e.w.Open(e.index(old), old.name)
	e.w.Gzip(len(tokens))
	m.write(e.w, tokens, spans, 0)
	return true, nil
}

// patcher writes ranges of a file, in order, as patches of old, which may be nil.
type patcher struct {
	*encoder
	f, old *file
	// matcher has the old bytes from offset on.
	matcher *matcher
	offset  int64
	// shift is how far from its place in f the last match lay in old.
	shift int64
}

func (p *patcher) write(start, end int64) error {
	for ; start < end; start += p.piece {
		data, err := p.f.read(start, min(end-start, p.piece))
		if err != nil {
			return err
		}
		if p.old == nil {
			p.w.Literal(data)
			continue
		}
		if err := p.load(start + p.shift); err != nil {
			return err
		}
		spans := p.matcher.match(data, int(start+p.shift-p.offset))
		if len(spans) > 0 {
			p.w.Open(p.index(p.old), p.old.name)
			p.shift = int64(spans[len(spans)-1].shift) + p.offset - start
		}
		p.matcher.write(p.w, data, spans, p.offset)
	}
	return nil
}

// load has the matcher hold the old bytes around a piece that starts at place.
func (p *patcher) load(place int64) error {
	offset := max(0, min(place-p.piece, p.old.size-oldPieces*p.piece))
	if p.matcher != nil && offset >= p.offset-p.piece && offset <= p.offset+(oldPieces-3)*p.piece {
		return nil
	}
	p.matcher = nil
	old, err := p.old.read(offset, min(p.old.size, oldPieces*p.piece))
	p.matcher, p.offset = newMatcher(old), offset
	return err
}
