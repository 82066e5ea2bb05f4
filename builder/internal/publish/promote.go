package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
)

// These mark the errors and warnings for which the command line has advice.
var (
	ErrNeedsKey = errors.New("no signature holds at the destination")
	ErrNoRoom   = errors.New("the copy does not fit")
)

// Promotion says where an image was copied.
type Promotion struct {
	// Image and Source are references by digest.
	Image  string        `json:"image"`
	Digest digest.Digest `json:"digest"`
	Source string        `json:"source"`
	// Images is Image, and then its like for each other repository or place that was written.
	Images []string `json:"images"`
}

// Promote copies an image that the signature policy allows to the targets, byte
// for byte: every platform, with its deltas, its signatures and any new ones. It
// reads the source's tag once, and writes nothing until all checks have passed.
func Promote(ctx context.Context, from registry.Ref, to *Targets, opts registry.Options, minFree *int64) (*Promotion, error) {
	if from.Transport == registry.Storage || to.HasStore() {
		return nil, errdefs.Errorf(errdefs.BadInput, "a container store does not keep an image's bytes, so its digest would change: use a registry, oci:, oci-archive: or dir:")
	}
	if err := CheckUnpackSpace(from, opts, minFree); err != nil {
		return nil, err
	}
	// A mirror that is behind would promote an earlier image.
	opts.AnyPlatform, opts.AsPushed = true, from.Digest == ""
	source, err := registry.Open(ctx, from, opts)
	if err != nil {
		return nil, err
	}
	defer source.Close() //nolint:errcheck // only read
	manifests, err := source.Manifests(ctx)
	if err != nil {
		return nil, err
	}
	if err := source.CheckPolicyOfAll(ctx, manifests); err != nil {
		return nil, err
	}
	release := releaseOf(source, manifests)
	defer findDeltas(ctx, release, source)()
	var signatures []sign.Signature
	for i, manifest := range manifests {
		found, err := readSignatures(ctx, from, manifest.Digest, i == 0, opts)
		if err != nil {
			return nil, fmt.Errorf("read the signatures of %s: %w", from, err)
		}
		signatures = append(signatures, found...)
	}
	for _, d := range to.all {
		if holdsSignatures(d.to) {
			d.signatures = slices.Clone(signatures)
		}
		if to.key == nil {
			err = d.checkSignatures(ctx, source, manifests, signatures)
		} else {
			err = d.checkKey(ctx, source, manifests, to.key)
		}
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(source.Signers(d.to), func(r registry.Requirement) bool { return r.Type == registry.GPG }) {
			opts.Log.Warnf("the signature policy asks for a GPG signature of %s, which is neither copied nor made: add one there, or hosts may refuse the image", d.to)
		}
	}
	if err := to.Sign(release); err != nil {
		return nil, err
	}
	plan := space.Measure(to.Needs(release), minFree)
	for _, unknown := range plan.Unknown() {
		opts.Log.Warnf("%s", unknown)
	}
	if err := plan.Err(); err != nil {
		return nil, errdefs.Mark(ErrNoRoom, fmt.Errorf("%w\nnothing was written", err))
	}
	defer to.Preconnect(ctx)()
	if err := to.Push(ctx, release); err != nil {
		return nil, err
	}
	images := to.Pinned(release.Digest)
	return &Promotion{Image: images[0], Digest: release.Digest, Source: from.Pinned(release.Digest), Images: images}, nil
}

func releaseOf(source *registry.Image, manifests []registry.Stored) *image.Release {
	release := &image.Release{Manifest: image.Manifest{Digest: manifests[0].Digest, Data: manifests[0].Data}}
	for i, manifest := range manifests {
		if i > 0 {
			release.Instances = append(release.Instances, image.Manifest{Digest: manifest.Digest, Data: manifest.Data})
		}
		for j, blob := range manifest.Blobs {
			release.Add(image.Content{Descriptor: blob, IsConfig: j == 0, From: source.Ref, Read: func(ctx context.Context, use func(io.Reader) error) error {
				return source.ReadStored(ctx, blob, use)
			}})
		}
	}
	return release
}

// checkSignatures is for a promotion with no key. It refuses a destination where
// the policy would refuse the image, and warns where the policy is silent and
// hosts may.
func (d *destination) checkSignatures(ctx context.Context, source *registry.Image, manifests []registry.Stored, signatures []sign.Signature) error {
	if !d.to.Remote() {
		if len(signatures) > 0 && !holdsSignatures(d.to) {
			d.opts.Log.Warnf("%s cannot hold the image's signatures: to keep them, write to a registry or to dir:", d.to)
		}
		return nil
	}
	checked, err := source.CheckPolicyAs(ctx, d.to, manifests)
	switch {
	case errdefs.KindOf(err) == errdefs.Refused && d.signedBefore(ctx, manifests[0].Digest):
		return nil
	case errdefs.KindOf(err) == errdefs.Refused:
		return errdefs.Mark(ErrNeedsKey, errdefs.Errorf(errdefs.Refused, "%s, so the signature policy would refuse it as %s; nothing was written", signedAs(signatures), d.to))
	case checked || err != nil || len(signatures) == 0:
		return err
	}
	mirror, rule := "it can serve in a mirror of that name, but ", "exactRepository or remapIdentity"
	for _, signature := range signatures {
		if claim, err := registry.Parse(signature.Identity()); err == nil && claim.Name == d.to.Name {
			if mirror, rule = "", "matchRepository"; signature.Identity() == d.to.String() {
				return nil
			}
		}
	}
	d.opts.Log.Warnf("%v", errdefs.Mark(ErrNeedsKey, fmt.Errorf("%s, so %shosts accept it as %s only if their policy has %s", signedAs(signatures), mirror, d.to, rule)))
	return nil
}

// checkKey finds a key that the policy does not trust at the destination, where the
// image has no other signature that holds. A rule that the source shares may be
// meant for the source alone, so that draws only a warning.
func (d *destination) checkKey(ctx context.Context, source *registry.Image, manifests []registry.Stored, key *sign.Key) error {
	rules := source.Signers(d.to)
	if !d.to.Remote() || slices.ContainsFunc(rules, func(r registry.Requirement) bool {
		return r.Type == registry.Sigstore && !key.ExcludedBy(r, os.ReadFile)
	}) {
		return nil
	}
	if _, err := source.CheckPolicyAs(ctx, d.to, manifests); errdefs.KindOf(err) != errdefs.Refused {
		return err
	} else if d.signedBefore(ctx, manifests[0].Digest) {
		return nil
	}
	untrusted := fmt.Sprintf("the signature policy does not trust the signing key for %s", d.to)
	if !reflect.DeepEqual(rules, source.Signers(source.Ref)) {
		return errdefs.Errorf(errdefs.Refused, "%s: sign with a key that its rule names; nothing was written", untrusted)
	}
	d.opts.Log.Warnf("%s, so hosts with that policy refuse the image: sign with a key that it names, or give the destination a rule of its own", untrusted)
	return nil
}

// signedBefore reports whether the destination has the image, with signatures that
// hold there. So a ring can go back to an earlier image with no key.
func (d *destination) signedBefore(ctx context.Context, sum digest.Digest) bool {
	ref, opts := d.to, d.opts
	ref.Tag, ref.Digest, opts.AnyPlatform, opts.AsPushed = "", sum, true, true
	there, err := registry.Open(ctx, ref, opts)
	if err != nil {
		return false
	}
	defer there.Close() //nolint:errcheck // only read
	manifests, err := there.Manifests(ctx)
	if err == nil {
		_, err = there.CheckPolicyAs(ctx, d.to, manifests)
	}
	return err == nil
}

func signedAs(signatures []sign.Signature) string {
	var names []string
	for _, signature := range signatures {
		names = append(names, strconv.Quote(signature.Identity()))
	}
	if slices.Sort(names); len(names) == 0 {
		return "the image is not signed"
	}
	return "the image is signed as " + strings.Join(slices.Compact(names), " and ")
}
