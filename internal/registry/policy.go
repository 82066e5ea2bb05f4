package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/containers/image/v5/image"
	"github.com/containers/image/v5/signature"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

type policy struct {
	file  string
	rules *signature.Policy
	// sigstore is true if any rule asks for a sigstore signature.
	sigstore bool
}

// loadPolicy returns nil only where no policy exists. A damaged one is an error.
func (o Options) loadPolicy() (*policy, error) {
	file := cmp.Or(o.Policy, o.setting("policy.json"))
	if file == "" {
		return nil, nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "read the signature policy: %w", err)
	}
	if o.Policy == "" && o.Root != "" {
		// An offline host has its files behind links in a scratch folder.
		file = PolicyFile
	}
	rules, err := signature.NewPolicyFromBytes(data)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "%s is not a signature policy (%w): see containers-policy.json(5)", file, err)
	}
	return &policy{file, rules, bytes.Contains(data, []byte(`"sigstoreSigned"`))}, nil
}

// CheckPolicy refuses, with errdefs.Refused, an image that the signature policy
// does not allow. A signature on the index covers each of its images.
func (img *Image) CheckPolicy(ctx context.Context) error {
	if img.policy == nil {
		img.opts.Log.Infof("notice: no signature policy is set, so %s is accepted unchecked", img.Ref)
		return nil
	}
	return img.evaluate(ctx, img.Ref, img.signed)
}

// evaluate accepts the image of that name if the policy allows any of the manifests,
// by the signatures of any one source. The rule is always that of the name.
func (img *Image) evaluate(ctx context.Context, name Ref, manifests []digest.Digest) error {
	policyContext, err := signature.NewPolicyContext(img.policy.rules)
	if err != nil {
		return err
	}
	defer policyContext.Destroy() //nolint:errcheck // fails only for a context that is in use
	var as types.ImageReference
	if name.Remote() {
		if as, err = name.Reference(); err != nil {
			return err
		}
	}
	refused := false
	err = img.fetch(ctx, func(ctx context.Context, from *connection, _ *Watch) error {
		judged := cmp.Or(as, from.source.Reference())
		var reason error
		for _, sum := range manifests {
			allowed, err := policyContext.IsRunningImageAllowed(ctx, image.UnparsedInstanceWithReference(from.manifest(sum), judged))
			if allowed {
				return nil
			}
			// A signature that could not be fetched is no verdict.
			if err != nil && (ctx.Err() != nil || img.Ref.Remote() && (mayPass(err) || statusOf(err) == http.StatusUnauthorized)) {
				return err
			}
			// What is wrong with a signature says more than the lack of one.
			if reason == nil || !strings.Contains(fmt.Sprint(err), noSignature) {
				reason = err
			}
		}
		reason = img.policy.explain(name, judged, reason)
		if len(img.sources) == 1 || strings.Contains(img.policy.rule(judged), `"type":"reject"`) {
			refused = true
			return Final(reason)
		}
		// A source that may lack the image as well says nothing about it.
		refused = refused || from.mirror == img.Mirror
		return reason
	})
	if err != nil && refused && ctx.Err() == nil {
		return errdefs.Errorf(errdefs.Refused, "the signature policy %s refuses %s: %w", img.policy.file, name, err)
	}
	return err
}

// The library's refusals have one type, and differ in their text alone.
const noSignature = "no signature exists"

var claimedName = regexp.MustCompile(`for identity "?([^"\s]+)`)

// rule returns, as JSON, the requirements that apply to an image.
func (p *policy) rule(ref types.ImageReference) string {
	requirements, scopes := p.rules.Default, p.rules.Transports[ref.Transport().Name()]
	for _, scope := range slices.Concat([]string{ref.PolicyConfigurationIdentity()}, ref.PolicyConfigurationNamespaces(), []string{""}) {
		if found, ok := scopes[scope]; ok {
			requirements = found
			break
		}
	}
	text, _ := json.Marshal(requirements) // they were read from JSON
	return string(text)
}

// explain adds to the refusals that an image may meet though the right key signed
// it. It advises no setting that the rule has already, or that would not help.
func (p *policy) explain(name Ref, ref types.ImageReference, reason error) error {
	text, rule := fmt.Sprint(reason), p.rule(ref)
	var claims []Ref
	for _, match := range claimedName.FindAllStringSubmatch(text, -1) {
		if claim, err := Parse(match[1]); err == nil {
			claims = append(claims, claim)
		}
	}
	switch {
	case !p.sigstore:
	case len(claims) > 0 && (strings.Contains(rule, `"exact`) || strings.Contains(rule, `"remapIdentity"`)):
		return fmt.Errorf("%w: the rule's signedIdentity names another image, so correct that, or sign for the name that it gives", reason)
	case len(claims) > 0 && !name.Remote():
		return fmt.Errorf("%w: a folder has no name of its own, so set the rule's signedIdentity to exactRepository", reason)
	case slices.ContainsFunc(claims, func(claim Ref) bool { return claim.Name == name.Name }):
		return errdefs.Mark(ErrOtherName, fmt.Errorf("%w: it is signed for another tag, so set the rule's signedIdentity to matchRepository", reason))
	case len(claims) > 0:
		return errdefs.Mark(ErrOtherName, fmt.Errorf("%w: it is signed for another repository, so pull it from there, set the rule's signedIdentity to remapIdentity", reason))
	case strings.Contains(text, noSignature):
		return errdefs.Mark(ErrUnsigned, reason)
	case strings.Contains(text, "signature verification failed"):
		return errdefs.Mark(ErrWrongKey, reason)
	}
	return reason
}

// The types of Requirement that ask for a signature.
const (
	Sigstore = "sigstoreSigned"
	GPG      = "signedBy"
)

// Signers returns the requirements by which the policy asks for signatures of an image of that name.
func (img *Image) Signers(name Ref) (all []Requirement) {
	if ref, err := name.Reference(); err == nil && img.policy != nil {
		_ = json.Unmarshal([]byte(img.policy.rule(ref)), &all) // The library has accepted them.
	}
	return slices.DeleteFunc(all, func(r Requirement) bool { return r.Type != Sigstore && r.Type != GPG })
}

// CheckPolicyAs is CheckPolicy for the image and its signatures under another name
// in a registry. checked is false where no rule asks for a sigstore signature there.
func (img *Image) CheckPolicyAs(ctx context.Context, name Ref, stored []Stored) (checked bool, err error) {
	ref, err := name.Reference()
	if err != nil || img.policy == nil || !strings.Contains(img.policy.rule(ref), `"sigstoreSigned"`) {
		return false, err
	}
	return true, img.evaluateAll(ctx, name, stored)
}

// CheckPolicyOfAll is CheckPolicy for all that Manifests returned: the index must
// be allowed, or else each manifest that it lists.
func (img *Image) CheckPolicyOfAll(ctx context.Context, stored []Stored) error {
	if img.policy == nil {
		return img.CheckPolicy(ctx)
	}
	err := img.evaluateAll(ctx, img.Ref, stored)
	if err == nil && len(img.Signers(img.Ref)) == 0 {
		img.opts.Log.Infof("notice: the signature policy %s asks for no signature, so %s is accepted unchecked", img.policy.file, img.Ref)
	}
	return err
}

func (img *Image) evaluateAll(ctx context.Context, name Ref, stored []Stored) error {
	top := stored[0].Digest
	err := img.evaluate(ctx, name, []digest.Digest{top})
	if errdefs.KindOf(err) != errdefs.Refused {
		return err
	}
	for _, instance := range stored[1:] {
		if err = img.evaluate(ctx, name, []digest.Digest{top, instance.Digest}); err != nil {
			break
		}
	}
	return err
}
