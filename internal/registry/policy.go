package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containers/image/v5/docker/reference"
	"github.com/containers/image/v5/pkg/sysregistriesv2"
	"github.com/containers/image/v5/signature"
	"github.com/containers/image/v5/types"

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
	judge, err := signature.NewPolicyContext(img.policy.rules)
	if err != nil {
		return err
	}
	defer judge.Destroy() //nolint:errcheck // fails only for a context that is in use
	return img.opts.Retry(ctx, img.Ref, func(ctx context.Context, _ *Watch) error {
		var reason error
		for _, candidate := range img.signed {
			allowed, err := judge.IsRunningImageAllowed(ctx, candidate)
			if allowed {
				return nil
			}
			// A signature that could not be fetched is no verdict.
			if err != nil && (ctx.Err() != nil || img.Ref.Remote() && mayPass(err)) {
				return err
			}
			reason = err
		}
		return Final(errdefs.Errorf(errdefs.Refused, "the signature policy %s refuses %s: %w", img.policy.file, img.Ref, img.explain(reason)))
	})
}

// explain adds to the refusals that an image may meet though the right key signed it.
func (img *Image) explain(reason error) error {
	switch text := fmt.Sprint(reason); {
	case !img.policy.sigstore:
	case strings.Contains(text, "for identity") && !img.Ref.Remote():
		return fmt.Errorf("%w: a folder has no name of its own, so set the rule's signedIdentity to exactRepository", reason)
	case strings.Contains(text, "for identity"):
		return fmt.Errorf("%w: pull it by that name, or set the rule's signedIdentity to matchRepository or remapIdentity", reason)
	case strings.Contains(text, "no signature exists"):
		return errdefs.Mark(ErrUnsigned, reason)
	case strings.Contains(text, "signature verification failed"):
		return errdefs.Mark(ErrWrongKey, reason)
	}
	return reason
}

// attachmentSettings makes a registries.d that holds the host's files, and one
// more that lets the library fetch ref's sigstore signatures, which by default it
// does not. The caller removes the folder.
func (o Options) attachmentSettings(sys *types.SystemContext, ref Ref) (string, error) {
	scopes, err := pullScopes(sys, ref)
	if err != nil {
		return "", err
	}
	files := map[string][]byte{}
	if dir := o.setting("registries.d"); dir != "" {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return "", err
		}
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) != ".yaml" {
				continue
			}
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return "", err
			}
			files["host-"+entry.Name()] = data
			// A scope may be set in one file only, and the host's word stands.
			scopes = slices.DeleteFunc(scopes, func(scope string) bool { return bytes.Contains(data, []byte(scope)) })
		}
	}
	type scopeSettings struct {
		Attachments bool `json:"use-sigstore-attachments"`
	}
	settings := map[string]scopeSettings{}
	for _, scope := range scopes {
		settings[scope] = scopeSettings{true}
	}
	// JSON is YAML.
	if files["hostlayer.yaml"], err = json.Marshal(map[string]map[string]scopeSettings{"docker": settings}); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(sys.BigFilesTemporaryDir, "hostlayer-registries-")
	if err != nil {
		return "", err
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return "", errors.Join(err, os.RemoveAll(dir))
		}
	}
	return dir, nil
}

// pullScopes returns the exact names under which ref may be pulled, mirrors included.
func pullScopes(sys *types.SystemContext, ref Ref) ([]string, error) {
	logical, err := ref.Reference()
	if err != nil {
		return nil, err
	}
	named := logical.DockerReference()
	scopes := []string{named.String()}
	settings, err := sysregistriesv2.FindRegistry(sys, named.Name())
	if err != nil || settings == nil {
		return scopes, err
	}
	sources, err := settings.PullSourcesFromReference(named)
	for _, source := range sources {
		scopes = append(scopes, reference.TagNameOnly(source.Reference).String())
	}
	return scopes, err
}
