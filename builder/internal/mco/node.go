package mco

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// The kinds of a Difference.
const (
	kindFile     = "file"
	kindUnit     = "unit"
	kindAccount  = "account"
	kindArgument = "kernelArgument"
	kindSetting  = "setting"
)

// subject is one thing that a node has. A unit's text, drop-ins and mask are files.
type subject struct{ kind, name string }

// facts describe a subject, however it was written. contents is a hash.
type facts struct{ form, contents, mode, owner, value string }

// node is what configs give a node.
type node map[subject]facts

func (n node) addPath(p spec.Node) {
	f := facts{form: string(p.Type), value: p.Target, owner: ownerName(p.User) + ":" + ownerName(p.Group)}
	mode := uint32(0o755)
	if p.Type == layers.TypeFile {
		data := slices.Concat(append([][]byte{p.Contents}, p.Append...)...)
		if _, dropIn := unitOf(p.Path); dropIn != "" && len(data) == 0 {
			f.form = "" // The MCO deletes an empty drop-in.
		}
		mode, f.contents = 0o644, fmt.Sprintf("%t %x", p.HasContents, sha256.Sum256(data))
	}
	f.mode = fmt.Sprintf("%04o", *cmp.Or(p.Mode, &mode))
	n[subject{kindFile, canonical(p.Path)}] = f
}

func ownerName(o spec.Owner) string {
	if o.ID != nil && *o.ID != 0 {
		return strconv.Itoa(*o.ID)
	}
	return cmp.Or(o.Name, "root")
}

func (n node) addState(unit string, enabled *bool) {
	if enabled != nil {
		n[subject{kindUnit, unit}] = facts{form: kindUnit, value: map[bool]string{true: "enabled", false: "disabled"}[*enabled]}
	}
}

// baked returns what an image of the spec gives.
func baked(s *spec.Spec) node {
	n := node{}
	for _, p := range s.Nodes {
		n.addPath(p)
	}
	for _, u := range s.Units {
		n.addState(u.Name, u.Enabled)
	}
	return n
}

// written returns what the MCO gives for a config, but for kernel arguments.
func written(d config.Declared) node {
	n, storage := node{}, d.Ignition.Storage
	for _, file := range storage.Files {
		p := pathOf(file.Node, layers.TypeFile, file.Mode)
		p.HasContents, p.Contents = file.Contents.Source != nil, decode(file.Contents)
		for _, resource := range file.Append {
			p.Append = append(p.Append, decode(resource))
		}
		n.addPath(p)
	}
	for _, directory := range storage.Directories {
		n.addPath(pathOf(directory.Node, layers.TypeDir, directory.Mode))
	}
	for _, link := range storage.Links {
		p := pathOf(link.Node, layers.TypeSymlink, nil)
		if util.IsTrue(link.Hard) {
			p = spec.Node{Path: link.Path, Type: layers.TypeHardlink}
		}
		p.Target = *cmp.Or(link.Target, new(""))
		n.addPath(p)
	}
	for _, u := range d.Ignition.Systemd.Units {
		n.addUnit(u)
	}
	for _, user := range d.Ignition.Passwd.Users {
		user.SSHAuthorizedKeys = slices.Sorted(slices.Values(user.SSHAuthorizedKeys))
		n[subject{kindAccount, UserPrefix + user.Name}] = account(user)
	}
	for _, group := range d.Ignition.Passwd.Groups {
		n[subject{kindAccount, "group " + group.Name}] = account(group)
	}
	for _, name := range d.Extensions {
		n[subject{kindSetting, "extension " + name}] = facts{form: kindSetting}
	}
	for name, value := range map[string]string{"kernelType": d.KernelType, "baseOSExtensionsContainerImage": d.ExtensionsImage} {
		if value != "" {
			n[subject{kindSetting, name}] = facts{form: kindSetting, value: value}
		}
	}
	return n
}

func (n node) addUnit(u types.Unit) {
	text := func(name, contents string) {
		n.addPath(spec.Node{Path: unitDir + name, Type: layers.TypeFile, HasContents: true, Contents: []byte(contents)})
	}
	if util.IsTrue(u.Mask) {
		n.addPath(spec.Node{Path: unitDir + u.Name, Type: layers.TypeSymlink, Target: units.MaskTarget})
	} else if util.NotEmpty(u.Contents) {
		text(u.Name, *u.Contents)
	}
	for _, dropIn := range u.Dropins {
		text(u.Name+".d/"+dropIn.Name, *cmp.Or(dropIn.Contents, new("")))
	}
	n.addState(u.Name, u.Enabled)
}

func account(entry any) facts {
	data, _ := json.Marshal(entry) // Ignition's types are plain data.
	return facts{form: kindAccount, contents: fmt.Sprintf("%x", sha256.Sum256(data))}
}

func pathOf(from types.Node, kind layers.Type, mode *int) spec.Node {
	p := spec.Node{Path: from.Path, Type: kind}
	p.User = spec.Owner{ID: from.User.ID, Name: *cmp.Or(from.User.Name, new(""))}
	p.Group = spec.Owner{ID: from.Group.ID, Name: *cmp.Or(from.Group.Name, new(""))}
	if mode != nil {
		p.Mode = new(uint32(*mode))
	}
	return p
}

// decode returns a source's bytes, or the source itself if it is remote or damaged.
func decode(resource types.Resource) []byte {
	if resource.Source == nil {
		return nil
	}
	if url, err := fetch.ParseDataURL(*resource.Source); err == nil && fetch.Scheme(*resource.Source) == "data" {
		resource.Verification = types.Verification{}
		if data, err := new(fetch.Fetcher).Unpack(url.Bytes, resource); err == nil {
			return data
		}
	}
	return []byte(*resource.Source)
}

// Difference is one thing that a pool's nodes would have otherwise after the cut-over. What a former
// image holds is not compared.
type Difference struct {
	Pool string `json:"pool"`
	// Kind is file, unit, account, kernelArgument or setting. A unit's text is a file.
	Kind   string          `json:"kind"`
	Name   string          `json:"name"`
	Change disruption.Kind `json:"change"`
	// Detail never quotes a file or an account.
	Detail string `json:"detail,omitempty"`
}

func compareNodes(before, after node) (all []Difference) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for s := range both {
		a, b := before[s], after[s]
		d := Difference{Kind: s.kind, Name: s.name, Change: disruption.Changed}
		switch {
		case a == b || a.form == "" && b.form == "":
			continue
		case a.form == "":
			d.Change, d.Detail = disruption.Added, b.value
		case b.form == "":
			d.Change, d.Detail = disruption.Removed, a.value
		default:
			d.Detail = a.describe(b)
		}
		all = append(all, d)
	}
	slices.SortFunc(all, func(a, b Difference) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return all
}

func (f facts) describe(next facts) string {
	if f.form != next.form {
		return f.form + " => " + next.form
	}
	var parts []string
	if f.contents != next.contents {
		parts = append(parts, "contents")
	}
	for _, p := range [][3]string{{"mode ", f.mode, next.mode}, {"owner ", f.owner, next.owner}, {"", f.value, next.value}} {
		if p[1] != p[2] {
			parts = append(parts, p[0]+p[1]+" => "+p[2])
		}
	}
	return strings.Join(parts, ", ")
}

// compareArguments names each argument that comes or goes, and each that changes its place among the rest.
func compareArguments(before, after []string) (all []Difference) {
	a, b := kargs.Split(strings.Join(before, " ")), kargs.Split(strings.Join(after, " "))
	common := func(own, other []string, change disruption.Kind) (kept []string) {
		left := map[string]int{}
		for _, argument := range other {
			left[argument]++
		}
		for _, argument := range own {
			if left[argument]--; left[argument] >= 0 {
				kept = append(kept, argument)
				continue
			}
			d := Difference{Kind: kindArgument, Name: argument, Change: change}
			if slices.Contains(other, argument) {
				d.Detail = "a repeat"
			}
			all = append(all, d)
		}
		return kept
	}
	a, b = common(a, b, disruption.Removed), common(b, a, disruption.Added)
	for len(a) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	if len(a) > 0 {
		all = append(all, Difference{Kind: kindArgument, Name: strings.Join(a, " "), Change: disruption.Changed, Detail: "the order becomes " + strings.Join(b, " ")})
	}
	return all
}
