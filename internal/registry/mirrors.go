package registry

import (
	"os"

	"github.com/containers/image/v5/pkg/docker/config"
	"github.com/containers/image/v5/pkg/sysregistriesv2"
	"github.com/containers/image/v5/types"
)

// Unmirrored is System for a read that the named registry itself must answer,
// because a write will follow from it.
func (o Options) Unmirrored(ref Ref) (*types.SystemContext, error) {
	sys, err := o.System(ref)
	if err != nil {
		return nil, err
	}
	settings, err := sysregistriesv2.FindRegistry(sys, ref.Name)
	if err != nil || settings == nil || len(settings.Mirrors) == 0 && settings.Location == settings.Prefix {
		return sys, err
	}
	// The library cannot leave out mirrors alone, so the rest of registries.conf is carried over.
	login, err := config.GetCredentials(sys, ref.Name)
	if err != nil {
		return nil, err
	}
	if settings.Insecure {
		sys.DockerInsecureSkipTLSVerify = types.OptionalBoolTrue
	}
	sys.DockerAuthConfig, sys.SystemRegistriesConfPath, sys.SystemRegistriesConfDirPath = &login, os.DevNull, os.DevNull
	return sys, nil
}
