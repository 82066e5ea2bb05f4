package base

import (
	"context"
	"io"

	"github.com/opencontainers/go-digest"
)

// Extend stacks one more layer, whose plain tar read gives. Nothing else may use
// the Index meanwhile.
func (ix *Index) Extend(sum, diffID digest.Digest, read func(context.Context, func(io.Reader) error) error) error {
	s := &slot{blob: blob{sum, diffID, read}}
	if err := ix.load(ix.ctx, s); err != nil {
		return err
	}
	ix.slots, ix.distinct = append(ix.slots, s), append(ix.distinct, s)
	return ix.stack(len(ix.slots)-1, s.index)
}
