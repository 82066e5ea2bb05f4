// Package image turns a base and rendered trees into an OCI image. It deals in
// values: nothing here reads a layer, makes a request or writes a file.
package image

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/layers"
)

// Provenance is what an image says of where it came from. Any part may be empty.
type Provenance struct {
	BaseName, Source, Revision string
	// Labels are added to those of the base.
	Labels map[string]string
	// Created is nil for an image that takes its base's time.
	Created *time.Time
}

// Image is a finished image. Making one reads no base layer and writes nothing.
type Image struct {
	Digest digest.Digest
	// Platform is how an index lists the image.
	Platform v1.Platform
	// Added are the layers on top of the base.
	Added []Layer

	base                     Base
	manifest                 v1.Manifest
	needs                    layers.Needs
	manifestJSON, configJSON []byte
}

// Assemble appends added to base. In needs, Layers lists the base's only.
func Assemble(base Base, added []Layer, needs layers.Needs, from Provenance) (*Image, error) {
	img := &Image{Platform: base.Image.Config.Platform, Added: added, base: base, needs: needs}
	descriptors := slices.Clone(base.Image.Manifest.Layers)
	img.needs.Layers = slices.Clone(needs.Layers)
	for _, layer := range added {
		descriptors = append(descriptors, layer.Descriptor())
		img.needs.Layers = append(img.needs.Layers, layer.Needs)
	}
	annotations, err := annotate(base, img.needs, from)
	if err != nil {
		return nil, err
	}
	config := extendConfig(base.Image.Config, added, from.Created)
	if len(from.Labels) > 0 {
		config.Config.Labels, annotations[layers.AnnotationBaseLabels] = addLabels(config.Config.Labels, from.Labels)
	}
	if err := img.seal(config, descriptors, annotations); err != nil {
		return nil, err
	}
	return img, nil
}

// seal writes the config and the manifest, which decide the digest.
func (img *Image) seal(config v1.Image, descriptors []v1.Descriptor, annotations map[string]string) (err error) {
	if img.configJSON, err = json.Marshal(config); err != nil {
		return fmt.Errorf("write the image's config: %w", err)
	}
	img.manifest = v1.Manifest{
		Versioned:   specs.Versioned{SchemaVersion: 2},
		MediaType:   v1.MediaTypeImageManifest,
		Config:      v1.Descriptor{MediaType: v1.MediaTypeImageConfig, Digest: digest.FromBytes(img.configJSON), Size: int64(len(img.configJSON))},
		Layers:      descriptors,
		Annotations: annotations,
	}
	if img.manifestJSON, err = json.Marshal(img.manifest); err != nil {
		return fmt.Errorf("write the image's manifest: %w", err)
	}
	img.Digest = digest.FromBytes(img.manifestJSON)
	return nil
}

// Documents returns the manifest and the config, as a reader of the written image would get them.
func (img *Image) Documents() (manifest v1.Manifest, config v1.Image, err error) {
	err = json.Unmarshal(img.configJSON, &config)
	return img.manifest, config, err
}

func extendConfig(config v1.Image, added []Layer, created *time.Time) v1.Image {
	config.RootFS.DiffIDs = slices.Clone(config.RootFS.DiffIDs)
	config.History = slices.Clone(config.History)
	// Tools refuse a history that accounts for only some of the layers.
	for range len(config.RootFS.DiffIDs) - len(layerSteps(config.History)) {
		config.History = append(config.History, v1.History{Comment: "base layer"})
	}
	if created == nil {
		// The base's own `created` does not survive a build that sets one, and its history does.
		for _, step := range config.History {
			if step.Created != nil {
				created = step.Created
			}
		}
	}
	config.Created = created
	for _, layer := range added {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.DiffID)
		config.History = append(config.History, v1.History{Created: created, CreatedBy: historyPrefix + layer.title()})
	}
	return config
}

func annotate(base Base, needs layers.Needs, from Provenance) (map[string]string, error) {
	needsJSON, err := json.Marshal(needs)
	if err != nil {
		return nil, err
	}
	annotations := base.inherited()
	annotations[layers.AnnotationFormat] = strconv.Itoa(layers.FormatVersion)
	annotations[layers.AnnotationNeeds] = string(needsJSON)
	for key, value := range map[string]string{
		v1.AnnotationBaseImageDigest: base.Origin.String(),
		v1.AnnotationBaseImageName:   from.BaseName,
		v1.AnnotationSource:          from.Source,
		v1.AnnotationRevision:        from.Revision,
	} {
		if value != "" {
			annotations[key] = value
		}
	}
	if from.Created != nil {
		annotations[v1.AnnotationCreated] = from.Created.UTC().Format(time.RFC3339)
	}
	return annotations, nil
}
