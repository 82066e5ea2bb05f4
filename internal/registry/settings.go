package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containers/image/v5/docker"
	"github.com/containers/image/v5/docker/reference"
	"github.com/containers/image/v5/pkg/sysregistriesv2"
	"github.com/containers/image/v5/signature"
	"github.com/containers/image/v5/types"
)

// The files of a host that configure containers/image.
const (
	PolicyFile     = "/etc/containers/policy.json"
	RegistriesFile = "/etc/containers/registries.conf"
	RegistriesDir  = "/etc/containers/registries.conf.d"
	SignaturesDir  = "/etc/containers/registries.d"
)

// PolicyKeys parses a signature policy. It returns the files of the keys and
// certificates that judging ref would read; ref may be nil.
func PolicyKeys(data []byte, ref *Ref) ([]string, error) {
	rules, err := signature.NewPolicyFromBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%w: see containers-policy.json(5)", err)
	}
	if ref == nil || !ref.Remote() {
		return nil, nil
	}
	image, err := ref.Reference()
	if err != nil {
		return nil, err
	}
	requirements := rules.Default
	for _, scope := range slices.Concat([]string{image.PolicyConfigurationIdentity()}, image.PolicyConfigurationNamespaces(), []string{""}) {
		if own, ok := rules.Transports[string(Docker)][scope]; ok {
			requirements = own
			break
		}
	}
	// The library's types for the requirements are not exported.
	var named []struct {
		KeyPath, RekorPublicKeyPath string
		KeyPaths                    []string
		Fulcio                      struct{ CAPath string }
	}
	if data, err = json.Marshal(requirements); err == nil {
		err = json.Unmarshal(data, &named)
	}
	var files []string
	for _, r := range named {
		files = append(append(files, r.KeyPath, r.RekorPublicKeyPath, r.Fulcio.CAPath), r.KeyPaths...)
	}
	return slices.DeleteFunc(files, func(name string) bool { return name == "" }), err
}

// ParseSettings has the library read files, by their paths on a host, as a pull would: RegistriesFile
// and those in RegistriesDir and SignaturesDir. problem is what it says of them, and err that it could not be asked.
func ParseSettings(files map[string][]byte) (problem, err error) {
	top, err := os.MkdirTemp("", "hostlayer-settings-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(top) //nolint:errcheck // a scratch folder
	err = errors.Join(os.MkdirAll(top+RegistriesDir, 0o700), os.MkdirAll(top+SignaturesDir, 0o700), os.WriteFile(top+RegistriesFile, nil, 0o600))
	for name, data := range files {
		err = errors.Join(err, os.WriteFile(top+name, data, 0o600))
	}
	anyImage, errRef := docker.ParseReference("//registry.invalid/image")
	if err = errors.Join(err, errRef); err != nil {
		return nil, err
	}
	sys := &types.SystemContext{SystemRegistriesConfPath: top + RegistriesFile, SystemRegistriesConfDirPath: top + RegistriesDir, RegistriesDirPath: top + SignaturesDir}
	if _, problem = sysregistriesv2.TryUpdatingCache(sys); problem == nil {
		_, problem = docker.SignatureStorageBaseURL(sys, anyImage, false)
	}
	if problem != nil {
		problem = errors.New(strings.ReplaceAll(problem.Error(), top, ""))
	}
	return problem, nil
}

// pingTime bounds the wait for one source.
const pingTime = 15 * time.Second

// Ping returns nil if ref's registry, or a mirror of it, gives any HTTP answer.
func (o Options) Ping(ctx context.Context, ref Ref) error {
	// After a live switch the files are not those that this process has read.
	sysregistriesv2.InvalidateCache()
	sys, err := o.System(ref)
	if err != nil {
		return err
	}
	sources, err := pullSources(sys, ref)
	failures := []error{err}
	for _, source := range sources {
		own := *sys
		if source.Endpoint.Insecure {
			own.DockerInsecureSkipTLSVerify = types.OptionalBoolTrue
		}
		limited, cancel := context.WithTimeout(ctx, pingTime)
		err := docker.CheckAuth(limited, &own, "", "", reference.Domain(source.Reference))
		cancel()
		if err == nil || statusOf(err) != 0 || errors.Is(err, docker.ErrTooManyRequests) {
			return nil
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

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
