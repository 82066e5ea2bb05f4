package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containers/image/v5/image"
	"github.com/containers/image/v5/pkg/docker/config"
	"github.com/containers/image/v5/pkg/sysregistriesv2"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrBlocked is in the chain of an error about a source that registries.conf forbids.
var ErrBlocked = errors.New("blocked")

// source is one place that may hold an image: a mirror, the registry, or a local
// path. The library would keep to the first that has the manifest, and not say
// which, so each is opened under its own name.
type source struct {
	// ref is the image's name there.
	ref Ref
	// mirror is a mirror's location, or empty.
	mirror string
	// byDigest is true for a mirror that may not be asked for a tag.
	byDigest bool
	system   func() (*types.SystemContext, error)
	// failing puts the source behind the others, so that not every blob waits for it.
	failing atomic.Bool

	mu   sync.Mutex
	open *connection
}

func (s *source) String() string {
	if s.mirror != "" {
		return "the mirror " + s.mirror
	}
	host, _, _ := strings.Cut(s.ref.Name, "/")
	return "the registry " + host
}

// sources lists the places of ref, in the order of registries.conf. sys is System(ref).
func (o Options) sources(sys *types.SystemContext, ref Ref) ([]*source, error) {
	only := []*source{{ref: ref, system: func() (*types.SystemContext, error) { return sys, nil }}}
	if !ref.Remote() {
		return only, nil
	}
	settings, err := sysregistriesv2.FindRegistry(sys, ref.Name)
	switch {
	case err != nil:
		return nil, err
	case settings == nil, !settings.Blocked && len(settings.Mirrors) == 0 && settings.Location == settings.Prefix:
		return only, nil
	case o.AsPushed:
		only[0].system = func() (*types.SystemContext, error) { return o.direct(ref, settings.Insecure) }
		return only, nil
	}
	places, err := pullSources(sys, ref)
	if err != nil {
		return nil, err
	}
	// Once the tag is resolved, mirrors that serve only digests can help too.
	pinned, err := pullSources(sys, Ref{Transport: Docker, Name: ref.Name, Digest: digest.FromString("")})
	if err != nil {
		return nil, err
	}
	var all []*source
	for i, place := range slices.Concat(places, pinned[:len(pinned)-1]) {
		s := &source{ref: ref, mirror: place.Endpoint.Location, byDigest: i >= len(places)}
		s.ref.Name = place.Reference.Name()
		if i == len(places)-1 {
			s.mirror = ""
		} else if o.NoMirrors || s.byDigest && slices.ContainsFunc(all, func(known *source) bool { return known.ref == s.ref }) {
			continue
		}
		s.system = func() (*types.SystemContext, error) {
			if s.mirror == "" && settings.Blocked {
				return nil, blocked(sys, settings)
			}
			return o.direct(s.ref, place.Endpoint.Insecure)
		}
		all = append(all, s)
	}
	return all, nil
}

func blocked(sys *types.SystemContext, settings *sysregistriesv2.Registry) error {
	return fmt.Errorf("%s is %w in %s", settings.Prefix, ErrBlocked, sysregistriesv2.ConfigurationSourceDescription(sys))
}

// direct is System for asking exactly the place that ref names. The library cannot
// leave out mirrors alone, so the rest of registries.conf is carried over.
func (o Options) direct(ref Ref, insecure bool) (*types.SystemContext, error) {
	sys, err := o.System(ref)
	if err != nil {
		return nil, err
	}
	settings, err := sysregistriesv2.FindRegistry(sys, ref.Name)
	if err != nil {
		return nil, err
	}
	if settings != nil && settings.Blocked {
		return nil, blocked(sys, settings)
	}
	login, err := config.GetCredentials(sys, ref.Name)
	if err != nil {
		return nil, err
	}
	if insecure {
		sys.DockerInsecureSkipTLSVerify = types.OptionalBoolTrue
	}
	sys.DockerAuthConfig, sys.SystemRegistriesConfPath, sys.SystemRegistriesConfDirPath = &login, os.DevNull, os.DevNull
	return sys, nil
}

// Unmirrored is System for a read that the named registry itself must answer,
// because a write will follow from it.
func (o Options) Unmirrored(ref Ref) (*types.SystemContext, error) {
	sys, err := o.System(ref)
	if err != nil {
		return nil, err
	}
	o.AsPushed = true
	only, err := o.sources(sys, ref)
	if err != nil {
		return nil, err
	}
	return only[0].system()
}

// connection is an open source, with the token that it was given.
type connection struct {
	source types.ImageSource
	mirror string
	// top is the digest of the manifest that the source was opened with.
	top digest.Digest
	// manifests keeps their bytes, so the policy judges them and not those of a second request.
	manifests sync.Map
}

// manifest returns the manifest with that digest, which is fetched and checked on first use.
func (c *connection) manifest(sum digest.Digest) types.UnparsedImage {
	known, _ := c.manifests.LoadOrStore(sum, image.UnparsedInstance(c.source, &sum))
	unparsed, _ := known.(types.UnparsedImage)
	return unparsed
}

// connect returns the source's connection, or a new one in place of stale.
func (img *Image) connect(ctx context.Context, s *source, stale *connection) (*connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open != nil && s.open != stale {
		return s.open, nil
	}
	shared, err := s.system()
	if err != nil {
		return nil, err
	}
	sys := *shared
	if img.policy != nil && img.policy.sigstore && s.ref.Remote() {
		if sys.RegistriesDirPath, err = img.opts.attachmentSettings(&sys, s.ref); err != nil {
			return nil, Final(fmt.Errorf("switch on sigstore attachments: %w", err))
		}
		defer os.RemoveAll(sys.RegistriesDirPath) //nolint:errcheck // a scratch folder, read only while opening
	}
	// The library opens no source without a manifest. Any will do, since all else goes by digest.
	names := []Ref{s.ref}
	if len(img.signed) > 0 && s.ref.Digest == "" {
		names = append(names, Ref{Transport: Docker, Name: s.ref.Name, Digest: img.signed[0]})
	}
	if s.byDigest {
		names = names[1:]
	}
	var fresh *connection
	for _, name := range names {
		if fresh, err = dial(ctx, &sys, name); !IsAbsent(err) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if s.open != nil {
		// Downloads that are under way go on.
		_ = s.open.source.Close()
	}
	fresh.mirror, s.open = s.mirror, fresh
	return fresh, nil
}

func dial(ctx context.Context, sys *types.SystemContext, ref Ref) (*connection, error) {
	if ref.Transport == Archive {
		if _, err := os.Stat(ref.Name); err != nil {
			return nil, err
		}
	}
	reference, err := ref.Reference()
	if err != nil {
		return nil, err
	}
	opened, err := reference.NewImageSource(ctx, sys)
	if err != nil {
		return nil, err
	}
	top := image.UnparsedInstance(opened, nil)
	data, _, err := readManifest(ctx, top, ref.Digest)
	if err != nil {
		_ = opened.Close()
		return nil, err
	}
	c := &connection{source: opened, top: digest.FromBytes(data)}
	c.manifests.Store(c.top, top)
	return c, nil
}

// disconnect makes the next request open the source anew.
func (s *source) disconnect() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open != nil {
		err = s.open.source.Close()
	}
	s.open = nil
	return err
}

// request is what is asked of one source. The Watch is running when it starts.
type request func(context.Context, *connection, *Watch) error

// ask makes a request of one source, and once more with a new token if the old one
// is refused. The library goes by this machine's clock to tell when it has expired.
func (img *Image) ask(ctx context.Context, s *source, do request) error {
	return img.opts.watched(ctx, s.ref, func(ctx context.Context, watch *Watch) error {
		var stale *connection
		for {
			c, err := img.connect(ctx, s, stale)
			if err != nil {
				return err
			}
			err = do(ctx, c, watch)
			if stale != nil || errors.As(err, new(finalError)) || statusOf(err) != http.StatusUnauthorized {
				return err
			}
			stale = c
			watch.Restart()
		}
	})
}

// fetch makes a request for something that has a digest, of one source after
// another until it passes, and retries as Retry does.
func (img *Image) fetch(ctx context.Context, do request) error {
	var sound, failing []*source
	for _, s := range img.sources {
		if s.failing.Load() {
			failing = append(failing, s)
		} else {
			sound = append(sound, s)
		}
	}
	return img.each(ctx, append(sound, failing...), func(ctx context.Context, s *source) error {
		err := img.ask(ctx, s, do)
		s.failing.Store(err != nil && mayPass(err))
		return err
	})
}

// each tries the sources in turn, in rounds for as long as a failure may pass.
func (img *Image) each(ctx context.Context, sources []*source, try func(context.Context, *source) error) error {
	return img.opts.Retry(ctx, img.Ref, func(ctx context.Context, watch *Watch) error {
		// Each source has a clock of its own.
		watch.Pause()
		var failed sourceErrors
		for _, s := range sources {
			err := try(ctx, s)
			if err == nil || errors.As(err, new(finalError)) || ctx.Err() != nil || len(sources) == 1 && s.ref == img.Ref {
				return err
			}
			failed = append(failed, sourceError{s, img.opts.classify(s.ref, err)})
		}
		if err := failed.ranked(img.Digest == ""); mayPass(err) {
			return err
		}
		return Final(failed)
	})
}

type sourceError struct {
	source *source
	err    error
}

// sourceErrors says what each source answered. It is of the first one's kind.
type sourceErrors []sourceError

// ranked moves to the front the failure that decides what to do next.
func (e sourceErrors) ranked(resolving bool) sourceErrors {
	rank := func(f sourceError) int {
		switch itself := f.source.mirror == ""; {
		case resolving && itself && (IsAbsent(f.err) || errdefs.KindOf(f.err) == errdefs.BadInput):
			// No mirror need be waited for, where the registry has no such image, or none for the platform.
			return 0
		case mayPass(f.err):
			return 1
		case errors.Is(f.err, ErrBlocked):
			return 4
		case itself:
			return 2
		}
		return 3
	}
	slices.SortStableFunc(e, func(a, b sourceError) int { return rank(a) - rank(b) })
	return e
}

func (e sourceErrors) Error() string {
	var parts []string
	for _, f := range slices.Backward(e) {
		parts = append(parts, fmt.Sprintf("%s: %v", f.source, f.err))
	}
	return strings.Join(parts, "; ")
}

func (e sourceErrors) Unwrap() error { return e[0].err }

// pullSources returns the places from which ref may be pulled, mirrors first.
func pullSources(sys *types.SystemContext, ref Ref) ([]sysregistriesv2.PullSource, error) {
	logical, err := ref.Reference()
	if err != nil {
		return nil, err
	}
	named := logical.DockerReference()
	settings, err := sysregistriesv2.FindRegistry(sys, named.Name())
	if err != nil || settings == nil {
		return []sysregistriesv2.PullSource{{Reference: named}}, err
	}
	return settings.PullSourcesFromReference(named)
}
