package registry

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ReadLayer calls use with the plain tar of layer i. The reader fails, in place
// of its EOF, on a wrong digest or diff ID, so use must keep nothing until then;
// what it leaves unread is checked after it returns. When the registry fails in
// a way that may pass, use is called again with a fresh stream.
func (img *Image) ReadLayer(ctx context.Context, i int, use func(io.Reader) error) error {
	blob, diffID := img.Manifest.Layers[i], img.Config.RootFS.DiffIDs[i]
	return img.stream(ctx, blob, func(stored io.Reader) error {
		tar, stop := img.progress.Track("read layer "+Short(blob.Digest), blob.Size, stored)
		defer stop()
		if blob.Digest != diffID {
			plain := inflate(tar, diffID)
			defer plain.stop()
			tar = plain
		}
		if err := use(tar); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, tar)
		return err
	})
}

// ReadBlob is ReadLayer for the bytes as they are stored. It shows no progress.
func (img *Image) ReadBlob(ctx context.Context, i int, use func(io.Reader) error) error {
	return img.stream(ctx, img.Manifest.Layers[i], use)
}

// ReadStored is ReadBlob for any of the Blobs that Manifests lists.
func (img *Image) ReadStored(ctx context.Context, blob v1.Descriptor, use func(io.Reader) error) error {
	return img.stream(ctx, blob, use)
}

// Track shows the progress of another download beside those of the image's layers.
func (img *Image) Track(name string, size int64, stored io.Reader) (counted io.Reader, stop func()) {
	return img.progress.Track(name, size, stored)
}

// Short returns the first digits of a digest, for messages.
func Short(sum digest.Digest) string { return fmt.Sprintf("%.12s", sum.Encoded()) }

// verifier fails in place of EOF unless the bytes match their descriptor. Its error sticks.
type verifier struct {
	source io.Reader
	want   v1.Descriptor
	sum    digest.Digester
	count  int64
	err    error
}

func verify(source io.Reader, want v1.Descriptor) *verifier {
	return &verifier{source: source, want: want, sum: want.Digest.Algorithm().Digester()}
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err := v.source.Read(p)
	v.sum.Hash().Write(p[:n])
	v.count += int64(n)
	switch {
	case v.count > v.want.Size:
		n, err = 0, fmt.Errorf("%w: more than the %d that the manifest declares", ErrWrongBytes, v.want.Size)
	case v.count == v.want.Size && v.sum.Digest() != v.want.Digest:
		// The last bytes are held back, so that a reader that counts them sees the fault too.
		n, err = 0, fmt.Errorf("%w: they hash to %s, not to %s", ErrWrongBytes, v.sum.Digest(), v.want.Digest)
	case v.count < v.want.Size && errors.Is(err, io.EOF):
		err = fmt.Errorf("%w: only %d of the %d that the manifest declares", ErrWrongBytes, v.count, v.want.Size)
	}
	v.err = err
	return n, err
}

// fault returns what went wrong with the stream so far.
func (v *verifier) fault() error {
	if v.err == io.EOF { //nolint:errorlint // a wrapped EOF is a dropped connection
		return nil
	}
	return v.err
}

// stream gives one attempt's verified bytes to use, and decides whose fault a failure is.
func (img *Image) stream(ctx context.Context, blob v1.Descriptor, use func(io.Reader) error) error {
	// The descriptor's URLs are left out: a manifest may not send us elsewhere.
	info := types.BlobInfo{Digest: blob.Digest, Size: blob.Size, MediaType: blob.MediaType}
	err := img.fetch(ctx, func(ctx context.Context, from *connection, watch *Watch) error {
		watch.Pause()
		body := &download{ctx: ctx, img: img, source: from.source, info: info}
		defer body.close()
		if err := body.connect(); err != nil {
			return err
		}
		stored := verify(body, blob)
		err := use(stored)
		// Wrong bytes can upset use before the digest shows them for what they are.
		if errdefs.KindOf(err) != errdefs.NoSpace && !errors.As(err, new(*TryLaterError)) {
			_, _ = io.Copy(io.Discard, stored)
		}
		if fault := stored.fault(); fault != nil {
			return fault
		}
		if err != nil {
			return Final(err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("layer %s of %s: %w", Short(blob.Digest), img.Ref, err)
	}
	return nil
}
