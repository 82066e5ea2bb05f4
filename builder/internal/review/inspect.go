package review

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Overview is what an image says about itself.
type Overview struct {
	Identity
	// Platforms lists those of the index that the image was taken from.
	Platforms       []string      `json:"platforms"`
	Layers          []Layer       `json:"layers"`
	Configs         []string      `json:"configs"`
	Units           []layers.Unit `json:"units"`
	Users           []Account     `json:"users"`
	Groups          []Account     `json:"groups"`
	KernelArguments []string      `json:"kernelArguments"`
	Policy          layers.Policy `json:"disruptionPolicy"`
	SoftReboot      bool          `json:"softReboot"`
	Paths           []Path        `json:"paths"`
	Notes           []string      `json:"notes"`
}

// Account is a user or a group that a config declares.
type Account struct {
	Name   string `json:"name"`
	Config string `json:"config"`
	Absent bool   `json:"absent,omitempty"`
}

// Path is a managed path and its origin. Only a world-readable file has a SHA256.
type Path struct {
	layers.Entry
	// Config is empty for what the last layer holds on behalf of no single config.
	Config string `json:"config"`
}

// Overview lists the image's layers and all that its configs set.
func (img *Image) Overview() *Overview {
	s := img.contents.Summary
	o := &Overview{
		Identity: img.Identity, Platforms: orEmpty(img.platforms), Layers: orEmpty(img.layers), Configs: orEmpty(s.Configs), Units: orEmpty(s.Units),
		Users: []Account{}, Groups: []Account{}, KernelArguments: orEmpty(s.KernelArguments),
		Policy: s.Policy, SoftReboot: s.Boot.SoftReboot, Paths: img.paths(), Notes: orEmpty(img.caveat("the image")),
	}
	for _, user := range s.Users {
		o.Users = append(o.Users, Account{user.Name, user.Config, user.Absent})
	}
	for _, group := range s.Groups {
		o.Groups = append(o.Groups, Account{group.Name, group.Config, group.Absent})
	}
	return o
}

func (img *Image) paths() []Path {
	managed := slices.DeleteFunc(img.contents.Managed(), func(m layers.Managed) bool { return m.Implied })
	for _, entry := range img.contents.Summary.AccountFiles {
		managed = append(managed, layers.Managed{Entry: entry})
	}
	paths := make([]Path, len(managed))
	for i, m := range managed {
		// The hash of a short secret gives it away to whoever can guess.
		if paths[i] = Path(m); !img.files.public(m.Entry) {
			paths[i].SHA256 = ""
		}
	}
	slices.SortFunc(paths, func(a, b Path) int { return strings.Compare(a.Path, b.Path) })
	return paths
}

// Find returns a managed path, as a host or as its config spells it.
func (img *Image) Find(name string) (*Path, error) {
	name = path.Join("/", name)
	paths := img.paths()
	for _, matches := range []func(Path) bool{
		func(p Path) bool { return p.Path == name },
		func(p Path) bool { return p.Declared == name },
	} {
		if i := slices.IndexFunc(paths, matches); i >= 0 {
			return &paths[i], nil
		}
	}
	hint := "it is the base's, or not in the image; inspect with no FILE lists the managed paths"
	if img.contents.Summary.Format == 0 {
		hint = "hostlayer did not build the image"
	} else if i := slices.IndexFunc(paths, func(p Path) bool { return tree.Within(p.Path, name) || path.Base(p.Path) == path.Base(name) }); i >= 0 {
		hint = fmt.Sprintf("did you mean %q?", paths[i].Path)
	}
	return nil, errdefs.Errorf(errdefs.BadInput, "no config sets %q: %s", name, hint)
}

// Text is for a terminal or a log.
func (o *Overview) Text() string {
	var stack, units, rules, paths []string
	for _, layer := range o.Layers {
		stack = append(stack, strings.TrimSpace(fmt.Sprintf("%s %10s  %s %s", registry.Short(layer.Digest), space.Format(layer.Size), layer.Role, layer.Config)))
	}
	for _, unit := range o.Units {
		units = append(units, fmt.Sprintf("%s (%s; in %s)", unit.Name, unitState(&unit), unit.Config))
	}
	for _, rule := range slices.Concat(o.Policy.Files, o.Policy.Units, []layers.Rule{{Name: "sshkey", Steps: o.Policy.SSHKey}}) {
		if len(rule.Steps) > 0 {
			rules = append(rules, rule.Name+": "+stepWords(rule.Steps))
		}
	}
	for _, p := range o.Paths {
		origin := cmp.Or(p.Config, "generated")
		if len(p.Overrides) > 0 {
			origin += ", overrides " + strings.Join(p.Overrides, ", ")
		}
		paths = append(paths, fmt.Sprintf("%s (%s)", p.Path, origin))
	}
	var out strings.Builder
	writeFields(&out, [][2]string{
		{"image", o.Image}, {"platform", o.Platform}, {"index of", strings.Join(o.Platforms, ", ")},
		{"base", o.Base}, {"kernel", o.Kernel}, {"source", o.Source}, {"revision", o.Revision},
	})
	writeSections(&out, []section{
		{"Notes", o.Notes}, {"Layers", stack}, {"Kernel arguments", o.KernelArguments}, {"Units", units},
		{"Users", accountLines(o.Users)}, {"Groups", accountLines(o.Groups)}, {"Disruption policy", rules}, {"Paths", paths},
	})
	return textdiff.Inert(out.String())
}

func accountLines(accounts []Account) (lines []string) {
	for _, account := range accounts {
		verb := "in"
		if account.Absent {
			verb = "removed by"
		}
		lines = append(lines, fmt.Sprintf("%s (%s %s)", account.Name, verb, account.Config))
	}
	return lines
}

// Text is for a terminal or a log.
func (p *Path) Text() string {
	var size string
	if p.Type == layers.TypeFile || p.Type == layers.TypeHardlink {
		size = space.Format(p.Size)
	}
	var out strings.Builder
	writeFields(&out, [][2]string{
		{"path", p.Path}, {"declared as", p.Declared}, {"set by", cmp.Or(p.Config, "hostlayer, for all configs")},
		{"overrides", strings.Join(p.Overrides, ", ")}, {"is", metadata(p.Entry)}, {"size", size}, {"sha256", p.SHA256},
	})
	return textdiff.Inert(out.String())
}

func writeFields(out *strings.Builder, fields [][2]string) {
	for _, field := range fields {
		if field[1] != "" {
			fmt.Fprintf(out, "%s: %s\n", field[0], textdiff.Line(field[1]))
		}
	}
}
