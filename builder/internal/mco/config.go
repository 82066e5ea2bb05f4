package mco

import (
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

const (
	// ignitionVersion is the oldest that has every field of an osImageURL config.
	ignitionVersion = "3.2.0"
	inlinePrefix    = "data:;base64,"
	// generatedVersion is the value of config.GeneratedAnnotation.
	generatedVersion = "1"
)

// URLConfig is the osImageURL config: the MachineConfig that names the image, and
// takes the place of the baked ones in a cluster.
type URLConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec configSpec `json:"spec"`
}

type configSpec struct {
	OSImageURL      string       `json:"osImageURL"`
	Config          types.Config `json:"config"`
	KernelArguments []string     `json:"kernelArguments,omitempty"`
	KernelType      string       `json:"kernelType,omitempty"`
	Extensions      []string     `json:"extensions,omitempty"`
	ExtensionsImage string       `json:"baseOSExtensionsContainerImage,omitempty"`
	FIPS            bool         `json:"fips,omitempty"`
}

func configName(pool string) string { return "99-" + pool + "-hostlayer" }

func newConfig(pool string) *URLConfig {
	kept := &URLConfig{APIVersion: spec.APIVersion, Kind: "MachineConfig"}
	kept.Metadata.Name = configName(pool)
	kept.Metadata.Labels = map[string]string{spec.RoleLabel: pool}
	kept.Metadata.Annotations = map[string]string{config.GeneratedAnnotation: generatedVersion}
	kept.Spec.Config.Ignition.Version = ignitionVersion
	return kept
}

// Marshal returns the config for an image, which is a reference by digest.
func (c URLConfig) Marshal(image string, asJSON bool) ([]byte, error) {
	c.Spec.OSImageURL = image
	return config.Marshal(c, asJSON)
}

// asConfig returns the config as a cluster would hold it, with its own name for an image.
func (c *URLConfig) asConfig() config.Config {
	meta, s := c.Metadata, c.Spec
	return config.Config{Name: meta.Name, Role: meta.Labels[spec.RoleLabel], Labels: meta.Labels, Annotations: meta.Annotations, Declared: config.Declared{
		Ignition: s.Config, KernelArguments: s.KernelArguments, Extensions: s.Extensions, FIPS: s.FIPS,
		KernelType: s.KernelType, OSImageURL: meta.Name, ExtensionsImage: s.ExtensionsImage,
	}}
}

// Mode is that of the osImageURL config's file, which is private if it may hold a secret.
func (c URLConfig) Mode() fs.FileMode {
	passwd := c.Spec.Config.Passwd
	if len(c.Spec.Config.Storage.Files) > 0 || len(passwd.Groups) > 0 ||
		slices.ContainsFunc(passwd.Users, func(u types.PasswdUser) bool { return u.PasswordHash != nil }) {
		return 0o600
	}
	return 0o644
}

// addFile writes the bytes inline, since the MCO fetches nothing.
func (c *URLConfig) addFile(n spec.Node) {
	file := types.File{Node: types.Node{Path: n.Path, Overwrite: new(true)}}
	file.Contents.Source = new(inlinePrefix + base64.StdEncoding.EncodeToString(n.Contents))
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
	c.Spec.Config.Storage.Files = append(c.Spec.Config.Storage.Files, file)
}

// unit returns the unit's entry, which is valid until the next call.
func (c *URLConfig) unit(name string) *types.Unit {
	units := &c.Spec.Config.Systemd.Units
	i := slices.IndexFunc(*units, func(u types.Unit) bool { return u.Name == name })
	if i < 0 {
		i, *units = len(*units), append(*units, types.Unit{Name: name})
	}
	return &(*units)[i]
}

// Changes is how an osImageURL config differs from the former one, apart from its image.
type Changes struct {
	// Known is false where the input lacks the former osImageURL config.
	Known bool
	List  []Change
}

// Change is a field, file, unit, user or group of the osImageURL config.
type Change struct {
	Name string
	Kind disruption.Kind
	// From and To are set for a field.
	From, To string
	// Before and After are a file's contents, which may be secret, or a user's SSH keys.
	Before, After string
}

// UserPrefix starts the Name of a user's Change.
const UserPrefix = "user "

// Compare compares c with the pool's osImageURL config among the input.
func (c *URLConfig) Compare(in *config.Input) *Changes {
	if in.URLConfig() == nil {
		return &Changes{}
	}
	// What does not bind shows as a change, and the next build writes the osImageURL config anew.
	var former configSpec
	document.Bind(&former, document.Cursor{Node: in.URLConfig().Get("spec"), Problems: new(problem.List)}, nil)
	a, b := former.Config, c.Spec.Config
	return &Changes{Known: true, List: slices.Concat(
		field("kernelArguments", strings.Join(former.KernelArguments, " "), strings.Join(c.Spec.KernelArguments, " ")),
		field("kernelType", former.KernelType, c.Spec.KernelType),
		field("extensions", strings.Join(former.Extensions, " "), strings.Join(c.Spec.Extensions, " ")),
		field("baseOSExtensionsContainerImage", former.ExtensionsImage, c.Spec.ExtensionsImage),
		field("fips", strconv.FormatBool(former.FIPS), strconv.FormatBool(c.Spec.FIPS)),
		entries(a.Storage.Files, b.Storage.Files, func(f types.File) string { return f.Path }, inlineContents),
		entries(a.Systemd.Units, b.Systemd.Units, func(u types.Unit) string { return u.Name }, nil),
		entries(a.Passwd.Users, b.Passwd.Users, func(u types.PasswdUser) string { return UserPrefix + u.Name }, keyLines),
		entries(a.Passwd.Groups, b.Passwd.Groups, func(g types.PasswdGroup) string { return "group " + g.Name }, nil),
	)}
}

func field(name, from, to string) []Change {
	if from == to {
		return nil
	}
	return []Change{{Name: name, Kind: disruption.Changed, From: from, To: to}}
}

// inlineContents is the inverse of addFile.
func inlineContents(f types.File) string {
	if f.Contents.Source == nil {
		return ""
	}
	data, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(*f.Contents.Source, inlinePrefix))
	return string(data)
}

func keyLines(u types.PasswdUser) (lines string) {
	for _, key := range u.SSHAuthorizedKeys {
		lines += string(key) + "\n"
	}
	return lines
}

// entries compares two lists as they are written, where a nil and an empty list
// are one. contents may be nil.
func entries[T any](before, after []T, name, contents func(T) string) (changes []Change) {
	type entry struct{ written, contents string }
	byName := func(list []T) map[string]entry {
		all := map[string]entry{}
		for _, item := range list {
			text, _ := json.Marshal(item) // Ignition's types are plain data
			e := entry{written: string(text)}
			if contents != nil {
				e.contents = contents(item)
			}
			all[name(item)] = e
		}
		return all
	}
	a, b := byName(before), byName(after)
	all := maps.Clone(a)
	maps.Copy(all, b)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		change := Change{Name: key, Kind: disruption.Changed, Before: a[key].contents, After: b[key].contents}
		switch {
		case a[key] == b[key]:
			continue
		case a[key].written == "":
			change.Kind = disruption.Added
		case b[key].written == "":
			change.Kind = disruption.Removed
		}
		changes = append(changes, change)
	}
	return changes
}
