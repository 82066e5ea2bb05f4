package base

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

// opener hands a layer's tar stream to use, and again from its start on a retry.
type opener func(use func(io.Reader) error) error

// scan indexes a layer. It streams it a second time only where a wanted path is a
// hard link to a file whose bytes are no longer at hand.
func scan(open opener) (*layer, error) {
	var s *scanner
	err := open(func(stream io.Reader) error {
		s = &scanner{files: map[string]int{}, dirs: map[string]bool{"/": true}, missed: map[int]want{}, sparse: map[int]bool{}}
		return eachHeader(io.TeeReader(stream, &s.meter), s.add)
	})
	if err != nil {
		return nil, err
	}
	l := s.layer // A copy, so that the scanner's tables can be freed.
	l.needs = s.meter.Needs()
	if len(s.missed) > 0 {
		err = reread(open, l.entries, s.missed)
	}
	return &l, err
}

// want says what to take from a file's bytes.
type want struct{ data, sum bool }

// take reads the rest of the file from body.
func (w want) take(e *entry, body io.Reader) error {
	hash := sha256.New()
	if w.sum {
		body = io.TeeReader(body, hash)
	}
	var data strings.Builder
	var err error
	if w.data {
		data.Grow(int(e.size))
		_, err = io.Copy(&data, body)
	} else {
		_, err = io.Copy(io.Discard, body)
	}
	if err != nil {
		return err
	}
	if w.data {
		e.data = data.String()
	}
	if w.sum {
		e.sum = hex.EncodeToString(hash.Sum(nil))
	}
	return nil
}

// reread takes what is wanted of the numbered entries in one pass. It changes
// them only once the stream has passed its digest check.
func reread(open opener, entries []entry, wants map[int]want) error {
	var taken map[int]entry
	err := open(func(stream io.Reader) error {
		taken = map[int]entry{}
		return eachHeader(stream, func(i int, head *tar.Header, body io.Reader) error {
			w, ok := wants[i]
			if !ok || head.Size != entries[i].size {
				return nil
			}
			e := entries[i]
			err := w.take(&e, body)
			taken[i] = e
			return err
		})
	})
	if err != nil {
		return err
	}
	if len(taken) != len(wants) {
		return errStale
	}
	for i, e := range taken {
		entries[i].data, entries[i].sum = e.data, e.sum
	}
	return nil
}

// scanner is the state of one pass.
type scanner struct {
	layer
	meter tarball.Meter
	// files leads from a path to the entry that has its bytes.
	files   map[string]int
	dirs    map[string]bool
	text    int
	objects objects
	missed  map[int]want
	sparse  map[int]bool
}

func (s *scanner) add(i int, head *tar.Header, body io.Reader) error {
	e, err := entryOf(head)
	if err != nil {
		return err
	}
	if err := s.checkLimits(&e); err != nil {
		return err
	}
	s.meter.Count(head)
	s.entries = append(s.entries, e)
	source, linked := s.files[e.target]
	delete(s.files, e.path)
	switch {
	case e.kind == kindFile && e.size > 0:
		s.files[e.path] = i
		if isSparse(head) {
			s.sparse[i] = true
			return nil
		}
		if w := s.wanted(e.path, i); w != (want{}) {
			return w.take(&s.entries[i], body)
		}
		if strings.HasPrefix(e.path, objectDir) {
			return s.objects.hold(i, &s.entries[i], body)
		}
	case e.kind == kindHardLink && linked:
		s.files[e.path] = source
		return s.linkedAs(e.path, source)
	}
	return nil
}

func (s *scanner) checkLimits(e *entry) error {
	s.text += e.textSize()
	for dir := path.Dir(e.path); !s.dirs[dir]; dir = path.Dir(dir) {
		s.dirs[dir] = true
	}
	if len(s.entries)+len(s.dirs) > maxLayerPaths {
		return refuse("it has more than %d entries and directories", maxLayerPaths)
	}
	if s.text > maxLayerText {
		return refuse("its names and xattrs take more than %d MiB", maxLayerText>>20)
	}
	return nil
}

// wanted says what entry i still has to give if it is visible as name, and books the room.
func (s *scanner) wanted(name string, i int) want {
	e := &s.entries[i]
	w := want{
		data: !e.hasData() && !s.missed[i].data && s.hasRoomFor(e) && wantsData(name),
		sum:  e.sum == "" && wantsSum(name),
	}
	if w.data {
		s.kept += e.size
	}
	return w
}

func (s *scanner) linkedAs(name string, source int) error {
	if s.sparse[source] {
		return nil
	}
	w := s.wanted(name, source)
	if w == (want{}) {
		return nil
	}
	if data, ok := s.objects.get(source); ok {
		return w.take(&s.entries[source], bytes.NewReader(data))
	}
	s.missed[source] = want{w.data || s.missed[source].data, w.sum || s.missed[source].sum}
	return nil
}
