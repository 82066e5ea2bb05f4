package handover

import (
	"encoding/base64"
	"io/fs"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

const (
	// ignitionVersion is the oldest that has every field of a pin.
	ignitionVersion = "3.2.0"
	// generatedVersion is the value of config.GeneratedAnnotation.
	generatedVersion = "1"
)

// Pin is the MachineConfig that takes the place of the baked ones in a cluster.
type Pin struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec pinSpec `json:"spec"`
}

type pinSpec struct {
	OSImageURL      string       `json:"osImageURL"`
	Config          types.Config `json:"config"`
	KernelArguments []string     `json:"kernelArguments,omitempty"`
	KernelType      string       `json:"kernelType,omitempty"`
	Extensions      []string     `json:"extensions,omitempty"`
	ExtensionsImage string       `json:"baseOSExtensionsContainerImage,omitempty"`
	FIPS            bool         `json:"fips,omitempty"`
}

func pinName(pool string) string { return "99-" + pool + "-hostlayer" }

func newPin(pool string) *Pin {
	pin := &Pin{APIVersion: config.APIVersion, Kind: "MachineConfig"}
	pin.Metadata.Name = pinName(pool)
	pin.Metadata.Labels = map[string]string{config.RoleLabel: pool}
	pin.Metadata.Annotations = map[string]string{config.GeneratedAnnotation: generatedVersion}
	pin.Spec.Config.Ignition.Version = ignitionVersion
	return pin
}

// Marshal returns the pin to an image, which is a reference by digest.
func (p Pin) Marshal(image string, asJSON bool) ([]byte, error) {
	p.Spec.OSImageURL = image
	return config.Marshal(p, asJSON)
}

// Mode is that of the pin's file, which is private if it may hold a secret.
func (p Pin) Mode() fs.FileMode {
	passwd := p.Spec.Config.Passwd
	if len(p.Spec.Config.Storage.Files) > 0 || len(passwd.Groups) > 0 ||
		slices.ContainsFunc(passwd.Users, func(u types.PasswdUser) bool { return u.PasswordHash != nil }) {
		return 0o600
	}
	return 0o644
}

// addFile writes the bytes inline, since the MCO fetches nothing.
func (p *Pin) addFile(n spec.Node) {
	file := types.File{Node: types.Node{Path: n.Path, Overwrite: new(true)}}
	file.Contents.Source = new("data:;base64," + base64.StdEncoding.EncodeToString(n.Contents))
	// Left out, it would be inherited from the MCO's entry for this path.
	file.Contents.Compression = new("")
	if n.Mode != nil {
		file.Mode = new(int(*n.Mode))
	}
	file.User.ID, file.Group.ID = n.User.ID, n.Group.ID
	if n.User.Name != "" {
		file.User.Name = &n.User.Name
	}
	if n.Group.Name != "" {
		file.Group.Name = &n.Group.Name
	}
	p.Spec.Config.Storage.Files = append(p.Spec.Config.Storage.Files, file)
}

// unit returns the unit's entry, which is valid until the next call.
func (p *Pin) unit(name string) *types.Unit {
	units := &p.Spec.Config.Systemd.Units
	i := slices.IndexFunc(*units, func(u types.Unit) bool { return u.Name == name })
	if i < 0 {
		i, *units = len(*units), append(*units, types.Unit{Name: name})
	}
	return &(*units)[i]
}
