package native

import (
	"context"
	"errors"
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Mount does for an offline host what a boot would: it activates at target the
// deployment that the loader would start, which then counts as healthy.
func (h *Host) Mount(ctx context.Context, target string) (*backend.Deployment, error) {
	if h.Root.Live {
		return nil, errdefs.With(errdefs.BadInput, errors.New("mount stands in for the boot of an offline host: give --sysroot, or reboot this one"))
	}
	var result *backend.Deployment
	err := h.change(ctx, func(s *state) error {
		next := s.next()
		result = next.describe()
		// Whatever is wrong with the target, Activate says it better.
		_ = os.Mkdir(target, 0o755)
		if err := h.evenIfFull(func() error { return activate.Activate(h.Root, next.Deployment, target, h.Log) }); err != nil {
			return err
		}
		if err := h.Root.ForgetUserspace(); err != nil {
			return err
		}
		if err := h.evenIfFull(func() error { return h.Root.SetHealthy(next.Number) }); err != nil {
			return err
		}
		return s.partition.Bless(next.entry)
	})
	return result, err
}
