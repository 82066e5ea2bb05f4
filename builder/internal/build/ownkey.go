package build

import (
	"cmp"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checkOwnKey finds an image whose hosts would refuse the next one from the same pipeline.
func checkOwnKey(d *draft, to []registry.Ref, signing publish.Signing, problems *problem.List) {
	if signing.Key == nil || d.rendered == nil {
		return
	}
	read := func(name string) ([]byte, error) { return tree.Read(d.rendered.Host, name) }
	// A policy that is absent or damaged asks for no key here.
	policy, _ := read(registry.PolicyFile)
	for _, ref := range to {
		name, _ := registry.Parse(cmp.Or(signing.Identity, ref.String()))
		requirements, _ := registry.Requirements(policy, &name)
		if slices.ContainsFunc(requirements, func(r registry.Requirement) bool { return signing.Key.ExcludedBy(r, read) }) {
			problems.Report(problem.SignKeyUntrusted, problem.Place{}, registry.PolicyFile,
				"the image's %s does not trust the signing key for %s, so its hosts would refuse each later update with that key: add the public key to the rule, or sign with one that it names",
				registry.PolicyFile, name.Name)
			return
		}
	}
}
