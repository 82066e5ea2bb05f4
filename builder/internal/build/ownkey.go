package build

import (
	"cmp"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checkOwnKey finds an image whose hosts would refuse the next one from the same pipeline.
func checkOwnKey(d *draft, to []registry.Ref, signing publish.Signing, problems *problem.List) {
	if signing.Key == nil || d.rendered == nil {
		return
	}
	// A policy that is absent or damaged asks for no key here.
	policy, _ := tree.Read(d.rendered.Host, registry.PolicyFile)
	for _, ref := range to {
		name, _ := registry.Parse(cmp.Or(signing.Identity, ref.String()))
		requirements, _ := registry.Requirements(policy, &name)
		if slices.ContainsFunc(requirements, func(r registry.Requirement) bool { return excludes(r, signing.Key, d.rendered.Host) }) {
			problems.Report(problem.SignKeyUntrusted, problem.Place{}, registry.PolicyFile,
				"the image's %s does not trust the signing key for %s, so its hosts would refuse each later update with that key: add the public key to the rule, or sign with one that it names",
				registry.PolicyFile, name.Name)
			return
		}
	}
}

// excludes reports whether all the keys of r are known, and key is none of them.
func excludes(r registry.Requirement, key *sign.Key, host tree.FS) bool {
	keys := slices.Concat(r.KeyDatas, [][]byte{r.KeyData})
	for _, name := range slices.Concat(r.KeyPaths, []string{r.KeyPath}) {
		if name == "" {
			continue
		}
		public, err := tree.Read(host, name)
		if err != nil || len(public) == 0 {
			return false
		}
		keys = append(keys, public)
	}
	known := slices.ContainsFunc(keys, func(public []byte) bool { return len(public) > 0 })
	return r.Type == "sigstoreSigned" && known && !slices.ContainsFunc(keys, key.Matches)
}
