package render

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// completeSummary adds what lets two images be compared with no base at hand.
func (r *renderer) completeSummary(opts Options, p *passwd) {
	r.summary.Stack = layers.Stack{Base: len(opts.Base.Layers), Configs: len(layerEnds(r.spec.Configs, opts.MaxLayers))}
	if opts.Applier {
		r.summary.Stack.Applier = 1
	}
	r.summary.Boot = r.describeBoot(opts.Base)
	r.summary.Boot.KargsD = r.describeKargsD(opts)
	r.summary.Policy = r.spec.Policy
	r.checkPolicyServices()
	p.describeValues(r.summary.Users, r.summary.Groups)
}

func (r *renderer) describeBoot(base layers.Needs) (boot layers.Boot) {
	// Both units came with systemd 254, and Find passes over a masked one.
	all := units.New(r.view)
	boot.SoftReboot = hasUnit(all, "soft-reboot.target") && hasUnit(all, "systemd-soft-reboot.service")
	found, ok := kernel.In(r.view)
	if !ok {
		return boot
	}
	ofBase, _ := kernel.In(r.view.below)
	file := func(name, nameInBase string, inBase layers.BootFile) layers.BootFile {
		if e := r.view.entries[name]; e != nil {
			data := e.inode().data
			return layers.BootFile{Size: int64(len(data)), SHA256: fmt.Sprintf("%x", sha256.Sum256(data))}
		}
		if name == nameInBase {
			return inBase
		}
		node, _ := r.view.Node(name)
		return layers.BootFile{Size: node.Size}
	}
	boot.Version, boot.Kernel = found.Version, file(found.Image, ofBase.Image, base.Kernel)
	if found.Initramfs != "" {
		boot.Initramfs = file(found.Initramfs, ofBase.Initramfs, base.Initramfs)
	}
	return boot
}

// describeKargsD stops an image that no native host would stage.
func (r *renderer) describeKargsD(opts Options) string {
	args, err := kargsd.Read(r.view, opts.Architecture, nil)
	if err != nil && (errdefs.KindOf(err) != errdefs.BadInput || opts.Applier && r.hasBase && !r.ostree) {
		r.problems.Errorf(problem.Place{}, "%v", err)
	}
	return kargs.Join(args)
}

// checkPolicyServices finds a misspelled service before a host does. It is only
// a notice, since one policy serves all pools, and generators make units too.
func (r *renderer) checkPolicyServices() {
	if !r.hasBase {
		return
	}
	steps := slices.Clone(r.spec.Policy.SSHKey)
	for _, rule := range slices.Concat(r.spec.Policy.Files, r.spec.Policy.Units) {
		steps = append(steps, rule.Steps...)
	}
	all := units.New(r.view)
	for _, step := range steps {
		if units.CheckName(step.Unit) != nil {
			continue
		}
		if !hasUnit(all, step.Unit) {
			r.problems.Notef(r.spec.PolicyPlace, "the policy names %s, which is missing or masked in this image: check the name", step.Unit)
		}
	}
}

func (p *passwd) describeValues(users []layers.User, groups []layers.Group) {
	// secret tells two passwords apart, and repeats neither.
	secret := func(values map[string]string, fields []string, table *accounts.Table, name string) map[string]string {
		if row, ok := table.Get(name); ok && slices.Contains(fields, layers.FieldPassword) {
			values[layers.FieldPassword] = fmt.Sprintf("%x", sha256.Sum256([]byte(row.Field(accounts.Password))))
		}
		return values
	}
	for i, user := range users {
		if row, ok := p.FindUser(user.Name); ok && !user.Absent {
			users[i].Values = secret(map[string]string{
				layers.FieldID: row.Field(accounts.PasswdUID), layers.FieldPrimaryGroup: row.Field(accounts.PasswdGID),
				layers.FieldGecos: row.Field(accounts.PasswdGecos), layers.FieldHome: row.Field(accounts.PasswdHome),
				layers.FieldShell: row.Field(accounts.PasswdShell),
			}, user.Fields, p.Shadow, user.Name)
			users[i].KeyFile = p.keyFiles[user.Name]
		}
	}
	for i, group := range groups {
		if row, ok := p.FindGroup(group.Name); ok && !group.Absent {
			groups[i].Values = secret(map[string]string{layers.FieldID: row.Field(accounts.GroupGID)}, group.Fields, p.GShadow, group.Name)
		}
	}
}
