package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/containers/image/v5/pkg/blobinfocache/none"
	"github.com/containers/image/v5/types"
)

// fruitlessResumes is how many connections in a row may bring nothing, before the attempt fails.
const fruitlessResumes = 2

// download is a blob's bytes over as many connections as it takes, for as long as they bring some.
// The library resumes by itself only after each further MiB.
type download struct {
	ctx    context.Context
	img    *Image
	source types.ImageSource
	info   types.BlobInfo
	// offset counts the bytes so far, and fruitless the connections since the last of them.
	offset    int64
	fruitless int

	// These belong to the present connection. Its stall clock runs only while it waits for the registry.
	conn   context.Context
	cancel context.CancelCauseFunc
	body   io.ReadCloser
	watch  *Watch
}

func (d *download) connect() (err error) {
	d.close()
	conn, cancel := context.WithCancelCause(d.ctx)
	if d.conn, d.cancel = conn, cancel; d.img.Ref.Remote() {
		d.watch = d.img.opts.watch(cancel)
	}
	defer d.watch.Pause()
	if d.offset == 0 {
		d.body, _, err = d.source.GetBlob(conn, d.info, none.NoCache)
	} else {
		d.body, err = blobFrom(conn, d.source, d.info, d.offset)
	}
	return d.explain(err)
}

func (d *download) explain(err error) error {
	if err != nil && errors.Is(context.Cause(d.conn), errStalled) {
		return fmt.Errorf("%w for %s", errStalled, d.watch.limit)
	}
	return err
}

func (d *download) close() {
	if d.cancel != nil {
		d.cancel(nil)
	}
	if d.body != nil {
		_ = d.body.Close()
	}
	d.body = nil
}

func (d *download) Read(p []byte) (int, error) {
	// A local file knows nothing of the context.
	if err := d.ctx.Err(); err != nil {
		return 0, err
	}
	d.watch.Restart()
	n, err := d.body.Read(p)
	d.watch.Pause()
	if d.offset += int64(n); n > 0 {
		d.fruitless = 0
	}
	if err == nil || err == io.EOF { //nolint:errorlint // a wrapped EOF is a dropped connection
		return n, err
	}
	err = d.explain(err)
	for d.img.Ref.Remote() && d.offset > 0 && d.offset < d.info.Size && d.fruitless < fruitlessResumes && mayPass(err) {
		select {
		case <-time.After(time.Duration(d.fruitless) * cmp.Or(d.img.opts.Backoff, time.Second)):
		case <-d.ctx.Done():
			return n, err
		}
		if d.fruitless++; d.connect() == nil {
			return n, nil
		}
	}
	return n, err
}

// blobFrom returns a blob from offset on. The library's method for that takes
// a type that it does not export, so only reflection can call it.
func blobFrom(ctx context.Context, source types.ImageSource, info types.BlobInfo, offset int64) (io.ReadCloser, error) {
	method := reflect.ValueOf(source).MethodByName("GetBlobAt")
	if !method.IsValid() {
		return nil, errors.ErrUnsupported
	}
	chunks := reflect.MakeSlice(method.Type().In(2), 1, 1)
	chunks.Index(0).FieldByName("Offset").SetUint(uint64(offset))
	chunks.Index(0).FieldByName("Length").SetUint(uint64(info.Size - offset))
	results := method.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(info), chunks})
	if err, failed := reflect.TypeAssert[error](results[2]); failed {
		return nil, err
	}
	streams, _ := reflect.TypeAssert[chan io.ReadCloser](results[0])
	errs, _ := reflect.TypeAssert[chan error](results[1])
	// The library's goroutine ends once the stream is closed, and its last error is taken.
	defer func() {
		go func() {
			for range errs { //nolint:revive // drained
			}
		}()
	}()
	select {
	case body, ok := <-streams:
		if ok {
			return body, nil
		}
	case err := <-errs:
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return nil, io.ErrUnexpectedEOF
}
