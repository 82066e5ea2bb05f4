package build

import (
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// signedIdentity returns the name that a signature will claim, or refuses a
// destination that would lose the signature.
func signedIdentity(to registry.Ref, given string) (string, error) {
	switch {
	case !to.Remote() && to.Transport != registry.Dir:
		return "", errdefs.Errorf(errdefs.BadInput, "%s cannot hold a signature: write to a registry or to dir:", to)
	case given == "" && to.Remote():
		return to.String(), nil
	case given == "":
		return "", errdefs.Errorf(errdefs.BadInput, "a signature names its image, and %s has no name: give --sign-identity REGISTRY/NAME:TAG", to)
	}
	identity, err := registry.Parse(given)
	if err != nil || !identity.Remote() || identity.Digest != "" {
		return "", errdefs.Errorf(errdefs.BadInput, "--sign-identity is %q: write it like registry.example.com/os/worker:latest", given)
	}
	return identity.String(), nil
}
