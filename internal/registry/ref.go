// Package registry reads images from registries, layouts, archives and container
// stores. It checks every byte against its digest, and retries what may pass.
package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containers/image/v5/directory"
	"github.com/containers/image/v5/docker"
	"github.com/containers/image/v5/docker/reference"
	"github.com/containers/image/v5/oci/archive"
	"github.com/containers/image/v5/oci/layout"
	"github.com/containers/image/v5/storage"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// Transport is a kind of place for images.
type Transport string

// The transports.
const (
	Docker  Transport = "docker"
	Layout  Transport = "oci"
	Archive Transport = "oci-archive"
	Dir     Transport = "dir"
	Storage Transport = "containers-storage"
)

// DefaultTag names the image of a layout for which a reference gives no tag.
const DefaultTag = "latest"

// Ref names an image. Making one touches neither disk nor network.
type Ref struct {
	Transport Transport
	// Name is the repository, the path, or all that names an image in a store.
	Name string
	Tag  string
	// Digest, if set, is what the manifest must hash to, on any transport.
	Digest digest.Digest
}

// Parse reads a containers/image reference. One without a transport names a
// registry image, and any may end in @DIGEST.
func Parse(text string) (Ref, error) {
	ref, err := parse(text)
	if err != nil {
		return Ref{}, errdefs.Errorf(errdefs.BadInput, "%q is not an image reference (%w): "+
			"write REGISTRY/NAME:TAG, oci:DIR:TAG, oci-archive:FILE, dir:DIR or containers-storage:NAME", text, err)
	}
	return ref, nil
}

func parse(text string) (Ref, error) {
	prefix, rest, found := strings.Cut(text, ":")
	switch transport := Transport(prefix); {
	case !found:
	case transport == Layout, transport == Archive, transport == Dir, transport == Storage:
		return parseLocal(transport, rest)
	case transport == Docker && strings.HasPrefix(rest, "//"):
		text = rest[2:]
	case strings.HasPrefix(rest, "//"), slices.Contains([]string{"docker-archive", "docker-daemon", "ostree", "sif", "tarball"}, prefix):
		return Ref{}, fmt.Errorf("the transport %s is not supported", prefix)
	}
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return Ref{}, err
	}
	ref := Ref{Transport: Docker, Name: named.Name()}
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok {
		ref.Tag = tagged.Tag()
	}
	if pinned, ok := named.(reference.Digested); ok {
		ref.Digest = pinned.Digest()
	}
	return ref, nil
}

func parseLocal(transport Transport, text string) (Ref, error) {
	ref := Ref{Transport: transport, Name: text}
	if at := strings.LastIndex(text, "@sha256:"); at >= 0 {
		ref.Name, ref.Digest = text[:at], digest.Digest(text[at+1:])
		if err := ref.Digest.Validate(); err != nil {
			return Ref{}, err
		}
	}
	if transport == Layout || transport == Archive {
		ref.Name, ref.Tag, _ = strings.Cut(ref.Name, ":")
	}
	if ref.Name == "" {
		return Ref{}, errors.New("nothing follows the transport")
	}
	return ref, nil
}

// String gives a text that Parse takes. A registry image has no transport in it.
func (r Ref) String() string {
	text := r.Name
	if !r.Remote() {
		text = string(r.Transport) + ":" + text
	}
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + r.Digest.String()
	}
	return text
}

// Format prints the reference for a message. The name of a folder may hold anything.
func (r Ref) Format(f fmt.State, verb rune) { textdiff.Name(r.String()).Format(f, verb) }

// Pinned names the image with that digest in the same place.
func (r Ref) Pinned(sum digest.Digest) string {
	r.Digest = sum
	if r.Transport != Archive {
		r.Tag = ""
	}
	return r.String()
}

// Remote reports whether the image is in a registry.
func (r Ref) Remote() bool { return r.Transport == Docker }

// Reference returns the library's form. For a container store it opens that store.
func (r Ref) Reference() (types.ImageReference, error) {
	switch r.Transport {
	case Layout:
		return r.inLayout()
	case Archive:
		return archive.NewReference(r.Name, cmp.Or(r.Tag, r.tagInArchive()))
	case Dir:
		return directory.NewReference(r.Name)
	case Storage:
		return storage.Transport.ParseReference(r.Name)
	}
	if r.Digest != "" {
		r.Tag = ""
	}
	return docker.ParseReference("//" + r.String())
}

// inLayout adds what the library lacks: finding an image by its digest, and
// DefaultTag among several.
func (r Ref) inLayout() (types.ImageReference, error) {
	if strings.HasPrefix(r.Tag, "@") {
		return layout.ParseReference(r.Name + ":" + r.Tag)
	}
	var index v1.Index
	// The library reports a missing or damaged index when it opens the layout.
	if data, err := os.ReadFile(filepath.Join(r.Name, v1.ImageIndexFile)); err == nil && json.Unmarshal(data, &index) == nil {
		if i := slices.IndexFunc(index.Manifests, func(d v1.Descriptor) bool { return d.Digest == r.Digest }); i >= 0 {
			return layout.NewIndexReference(r.Name, i)
		}
	}
	if r.Tag == "" && slices.ContainsFunc(index.Manifests, func(d v1.Descriptor) bool {
		return d.Annotations[v1.AnnotationRefName] == DefaultTag
	}) {
		r.Tag = DefaultTag
	}
	return layout.NewReference(r.Name, r.Tag)
}
