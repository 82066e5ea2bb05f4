package base

import (
	"bytes"
	"io"
	"slices"
)

const (
	objectDir = "/sysroot/ostree/repo/objects/"

	maxHeldObject = 32 << 10
	maxHeld       = 8 << 20
)

// objects remembers bytes of an ostree layer until their path is known. There a
// file is stored under its checksum, and its path follows as a hard link: at once
// for the first path, and any time later for another with the same bytes.
type objects struct {
	// latest is the last object, if it is small enough for the index.
	latest      []byte
	latestEntry int
	// texts holds earlier small text files, of which the oldest leave first.
	texts map[int][]byte
	order []int
	size  int
}

func (o *objects) hold(i int, e *entry, body io.Reader) error {
	if e.size > maxKeptFile {
		return sumUnlessProgram(e, body)
	}
	o.latest, o.latestEntry = slices.Grow(o.latest[:0], int(e.size))[:e.size], i
	if _, err := io.ReadFull(body, o.latest); err != nil {
		return err
	}
	if e.size > maxHeldObject || bytes.IndexByte(o.latest, 0) >= 0 {
		return nil
	}
	if o.texts == nil {
		o.texts = map[int][]byte{}
	}
	o.texts[i], o.order = bytes.Clone(o.latest), append(o.order, i)
	for o.size += len(o.latest); o.size > maxHeld; o.order = o.order[1:] {
		o.size -= len(o.texts[o.order[0]])
		delete(o.texts, o.order[0])
	}
	return nil
}

func (o *objects) get(i int) ([]byte, bool) {
	if o.latest != nil && i == o.latestEntry {
		return o.latest, true
	}
	data, ok := o.texts[i]
	return data, ok
}

// sumUnlessProgram hashes a large object in case it is the kernel or the initramfs.
// Most large files are ELF programs; the rare ELF kernel costs a second pass.
func sumUnlessProgram(e *entry, body io.Reader) error {
	magic := make([]byte, 4)
	if _, err := io.ReadFull(body, magic); err != nil || string(magic) == "\x7fELF" {
		return err
	}
	return want{sum: true}.take(e, io.MultiReader(bytes.NewReader(magic), body))
}
