package disruption

import (
	"slices"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// defaults is the MCO's table.
func defaults() layers.Policy {
	var (
		none         = layers.Step{Type: layers.StepNone}
		daemonReload = layers.Step{Type: layers.StepDaemonReload}
		crio         = layers.Step{Type: layers.StepReload, Unit: "crio.service"}
		trust        = layers.Step{Type: layers.StepRestart, Unit: "coreos-update-ca-trust.service"}
		kubelet      = layers.Step{Type: layers.StepRestart, Unit: "kubelet.service"}
		registry     = layers.Step{Type: layers.StepRestart, Unit: "iri-registry.service"}
	)
	on := func(name string, steps ...layers.Step) layers.Rule { return layers.Rule{Name: name, Steps: steps} }
	return layers.Policy{
		Files: []layers.Rule{
			on("/var/lib/kubelet/config.json", none),
			on("/etc/nmstate/openshift", none),
			on("/etc/containers/policy.json", crio),
			on("/etc/containers/registries.conf", crio),
			on("/etc/containers/registries.d", crio),
			on("/etc/crio/policies", crio),
			on("/etc/machine-config-daemon/no-reboot/containers-gpg.pub", crio),
			on("/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt", trust, layers.Step{Type: layers.StepRestart, Unit: crio.Unit}),
			on("/etc/pki/ca-trust/source/anchors/iri-root-ca.crt", trust),
			on("/etc/kubernetes/credential-providers", kubelet),
			on("/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf", daemonReload, kubelet),
			on("/etc/iri-registry", registry),
			on("/usr/local/bin/load-registry-image.sh", registry),
		},
		Units:  []layers.Rule{on(registry.Unit, daemonReload, registry)},
		SSHKey: []layers.Step{none},
	}
}

// rule is a layers.Rule with its origin.
type rule struct {
	layers.Rule
	isDefault bool
}

// policy has the user's rules before the defaults, so that they win a tie.
type policy struct {
	files, units []rule
	accounts     rule
}

func withDefaults(user layers.Policy) policy {
	table := defaults()
	join := func(own, fallback []layers.Rule) (rules []rule) {
		for i, r := range slices.Concat(own, fallback) {
			rules = append(rules, rule{r, i >= len(own)})
		}
		return rules
	}
	p := policy{files: join(user.Files, table.Files), units: join(user.Units, table.Units)}
	if p.accounts.Steps = user.SSHKey; len(user.SSHKey) == 0 {
		p.accounts = rule{layers.Rule{Steps: table.SSHKey}, true}
	}
	return p
}

// forPath returns the longest rule that covers one of a path's spellings, or nil.
func (p policy) forPath(spellings []string) *rule {
	var best *rule
	for i, r := range p.files {
		covers := slices.ContainsFunc(spellings, func(name string) bool { return name != "" && tree.Within(name, r.Name) })
		if covers && (best == nil || len(r.Name) > len(best.Name)) {
			best = &p.files[i]
		}
	}
	return best
}

func (p policy) forUnit(name string) *rule {
	if i := slices.IndexFunc(p.units, func(r rule) bool { return r.Name == name }); i >= 0 {
		return &p.units[i]
	}
	return nil
}
