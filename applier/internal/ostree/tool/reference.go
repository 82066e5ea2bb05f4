package tool

import (
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

const inRegistry = "registry"

// Reference names an image as both tools do.
type Reference struct {
	Transport, Name string
	Signature
}

// Signature is what a tool demands of an image beyond the host's policy.json.
// Neither tool carries it over to another reference.
type Signature struct {
	// Enforced refuses a policy whose default accepts anything.
	Enforced bool
	// Remote names the ostree remote whose keys must have signed the base.
	Remote string
}

// CheckTransport refuses an image in a place that the tools cannot read.
func CheckTransport(ref registry.Ref) error {
	if ref.Transport == registry.Dir {
		return errdefs.Errorf(errdefs.BadInput, "bootc and rpm-ostree cannot read %s: copy the image to a registry, oci:, oci-archive: or containers-storage:", ref)
	}
	return nil
}

// ReferenceTo names img by digest where the tools allow that, which is in a registry.
func ReferenceTo(img *registry.Image, signature Signature) (Reference, error) {
	ref := Reference{Transport: string(img.Ref.Transport), Name: img.Ref.Name, Signature: signature}
	var err error
	switch img.Ref.Transport {
	case registry.Docker:
		ref.Transport, ref.Name = inRegistry, img.Pinned()
		// The signature may be on the index alone.
		if img.IndexDigest != "" {
			ref.Name = img.Ref.Pinned(img.IndexDigest)
		}
	case registry.Layout, registry.Archive:
		// The daemon of rpm-ostree has a working directory of its own.
		if ref.Name, err = filepath.Abs(ref.Name); img.Ref.Tag != "" {
			ref.Name += ":" + img.Ref.Tag
		}
	}
	return ref, err
}

// Image spells the reference as hostlayer's commands take it.
func (r Reference) Image() string {
	if r.Transport == "" || r.Transport == inRegistry {
		return r.Name
	}
	return r.Transport + ":" + r.Name
}

// spelled is the form that rpm-ostree takes.
func (r Reference) spelled() string {
	prefix := "ostree-unverified-image:"
	switch {
	case r.Remote != "":
		prefix = "ostree-remote-image:" + r.Remote + ":"
	case r.Enforced:
		prefix = "ostree-image-signed:"
	}
	if r.Transport == inRegistry {
		return prefix + "docker://" + r.Name
	}
	return prefix + r.Image()
}

// parseSpelled reads every form of spelled. It does not know how an unknown one is verified.
func parseSpelled(text string) (ref Reference, known bool) {
	scheme, rest, _ := strings.Cut(text, ":")
	switch scheme {
	case "ostree-unverified-registry", "ostree-unverified-image":
	case "ostree-image-signed":
		ref.Enforced = true
	case "ostree-remote-registry", "ostree-remote-image":
		ref.Remote, rest, _ = strings.Cut(rest, ":")
	default:
		return ref, false
	}
	if name, ok := strings.CutPrefix(rest, "docker://"); ok || strings.HasSuffix(scheme, "-registry") {
		ref.Transport, ref.Name = inRegistry, name
		return ref, true
	}
	ref.Transport, ref.Name, known = strings.Cut(rest, ":")
	return ref, known
}
