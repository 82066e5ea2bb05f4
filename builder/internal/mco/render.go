package mco

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	ignition "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/validate"

	"github.com/hostlayer/hostlayer/builder/internal/config"
)

const (
	// maxRenderedBytes is what etcd takes.
	maxRenderedBytes = 1536 << 10
	forceFile        = "/run/machine-config-daemon-force"
	coreUser         = "core"
)

// rendered is what the MCO makes of a pool's configs. This file follows its
// MergeMachineConfigs and isConfigReconcilable.
type rendered struct {
	config.Declared
	// sources are in merge order, and image is the one whose osImageURL holds.
	sources []config.Config
	image   config.Config
}

func render(configs []config.Config) rendered {
	r := rendered{sources: slices.SortedFunc(slices.Values(configs), config.MergeOrder)}
	for _, c := range r.sources {
		next := c.Declared
		next.Ignition.Storage.Files = slices.Clone(next.Ignition.Storage.Files)
		for i := range next.Ignition.Storage.Files {
			// New contents do not inherit gzip.
			if contents := &next.Ignition.Storage.Files[i].Contents; contents.Source != nil && contents.Compression == nil {
				contents.Compression = new("")
			}
		}
		r.Ignition = ignition.Merge(r.Ignition, next.Ignition)
		r.KernelArguments = append(r.KernelArguments, next.KernelArguments...)
		r.Extensions = append(r.Extensions, next.Extensions...)
		r.FIPS = r.FIPS || next.FIPS
		r.KernelType = cmp.Or(next.KernelType, r.KernelType)
		r.ExtensionsImage = cmp.Or(next.ExtensionsImage, r.ExtensionsImage)
		if next.OSImageURL != "" {
			r.image = c
		}
	}
	r.Ignition.Ignition.Version = types.MaxVersion.String()
	for i, file := range r.Ignition.Storage.Files {
		r.Ignition.Storage.Files[i].Overwrite = cmp.Or(file.Overwrite, new(true))
	}
	return r
}

// faults lists why the MCO would not take the rendered config at all.
func (r rendered) faults() (faults []fault) {
	for _, entry := range validate.ValidateWithContext(r.Ignition, nil).Entries {
		if !entry.Kind.IsFatal() {
			continue
		}
		subject, about := entry.Context.String(), part(nil)
		if steps := entry.Context.Path; len(steps) > 2 {
			if i, isIndex := steps[2].(int); isIndex && steps[1] == "files" {
				subject = r.Ignition.Storage.Files[i].Path
				about = filePart(subject)
			} else if isIndex && steps[1] == "units" {
				subject = r.Ignition.Systemd.Units[i].Name
				about = unitPart(subject)
			}
		}
		faults = append(faults, faultf(about, "Ignition says of %s: %s; correct it, or make the configs that set it agree", subject, entry.Message))
	}
	if r.KernelType != "" && slices.Contains(r.Extensions, "kernel-devel") {
		faults = append(faults, faultf(extensionPart("kernel-devel"), "the extension kernel-devel does not go with the kernel type %s; remove one of the two", r.KernelType))
	}
	if data, _ := json.Marshal(r.Ignition); len(data) > maxRenderedBytes { // These types always encode.
		faults = append(faults, faultf(nil, "the rendered config would be past the limit of %d KiB; keep less in the cluster", maxRenderedBytes>>10))
	}
	return faults
}

// section is a part of an Ignition config.
type section struct {
	name  string
	value any
}

// fixedSections returns the sections in which the MCO refuses any change. Each is a list.
func fixedSections(c types.Config) []section {
	return []section{
		{"storage.disks", c.Storage.Disks},
		{"storage.filesystems", c.Storage.Filesystems},
		{"storage.raid", c.Storage.Raid},
		{"storage.directories", c.Storage.Directories},
		{"kernelArguments.shouldExist", c.KernelArguments.ShouldExist},
		{"kernelArguments.shouldNotExist", c.KernelArguments.ShouldNotExist},
		{"passwd.groups", c.Passwd.Groups},
	}
}

func (s section) empty() bool { return reflect.ValueOf(s.value).Len() == 0 }

// irreconcilable lists why the MCO would not go from before to r.
func (r rendered) irreconcilable(before rendered) (reasons []fault) {
	refuse := func(about part, format string, args ...any) {
		reasons = append(reasons, faultf(about, format, args...))
	}
	const fix = "make the input agree with the cluster"
	a, b := before.Ignition, r.Ignition
	former := fixedSections(a)
	for i, s := range fixedSections(b) {
		if !reflect.DeepEqual(s, former[i]) {
			refuse(func(d config.Declared) any { return fixedSections(d.Ignition)[i].value }, "%s would change; %s", s.name, fix)
		}
	}
	if len(b.Storage.Links) > 0 && !reflect.DeepEqual(a.Storage.Links, b.Storage.Links) {
		refuse(func(d config.Declared) any { return d.Ignition.Storage.Links }, "storage.links would change, and they can only all be removed; %s", fix)
	}
	if !reflect.DeepEqual(a.Passwd.Users, b.Passwd.Users) {
		for _, user := range b.Passwd.Users {
			if !onlyLogin(user) {
				refuse(userPart(user.Name), "passwd.users would change and has %s, where only the keys and password of core may be; declare other accounts below /etc/sysusers.d, or %s", user.Name, fix)
			}
		}
	}
	for _, file := range b.Storage.Files {
		switch {
		case len(file.Append) > 0:
			refuse(filePart(file.Path), "%s has append; give its full contents", file.Path)
		case file.Path == forceFile:
			refuse(filePart(file.Path), "a config writes %s; remove that", file.Path)
		case file.Mode != nil && *file.Mode > 0o777:
			refuse(filePart(file.Path), "%s has a special mode bit; remove that", file.Path)
		}
	}
	if before.FIPS != r.FIPS {
		refuse(func(d config.Declared) any { return d.FIPS }, "fips would change; %s", fix)
	}
	return reasons
}

// onlyLogin reports whether the user is core, with keys or a password and nothing else.
func onlyLogin(u types.PasswdUser) bool {
	return (u.PasswordHash != nil || len(u.SSHAuthorizedKeys) > 0) &&
		reflect.DeepEqual(u, types.PasswdUser{Name: coreUser, PasswordHash: u.PasswordHash, SSHAuthorizedKeys: u.SSHAuthorizedKeys})
}
