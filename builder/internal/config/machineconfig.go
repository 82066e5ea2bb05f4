package config

import (
	"context"
	"slices"
	"strings"
	"unicode"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/config/fragment"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

// maxNameBytes leaves room for a suffix in a file name.
const maxNameBytes = 240

// machineConfig is read in two steps, so that only the selected ones are decoded.
type machineConfig struct {
	Config
	at document.Cursor
	// bare is true for an Ignition config with no MachineConfig around it.
	bare bool

	spec      machineConfigSpec
	arguments []argument
	fragments []*fragment.Fragment
}

type object struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Metadata   metadata       `json:"metadata"`
	Spec       *document.Node `json:"spec"`
	Status     *document.Node `json:"status"`
}

type metadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`

	// The rest is a cluster's bookkeeping, as `oc get` prints it.
	CreationTimestamp *document.Node `json:"creationTimestamp"`
	DeletionGrace     *document.Node `json:"deletionGracePeriodSeconds"`
	DeletionTimestamp *document.Node `json:"deletionTimestamp"`
	Finalizers        *document.Node `json:"finalizers"`
	GenerateName      *document.Node `json:"generateName"`
	Generation        *document.Node `json:"generation"`
	ManagedFields     *document.Node `json:"managedFields"`
	Namespace         *document.Node `json:"namespace"`
	OwnerReferences   *document.Node `json:"ownerReferences"`
	ResourceVersion   *document.Node `json:"resourceVersion"`
	SelfLink          *document.Node `json:"selfLink"`
	UID               *document.Node `json:"uid"`
}

type machineConfigSpec struct {
	Config          *document.Node `json:"config"`
	KernelArguments []string       `json:"kernelArguments"`
	Extensions      []string       `json:"extensions"`
	FIPS            bool           `json:"fips"`
	KernelType      string         `json:"kernelType"`
	OSImageURL      string         `json:"osImageURL"`
	ExtensionsImage string         `json:"baseOSExtensionsContainerImage"`
}

// readMachineConfig reads what selection needs. A name that cannot be used comes back empty.
func readMachineConfig(at document.Cursor) *machineConfig {
	at.Place.Config = checkName(at.At("metadata", "name"))
	var o object
	document.Bind(&o, at, nil)
	if o.APIVersion != "" && o.APIVersion != spec.APIVersion {
		at.At("apiVersion").Warnf("%q is read as %s; write that", o.APIVersion, spec.APIVersion)
	}
	role := o.Metadata.Labels[spec.RoleLabel]
	if found := document.Variable(role); found != "" {
		at.At("metadata", "labels", spec.RoleLabel).RefusePlaceholder(found)
	}
	for key, value := range o.Metadata.Labels {
		if found := document.Placeholder(value); key != spec.RoleLabel && document.IsTag(found) {
			at.At("metadata", "labels", key).RefusePlaceholder(found)
		}
	}
	return &machineConfig{
		Config: Config{Name: at.Place.Config, Role: role, Labels: o.Metadata.Labels, Annotations: o.Metadata.Annotations, Place: at.Place},
		at:     at,
	}
}

func checkName(at document.Cursor) string {
	name := strings.TrimSpace(at.Value())
	switch found := document.Variable(name); {
	case found != "":
		at.RefusePlaceholder(found)
	case len(name) > maxNameBytes:
		at.Errorf("the name is longer than %d bytes; shorten it", maxNameBytes)
	case strings.HasPrefix(name, "."), strings.ContainsAny(name, "/,"), strings.ContainsFunc(name, unicode.IsControl):
		at.Errorf("the name %q cannot name a layer; use letters, digits, dashes and dots, and start with a letter or digit", name)
	default:
		return name
	}
	return ""
}

// readSpec reads and checks all that the config says.
func (c *machineConfig) readSpec(ctx context.Context, fetcher *fetch.Fetcher, provisioning bool) {
	ignition := c.at
	if !c.bare {
		at := c.at.At("spec")
		if at.Is(document.Null) {
			at.Warnf("the MachineConfig has no spec, and changes nothing; add one, or remove the config")
		}
		document.Bind(&c.spec, at, nil)
		c.checkSettings(at)
		c.arguments = splitArguments(c.spec.KernelArguments, at.At("kernelArguments"), always)
		ignition = at.At("config")
	}
	c.fragments = fragment.Read(ctx, ignition, fetcher)
	c.declare(ignition)
	for _, f := range c.fragments {
		arguments, at := f.Config.KernelArguments, f.At.At("kernelArguments")
		c.arguments = append(c.arguments, splitArguments(arguments.ShouldExist, at.At("shouldExist"), once)...)
		c.arguments = append(c.arguments, splitArguments(arguments.ShouldNotExist, at.At("shouldNotExist"), never)...)
		for _, section := range []string{"disks", "filesystems", "raid", "luks"} {
			if !provisioning && !f.At.Get("storage", section).Empty() {
				f.At.At("storage", section).Errorf("%v", ErrDisks)
			}
		}
	}
}

func (c *machineConfig) checkSettings(at document.Cursor) {
	switch c.spec.KernelType {
	case "", "realtime", "64k-pages":
	case "default":
		c.spec.KernelType = ""
	default:
		at.At("kernelType").Errorf("%q is not a kernel type; write default, realtime or 64k-pages", c.spec.KernelType)
		c.spec.KernelType = ""
	}
	if _, generated := c.Annotations[controllerAnnotation]; generated {
		// These only repeat the release's images, so the MCO gives them no vote either.
		if c.spec.OSImageURL != "" {
			at.At("osImageURL").Notef("not used as the base, since the MCO generated this config")
		}
		c.spec.OSImageURL, c.spec.ExtensionsImage = "", ""
	}
	if found := document.Variable(c.spec.OSImageURL); document.IsTag(found) {
		at.At("osImageURL").RefusePlaceholder(found)
	} else if found != "" {
		at.At("osImageURL").Warnf("%s is an unexpanded placeholder, so this names no image; %s", found, document.ExpandFirst)
	}
}

// addSettings merges the fields beside spec.config, but for kernel arguments.
func (c *machineConfig) addSettings(s *spec.Spec) {
	at := c.at.At("spec")
	for i, name := range c.spec.Extensions {
		if name != "" {
			s.Extensions = append(s.Extensions, spec.Value{Text: name, Place: at.At("extensions").Index(i).Place})
		}
	}
	if c.spec.FIPS {
		s.FIPS = new(at.At("fips").Place)
	}
	if c.spec.KernelType != "" {
		s.KernelType = spec.Value{Text: c.spec.KernelType, Place: at.At("kernelType").Place}
	}
	if image := strings.TrimSpace(c.spec.OSImageURL); image != "" {
		s.OSImageURL = spec.Value{Text: image, Place: at.At("osImageURL").Place}
	}
	if image := strings.TrimSpace(c.spec.ExtensionsImage); image != "" {
		s.ExtensionsImage = spec.Value{Text: image, Place: at.At("baseOSExtensionsContainerImage").Place}
	}
}

// operation is what a config does with a kernel argument.
type operation int

const (
	// always is spec.kernelArguments, which keeps repeats.
	always operation = iota
	// once is Ignition's shouldExist.
	once
	// never is Ignition's shouldNotExist.
	never
)

// typographic holds what word processors and web pages put for quotes, dashes and spaces.
const typographic = "\u201c\u201d\u2018\u2019\u2013\u2014\u00a0\u200b"

type argument struct {
	text      string
	operation operation
	at        document.Cursor
}

func splitArguments[T ~string](entries []T, list document.Cursor, op operation) []argument {
	var arguments []argument
	for i, entry := range entries {
		at := list.Index(i)
		if found := document.Placeholder(string(entry)); found != "" {
			at.RefusePlaceholder(found)
			continue
		}
		if found := document.Variable(string(entry)); found != "" {
			at.WarnOfPlaceholder(found)
		}
		if i := strings.IndexAny(string(entry), typographic); i >= 0 {
			at.Warnf("the kernel does not take %+q for a quote, dash or space; type the plain one", []rune(string(entry)[i:])[0])
		}
		for _, text := range kargs.Split(string(entry)) {
			if err := kargs.Check(text); err != nil && op != never {
				at.Errorf("%v", err)
				continue
			}
			arguments = append(arguments, argument{text, op, at})
		}
	}
	return arguments
}

// kernelArguments applies the operations of all configs in merge order.
func kernelArguments(configs []*machineConfig) []spec.Value {
	var all []spec.Value
	present := map[string][]int{}
	for _, c := range configs {
		for _, a := range c.arguments {
			switch places := present[a.text]; {
			case a.operation == never:
				if len(places) == 0 {
					a.at.Notef("no config before this sets %s; a host's own arguments are not removed", a.text)
				}
				for _, i := range places {
					all[i].Text = ""
				}
				delete(present, a.text)
			case a.operation == always || len(places) == 0:
				present[a.text] = append(places, len(all))
				all = append(all, spec.Value{Text: a.text, Place: a.at.Place})
			}
		}
	}
	return slices.DeleteFunc(all, func(v spec.Value) bool { return v.Text == "" })
}
