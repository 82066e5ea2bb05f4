package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/containers/image/v5/manifest"
	"github.com/containers/image/v5/pkg/blobinfocache/none"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/progress"
)

const maxConfigSize = 4 << 20

// Image is one platform's image, open for reading. Its methods may run in parallel.
type Image struct {
	Ref Ref
	// Digest is that of the platform's manifest, as it is stored.
	Digest digest.Digest
	// IndexDigest is that of the index that Ref names, or empty.
	IndexDigest digest.Digest
	// Mirror is the location of the mirror whose manifest was taken, or empty where the registry itself answered.
	Mirror string
	// Manifest is in OCI form, whatever is stored. Config has a diff ID for each of its layers.
	Manifest v1.Manifest
	Config   v1.Image

	opts     Options
	sources  []*source
	policy   *policy
	progress *progress.Display
	// signed lists the manifests whose signature vouches for the image: the one that Ref names and, of an index, the platform's.
	signed []digest.Digest
	// index is nil where Ref names a single image.
	index     []byte
	indexType string
}

// Open reads and checks the manifest and the config, and no layer.
func Open(ctx context.Context, ref Ref, opts Options) (*Image, error) {
	sys, err := opts.System(ref)
	if err != nil {
		return nil, err
	}
	rules, err := opts.loadPolicy()
	if err != nil {
		return nil, err
	}
	sources, err := opts.sources(sys, ref)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", ref, err)
	}
	blank := Image{Ref: ref, opts: opts, sources: sources, policy: rules, progress: progress.New(opts.Log)}
	img, err := blank.resolve(ctx, sys)
	if err != nil {
		_ = blank.Close()
	}
	switch {
	case err == nil:
		return img, nil
	case IsAbsent(err):
		return nil, errdefs.Errorf(errdefs.BadInput, "there is no image %s (%w): check the name and the tag", ref, err)
	}
	return nil, fmt.Errorf("open %s: %w", ref, err)
}

// Options returns those with which the image was opened.
func (img *Image) Options() Options { return img.opts }

// Repositories returns where registries.conf has the image looked for, in order. There is at least one.
func (img *Image) Repositories() (names []string) {
	for _, s := range img.sources {
		names = append(names, s.ref.Name)
	}
	return names
}

// Close releases the connections, and the unpacked copy of an archive.
func (img *Image) Close() (err error) {
	for _, s := range img.sources {
		err = errors.Join(err, s.disconnect())
	}
	return err
}

// resolve returns a copy of the blank img, filled from the first source that has
// the image. A mirror's image that the policy refuses comes last, since the tag
// may have moved on to one that it allows.
func (img *Image) resolve(ctx context.Context, sys *types.SystemContext) (*Image, error) {
	var found, refused *Image
	byTag := slices.DeleteFunc(slices.Clone(img.sources), func(s *source) bool { return s.byDigest })
	err := img.each(ctx, byTag, func(ctx context.Context, s *source) error {
		err := img.ask(ctx, s, func(ctx context.Context, from *connection, _ *Watch) error {
			found = new(*img)
			found.Mirror = s.mirror
			return found.read(ctx, from, sys)
		})
		if s.failing.Store(err != nil); err != nil {
			_ = s.disconnect()
			return err
		}
		if s.mirror == "" || img.Ref.Digest != "" || img.policy == nil || img.opts.Unsigned {
			return nil
		}
		once := *found
		once.opts.Attempts = 1
		if err := once.CheckPolicy(ctx); errdefs.KindOf(err) == errdefs.Refused {
			refused = cmp.Or(refused, found)
			return errors.New("the signature policy refuses its image")
		}
		return nil
	})
	switch {
	case err == nil:
		return found, nil
	case refused != nil && ctx.Err() == nil:
		return refused, nil
	}
	return nil, err
}

func (img *Image) read(ctx context.Context, from *connection, sys *types.SystemContext) error {
	data, mediaType, err := readManifest(ctx, from.manifest(from.top), "")
	if err != nil {
		return err
	}
	instance := from.top
	if manifest.MIMETypeIsMultiImage(mediaType) {
		img.IndexDigest, img.index, img.indexType = from.top, data, mediaType
		if instance, err = img.choose(sys); err != nil {
			return err
		}
	}
	if err := img.readInstance(ctx, from, instance); err != nil {
		return err
	}
	if want := sys.ArchitectureChoice; want != "" && (want != img.Config.Architecture || sys.OSChoice != img.Config.OS) {
		return errdefs.Errorf(errdefs.BadInput, "the image is for %s/%s, not for %s: use an image of that platform",
			img.Config.OS, img.Config.Architecture, img.opts.Platform)
	}
	return nil
}

// readInstance reads one platform's manifest and config.
func (img *Image) readInstance(ctx context.Context, from *connection, sum digest.Digest) error {
	data, mediaType, err := from.readManifest(ctx, sum)
	if err != nil {
		return err
	}
	img.Digest, img.Config, img.signed = sum, v1.Image{}, slices.Compact([]digest.Digest{cmp.Or(img.IndexDigest, sum), sum})
	if img.Manifest, err = toOCI(data, mediaType); err != nil {
		return fmt.Errorf("the manifest is unusable: %w", err)
	}
	if err := img.readConfig(ctx, from); err != nil {
		return err
	}
	return img.useStoredLayers(ctx, from)
}

func (c *connection) readManifest(ctx context.Context, sum digest.Digest) ([]byte, string, error) {
	if err := sum.Validate(); err != nil {
		return nil, "", fmt.Errorf("the index lists %q: %w", sum, err)
	}
	return readManifest(ctx, c.manifest(sum), sum)
}

// readManifest returns a manifest or an index, and its type. It must hash to want, if that is set.
func readManifest(ctx context.Context, unparsed types.UnparsedImage, want digest.Digest) ([]byte, string, error) {
	data, mediaType, err := unparsed.Manifest(ctx)
	if err != nil {
		// The library's own digest check has no error type.
		if strings.Contains(err.Error(), "does not match provided manifest digest") {
			err = fmt.Errorf("%w: %w", ErrWrongBytes, err)
		}
		return nil, "", err
	}
	if want != "" && want.Algorithm().FromBytes(data) != want {
		return nil, "", fmt.Errorf("%w: the manifest is %s, not %s", ErrWrongBytes, digest.FromBytes(data), want)
	}
	if !json.Valid(data) {
		return nil, "", fmt.Errorf("%w: the manifest is not JSON", ErrWrongBytes)
	}
	if mediaType == "" || mediaType == "text/plain" {
		mediaType = manifest.GuessMIMEType(data)
	}
	return data, mediaType, nil
}

// ociTypes maps the media types of Docker schema 2. The blobs stay as they are.
var ociTypes = map[string]string{
	manifest.DockerV2Schema2ConfigMediaType:             v1.MediaTypeImageConfig,
	manifest.DockerV2Schema2LayerMediaType:              v1.MediaTypeImageLayerGzip,
	manifest.DockerV2SchemaLayerMediaTypeUncompressed:   v1.MediaTypeImageLayer,
	"application/vnd.docker.image.rootfs.diff.tar.zstd": v1.MediaTypeImageLayerZstd,
}

func toOCI(data []byte, mediaType string) (v1.Manifest, error) {
	var m v1.Manifest
	if mediaType != v1.MediaTypeImageManifest && mediaType != manifest.DockerV2Schema2MediaType {
		return m, fmt.Errorf("its type is %q, and only OCI and Docker schema 2 are read: convert it with `skopeo copy --format oci`", mediaType)
	}
	// The library's parser refuses a manifest that could be read as two formats.
	if _, err := manifest.FromBlob(data, mediaType); err != nil {
		return m, err
	}
	if err := json.Unmarshal(data, &m); err != nil {
		return m, err
	}
	m.MediaType = v1.MediaTypeImageManifest
	if err := normalize(&m.Config); err != nil {
		return m, err
	}
	if m.Config.MediaType != v1.MediaTypeImageConfig {
		return m, fmt.Errorf("it is an artifact of type %q, not an image", m.Config.MediaType)
	}
	for i := range m.Layers {
		if err := normalize(&m.Layers[i]); err != nil {
			return m, err
		}
	}
	return m, nil
}

func normalize(blob *v1.Descriptor) error {
	if mediaType, ok := ociTypes[blob.MediaType]; ok {
		blob.MediaType = mediaType
	}
	if err := blob.Digest.Validate(); err != nil {
		return fmt.Errorf("blob %q: %w", blob.Digest, err)
	}
	if blob.Size < 0 {
		return fmt.Errorf("blob %s has no size", blob.Digest)
	}
	return nil
}

func (img *Image) readConfig(ctx context.Context, from *connection) error {
	blob := img.Manifest.Config
	if blob.Size > maxConfigSize {
		return fmt.Errorf("the config has %d bytes, and the limit is %d", blob.Size, maxConfigSize)
	}
	body, _, err := from.source.GetBlob(ctx, types.BlobInfo{Digest: blob.Digest, Size: blob.Size}, none.NoCache)
	if err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	defer body.Close() //nolint:errcheck // only read
	data, err := io.ReadAll(verify(body, blob))
	if err == nil {
		err = json.Unmarshal(data, &img.Config)
	}
	if err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	if ids := img.Config.RootFS.DiffIDs; len(ids) != len(img.Manifest.Layers) {
		return fmt.Errorf("the manifest has %d layers and the config %d: build the image again", len(img.Manifest.Layers), len(ids))
	}
	for _, id := range img.Config.RootFS.DiffIDs {
		if err := id.Validate(); err != nil {
			return fmt.Errorf("the config has the diff ID %q: %w", id, err)
		}
	}
	return nil
}

// useStoredLayers describes the layers as a container store gives them: it keeps
// no compressed blob, only what makes the plain tar again.
func (img *Image) useStoredLayers(ctx context.Context, from *connection) error {
	if img.Ref.Transport != Storage {
		return nil
	}
	var instance *digest.Digest
	if img.IndexDigest != "" {
		instance = &img.Digest
	}
	stored, err := from.source.LayerInfosForCopy(ctx, instance)
	if err != nil {
		return err
	}
	if len(stored) != len(img.Manifest.Layers) {
		return fmt.Errorf("the manifest has %d layers and the store %d: pull the image again", len(img.Manifest.Layers), len(stored))
	}
	for i, info := range stored {
		layer := &img.Manifest.Layers[i]
		layer.MediaType, layer.Digest, layer.Size = v1.MediaTypeImageLayer, info.Digest, info.Size
	}
	return nil
}

// Pinned returns a reference by digest that opens this image again. Only a
// registry finds a platform's manifest without its index.
func (img *Image) Pinned() string {
	if img.IndexDigest != "" && !img.Ref.Remote() {
		return img.Ref.Pinned(img.IndexDigest)
	}
	return img.Ref.Pinned(img.Digest)
}
