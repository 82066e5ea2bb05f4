package firstboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Source is a place that can name a host's image.
type Source string

// The sources, in the order in which they are asked.
const (
	KernelArgument Source = "kernel-argument"
	Credential     Source = "credential"
	Encapsulated   Source = "encapsulated-config"
	Pullspec       Source = "pullspec"
)

const (
	imageKey         = "hostlayer.image"
	encapsulatedFile = "/etc/ignition-machine-config-encapsulated.json"
	pullspecFile     = "/etc/pivot/image-pullspec"
)

// SystemCredentials returns the directory, in run, of those that the machine itself was given.
func SystemCredentials(run string) string { return filepath.Join(run, "credentials/@system") }

func (s Source) place() string {
	return map[Source]string{
		KernelArgument: "the kernel argument " + imageKey,
		Credential:     "the credential " + imageKey,
		Encapsulated:   encapsulatedFile,
		Pullspec:       pullspecFile,
	}[s]
}

// findImage passes over a source that is absent or empty. One that is damaged
// is an error, since the next would lead to an image that was not meant.
func (p Places) findImage() (Target, registry.Ref, error) {
	for _, source := range []Source{KernelArgument, Credential, Encapsulated, Pullspec} {
		image, err := p.read(source)
		target := Target{Source: source, Image: strings.TrimSpace(image)}
		if errors.Is(err, fs.ErrNotExist) || err == nil && target.Image == "" {
			continue
		}
		var ref registry.Ref
		if err == nil {
			ref, err = registry.Parse(target.Image)
		}
		if err != nil {
			return target, ref, fmt.Errorf("%s: %w", source.place(), err)
		}
		return target, ref, nil
	}
	return Target{}, registry.Ref{}, nil
}

func (p Places) read(source Source) (string, error) {
	switch source {
	case KernelArgument:
		image, _ := kargs.Lookup(p.KernelArguments, imageKey)
		return image, nil
	case Credential:
		for _, dir := range slices.Backward(p.Credentials) {
			if data, err := os.ReadFile(filepath.Join(dir, imageKey)); !errors.Is(err, fs.ErrNotExist) {
				return textOf(data, err)
			}
		}
		return "", nil
	case Encapsulated:
		document, err := textOf(tree.Read(p.Files, encapsulatedFile))
		if err != nil || strings.TrimSpace(document) == "" {
			return "", err
		}
		var config struct {
			Spec struct {
				OSImageURL string `json:"osImageURL"`
			} `json:"spec"`
		}
		if err := json.Unmarshal([]byte(document), &config); err != nil {
			return "", errdefs.Errorf(errdefs.BadInput, "%w: write a MachineConfig as JSON, with the image in spec.osImageURL", err)
		}
		return config.Spec.OSImageURL, nil
	default:
		return textOf(tree.Read(p.Files, pullspecFile))
	}
}

func textOf(data []byte, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return text(data)
}

// Managed returns the paths that an image's configs own.
func Managed(contents *layers.Contents) map[string]bool {
	managed := map[string]bool{}
	for _, entry := range contents.Managed() {
		managed[entry.Path] = true
	}
	return managed
}
