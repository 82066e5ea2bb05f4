package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// namesImage tells a REF from a PATH. A mistyped folder must not become a
// question to Docker Hub, so an image needs a transport, tag, digest or registry.
func namesImage(arg string) bool {
	if _, err := os.Lstat(arg); err == nil || filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") {
		return false
	}
	host, name, _ := strings.Cut(arg, "/")
	isConfig := source.IsConfig(arg)
	return strings.ContainsAny(arg, ":@") || name != "" && !isConfig && (strings.Contains(host, ".") || host == "localhost")
}

// openImage opens an argument that must be a REF.
func openImage(ctx context.Context, name string, opts registry.Options) (*registry.Image, error) {
	ref, err := parseImage(name)
	if err != nil {
		return nil, err
	}
	opts.AnyPlatform = true
	return registry.Open(ctx, ref, opts)
}

// parseImage parses an argument that must be a REF.
func parseImage(name string) (registry.Ref, error) {
	if _, err := os.Lstat(name); err == nil && !strings.Contains(name, ":") {
		return registry.Ref{}, errdefs.Errorf(errdefs.BadInput, "%q is a file or folder, where an image belongs: name the image first, and a local one with oci:, oci-archive: or dir:", name)
	}
	return registry.Parse(name)
}
