package registry

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containers/image/v5/types"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/version"
)

// Options says how to reach images. Its zero value is usable.
type Options struct {
	// Insecure allows plain http and unknown certificates.
	Insecure                  bool
	AuthFile, CertDir, Policy string
	// Platform is OS/ARCH[/VARIANT]. Empty takes this machine's from an index,
	// and any from a single image. Of a list with commas, the first is opened.
	Platform string
	// AnyPlatform takes the first image of an index that lacks this machine's.
	AnyPlatform bool
	// NoMirrors makes Open ask only the registry itself, at the location that registries.conf gives it.
	NoMirrors bool
	// AsPushed makes Open ask only where a push would go: the name as it is given.
	AsPushed bool
	// Unsigned is for what lies beside an image and is never signed. The policy would have
	// Open pass over a mirror's copy of it.
	Unsigned bool
	// Offline refuses registries.
	Offline bool
	// TempDir is where an archive is unpacked, by default the system's.
	TempDir string
	// Root, if set, is the root of the host whose policy.json, auth file,
	// registries.conf and certificates apply.
	Root string
	Log  *notice.Log

	// Attempts bounds the tries of one request; Backoff is the first wait between
	// them, and doubles; Stall is how long a registry may stay silent. Zero means
	// 5 tries, one second and one minute.
	Attempts       int
	Backoff, Stall time.Duration
	// Impatient gives up after Stall on a registry that asks for a longer wait, too.
	Impatient bool
}

// HostAuthFiles are the places of a host's logins, in order.
var HostAuthFiles = []string{
	"etc/hostlayer/auth.json", "etc/containers/auth.json",
	"run/ostree/auth.json", "etc/ostree/auth.json", "usr/lib/ostree/auth.json",
}

// System returns the library's settings for reaching ref, or refuses to.
func (o Options) System(ref Ref) (*types.SystemContext, error) {
	if o.Offline && ref.Remote() {
		return nil, errdefs.Mark(ErrOffline, errdefs.Errorf(errdefs.BadInput, "%s is in a registry", ref))
	}
	for _, given := range []struct {
		path string
		mark error
	}{{o.AuthFile, ErrAuthFile}, {o.CertDir, ErrCertDir}} {
		// The library takes a missing one for an empty one.
		if given.path == "" {
			continue
		}
		if _, err := os.Stat(given.path); err != nil {
			return nil, errdefs.Mark(given.mark, errdefs.With(errdefs.BadInput, err))
		}
	}
	sys := &types.SystemContext{
		AuthFilePath:             cmp.Or(o.AuthFile, os.Getenv("REGISTRY_AUTH_FILE")),
		SystemRegistriesConfPath: os.Getenv("CONTAINERS_REGISTRIES_CONF"),
		DockerCertPath:           o.CertDir,
		BigFilesTemporaryDir:     cmp.Or(o.TempDir, os.TempDir()),
		DockerRegistryUserAgent:  "hostlayer/" + version.Version,
	}
	if o.Insecure {
		// Otherwise left unset, so that `insecure` in registries.conf holds.
		sys.DockerInsecureSkipTLSVerify = types.OptionalBoolTrue
	}
	if o.Root != "" && o.Root != "/" {
		sys.RootForImplicitAbsolutePaths = o.Root
	}
	if o.Root != "" && sys.AuthFilePath == "" {
		sys.AuthFilePath = firstPresent(o.Root, HostAuthFiles...)
	}
	if o.Platform != "" {
		first, _, _ := strings.Cut(o.Platform, ",")
		parts := strings.Split(first, "/")
		if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
			return nil, errdefs.Errorf(errdefs.BadInput, "%q is not a platform: write it like linux/arm64", o.Platform)
		}
		parts = append(parts, "")
		sys.OSChoice, sys.ArchitectureChoice, sys.VariantChoice = parts[0], parts[1], parts[2]
	}
	if ref.Remote() {
		if info, err := os.Stat(sys.AuthFilePath); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			return nil, errdefs.Errorf(errdefs.BadInput, "the auth file %s is empty, as when CI gives a fork's pull request no secrets: fill it, or write {} for no login", sys.AuthFilePath)
		}
		return sys, useCredsStore(sys, ref)
	}
	return sys, nil
}

// firstPresent counts a file that cannot be examined as present, so that reading it fails aloud.
func firstPresent(root string, names ...string) string {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(root, name)); !os.IsNotExist(err) {
			return filepath.Join(root, name)
		}
	}
	return ""
}

// setting returns the file or folder of that name that configures containers/image, or "".
func (o Options) setting(name string) string {
	if home, err := os.UserHomeDir(); err == nil && o.Root == "" {
		own := filepath.Join(home, ".config/containers", name)
		if _, err := os.Lstat(own); err == nil {
			return own
		}
	}
	return firstPresent(cmp.Or(o.Root, "/"), "etc/containers/"+name)
}
