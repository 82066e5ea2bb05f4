// Package review compares and describes images for people and pipelines. It
// reads an image's config layers and its last layer. Of its base it needs only
// the package database, and only where two bases differ.
package review

import (
	"fmt"
	"path"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// The roles of layers that hostlayer did not make: below its own, and above.
const (
	roleBase    = "base"
	roleForeign = "foreign"
)

// Identity says which image is meant.
type Identity struct {
	// Image is a reference by digest, and empty for an image that is not written.
	Image    string        `json:"image,omitempty"`
	Digest   digest.Digest `json:"digest"`
	Platform string        `json:"platform"`
	// Base is the base's digest, after its name where the image gives one.
	Base     string `json:"base,omitempty"`
	Kernel   string `json:"kernel,omitempty"`
	Source   string `json:"source,omitempty"`
	Revision string `json:"revision,omitempty"`
}

// Layer is one layer of an image.
type Layer struct {
	Role   string        `json:"role"`
	Config string        `json:"config,omitempty"`
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`

	diffID digest.Digest
}

func (l Layer) hasRecords() bool { return l.Role == layers.RoleConfig || l.Role == layers.RoleSummary }

// Image is an image's records, with the files that may be shown.
type Image struct {
	Identity
	layers   []Layer
	deltas   []delta.Delta
	contents *layers.Contents
	files    files
	// platforms lists those of the image's index, if it has one.
	platforms []string
	// installed lists the packages, which may take reading the base.
	installed func() ([]pkgdb.Package, error)
}

func newImage(sum digest.Digest, manifest v1.Manifest, config v1.Image) *Image {
	img := &Image{files: files{}, Identity: Identity{
		Digest: sum, Platform: path.Join(config.OS, config.Architecture),
		Base:   manifest.Annotations[v1.AnnotationBaseImageDigest],
		Source: manifest.Annotations[v1.AnnotationSource], Revision: manifest.Annotations[v1.AnnotationRevision],
	}}
	if name := manifest.Annotations[v1.AnnotationBaseImageName]; name != "" {
		img.Base = fmt.Sprintf("%s (%s)", name, img.Base)
	}
	other := roleBase
	for i, title := range image.Titles(manifest, config) {
		if title.Role == "" {
			title.Role = other
		} else {
			other = roleForeign
		}
		blob := manifest.Layers[i]
		img.layers = append(img.layers, Layer{title.Role, title.Config, blob.Digest, blob.Size, config.RootFS.DiffIDs[i]})
	}
	return img
}

func (img *Image) side() disruption.Image {
	side := disruption.Image{Contents: img.contents}
	for _, layer := range img.layers {
		side.Layers = append(side.Layers, layer.diffID.String())
	}
	return side
}

// BuiltWithoutApplier is false for an image that hostlayer did not build.
func (img *Image) BuiltWithoutApplier() bool {
	return img.contents.Summary.Format > 0 && img.contents.Summary.Stack.Applier == 0
}

// caveat says what the records leave out, if anything.
func (img *Image) caveat(subject string) []string {
	switch {
	case img.contents.Summary.Format == 0:
		return []string{subject + " has no hostlayer records, so its files are not known"}
	case !img.side().Described():
		return []string{subject + " has layers of another tool, whose files are not known"}
	}
	return nil
}

// text returns one side of a file's diff. It is a missing file for anything but a file.
func (img *Image) text(label string, entry *layers.Managed) textdiff.File {
	if entry == nil || entry.Type != layers.TypeFile && entry.Type != layers.TypeHardlink {
		return textdiff.File{Label: "/dev/null"}
	}
	return textdiff.File{
		Label: label + entry.Path, Size: entry.Size, Public: img.files.public(entry.Entry),
		Read: func() ([]byte, error) {
			data, err := img.files.read(entry.ShipPath())
			if err != nil {
				return nil, errdefs.Errorf(errdefs.BadInput, "the records list %q, and the layers do not have it (%w): build the image again", entry.Path, err)
			}
			return data, nil
		},
	}
}
