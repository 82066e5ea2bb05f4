package registry

import (
	"context"
	"errors"
)

// Early opens an image in the background, while its caller works out whether it is wanted.
type Early struct {
	ref    Ref
	opts   Options
	cancel context.CancelFunc
	done   chan struct{}
	img    *Image
	err    error
}

// OpenEarly starts one attempt, which reports nothing. A local image is left
// alone, since it keeps nobody waiting and an archive is unpacked to be opened.
// If the attempt succeeds, then is called, and ends before Open or Close does.
func OpenEarly(ctx context.Context, ref Ref, opts Options, then func(*Image)) *Early {
	e := &Early{opts: opts}
	if !ref.Remote() {
		return e
	}
	ctx, e.cancel = context.WithCancel(ctx)
	e.ref, e.done, opts.Attempts = ref, make(chan struct{}), 1
	go func() {
		defer close(e.done)
		if e.img, e.err = Open(ctx, ref, opts); e.err == nil {
			e.img.opts = e.opts
			then(e.img)
		}
	}()
	return e
}

// Open is the function Open, with a head start if ref is the one that was expected. Call it once.
func (e *Early) Open(ctx context.Context, ref Ref) (*Image, error) {
	if e.done != nil && ref == e.ref {
		<-e.done
		if img := e.img; !errors.As(e.err, new(*TryLaterError)) {
			e.img = nil
			return img, e.err
		}
	}
	return Open(ctx, ref, e.opts)
}

// Close drops an image that Open has not handed out.
func (e *Early) Close() {
	if e.done == nil {
		return
	}
	e.cancel()
	if <-e.done; e.img != nil {
		_ = e.img.Close()
	}
}
