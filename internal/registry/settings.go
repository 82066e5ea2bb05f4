package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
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

// Requirement is the part of a signature policy's requirement that names keys.
// The library's own types are not exported.
type Requirement struct {
	Type                        string
	KeyPath, RekorPublicKeyPath string
	KeyPaths                    []string
	KeyData                     []byte
	KeyDatas                    [][]byte
	Fulcio                      struct{ CAPath string }
}

// ErrRejectedByName means that a policy accepts no image of a name, however it is signed.
var ErrRejectedByName = errors.New("it rejects every image of that name")

// PolicyKeys parses a signature policy. It returns the files of the keys and
// certificates that judging ref would read; ref may be nil.
func PolicyKeys(data []byte, ref *Ref) (files []string, err error) {
	requirements, err := Requirements(data, ref)
	for _, r := range requirements {
		if r.Type == "reject" {
			err = ErrRejectedByName
		}
		files = append(append(files, r.KeyPath, r.RekorPublicKeyPath, r.Fulcio.CAPath), r.KeyPaths...)
	}
	return slices.DeleteFunc(files, func(name string) bool { return name == "" }), err
}

// Requirements parses a signature policy, and returns all that it asks of ref, which may be nil.
func Requirements(data []byte, ref *Ref) (all []Requirement, err error) {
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
	err = json.Unmarshal([]byte((&policy{rules: rules}).rule(image)), &all)
	return all, err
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

// RejectsAll reports whether a signature policy has no rule but "reject".
func RejectsAll(data []byte) bool {
	rules, err := signature.NewPolicyFromBytes(data)
	if err != nil {
		return false
	}
	all := []signature.PolicyRequirements{rules.Default}
	for _, scopes := range rules.Transports {
		all = slices.AppendSeq(all, maps.Values(scopes))
	}
	return !slices.ContainsFunc(all, func(rule signature.PolicyRequirements) bool {
		return !slices.ContainsFunc(rule, func(r signature.PolicyRequirement) bool { return reflect.DeepEqual(r, signature.NewPRReject()) })
	})
}
