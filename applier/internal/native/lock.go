package native

import (
	"context"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
)

// lock waits for the host's lock. It is on hostlayer's directory itself, which
// only root can open, so it takes no space and ends with its process.
func (h *Host) lock(ctx context.Context) (unlock func(), err error) {
	if err := store.CheckWritable(h.Root.Path()); err != nil {
		return nil, err
	}
	return backend.Lock(ctx, h.Root.Path(), h.Log)
}
