package config

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

type rendered struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec renderedSpec `json:"spec"`
}

type renderedSpec struct {
	Config          types.Config `json:"config"`
	KernelArguments []string     `json:"kernelArguments,omitempty"`
	Extensions      []string     `json:"extensions,omitempty"`
	FIPS            bool         `json:"fips,omitempty"`
	KernelType      string       `json:"kernelType"`
	OSImageURL      string       `json:"osImageURL,omitempty"`
	ExtensionsImage string       `json:"baseOSExtensionsContainerImage,omitempty"`
}

// Ignition returns the merged Ignition config. Its kernel arguments are in Spec instead.
func (in *Input) Ignition() types.Config {
	config := in.merger.Config()
	if slices.ContainsFunc(in.Spec.Nodes, func(n spec.Node) bool { return n.Mode != nil && *n.Mode > 0o777 }) {
		config.Ignition.Version = "3.6.0" // The first spec that keeps special mode bits.
	}
	return config
}

// Rendered returns the merged MachineConfig, which is valid input again.
func (in *Input) Rendered(asJSON bool) ([]byte, error) {
	out := rendered{APIVersion: spec.APIVersion, Kind: "MachineConfig", Spec: renderedSpec{
		Config:          in.Ignition(),
		KernelArguments: texts(in.Spec.KernelArguments),
		Extensions:      texts(in.Spec.Extensions),
		FIPS:            in.Spec.FIPS != nil,
		KernelType:      cmp.Or(in.Spec.KernelType.Text, "default"),
		OSImageURL:      in.Spec.OSImageURL.Text,
		ExtensionsImage: in.Spec.ExtensionsImage.Text,
	}}
	data, err := json.Marshal(out.Spec)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(data)
	out.Metadata.Name = fmt.Sprintf("rendered-%s-%x", in.Pool, sum[:16])
	out.Metadata.Labels = map[string]string{spec.RoleLabel: in.Pool}
	return Marshal(out, asJSON)
}

// Provisioning returns the disks, filesystems, RAID and LUKS as an Ignition config.
func (in *Input) Provisioning() ([]byte, error) { return Marshal(in.merger.Disks(), true) }

func texts(values []spec.Value) []string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i] = value.Text
	}
	return all
}

// Marshal writes a value by its json tags, with sorted keys, and without the
// empty objects that Ignition's types are full of.
func Marshal(value any, asJSON bool) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var tree any
	if err := json.Unmarshal(data, &tree); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if asJSON {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(tidy(tree))
		return out.Bytes(), err
	}
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(quoteIndented(tidy(tree))); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return out.Bytes(), err
}

// tidy drops empty objects, and keeps large numbers from being written as floats.
func tidy(value any) any {
	switch v := value.(type) {
	case float64:
		if whole := int64(v); float64(whole) == v {
			return whole
		}
	case []any:
		for i := range v {
			v[i] = tidy(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = tidy(v[key])
			if child, ok := v[key].(map[string]any); ok && len(child) == 0 {
				delete(v, key)
			}
		}
	}
	return value
}

// quoteIndented forces quotes on text that starts with white space, for which
// the YAML encoder writes blocks that do not read back the same.
func quoteIndented(value any) any {
	switch v := value.(type) {
	case string:
		if v != "" && v[0] <= ' ' {
			return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: v}
		}
	case []any:
		for i := range v {
			v[i] = quoteIndented(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = quoteIndented(v[key])
		}
	}
	return value
}
