package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containers/image/v5/types"
	"gopkg.in/yaml.v3"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// Attachments is what a registries.d says of where skopeo looks for sigstore
// signatures. bootc and rpm-ostree pull through skopeo. The key "" is the default.
type Attachments map[string]signatureScope

// Read adds the files in root's SignaturesDir that take accepts. Those that do not parse are reported elsewhere.
func (a Attachments) Read(root tree.FS, take func(name string) bool) error {
	dir, node, err := tree.Stat(root, SignaturesDir)
	if err != nil || !node.Exists() {
		return err
	}
	names, err := root.List(dir)
	for _, name := range names {
		if name = path.Join(SignaturesDir, name); path.Ext(name) != ".yaml" || !take(name) {
			continue
		}
		data, err := tree.Read(root, name)
		if tree.IgnoreMissing(err) != nil {
			return err
		}
		var file signatureSettings
		if yaml.Unmarshal(data, &file) != nil {
			continue
		}
		if maps.Copy(a, file.Docker); file.Default != nil {
			a[""] = *file.Default
		}
	}
	return err
}

// Miss reports whether skopeo is sure to find no signature for any image in a scope of a policy, or in a repository.
func (a Attachments) Miss(scope string) bool {
	within := func(inner, outer string) bool {
		host, _, _ := strings.Cut(inner, "/")
		wild, _ := path.Match(outer, strings.Split(host, ":")[0])
		rest, below := strings.CutPrefix(inner, outer)
		return outer == "" || wild || below && (rest == "" || strings.ContainsAny(rest[:1], "/:@"))
	}
	on, nearest := false, -1
	for name, s := range a {
		switch above := within(scope, name); {
		case !above && !within(name, scope):
		// A lookaside server may hold sigstore signatures too.
		case s.Lookaside != "" || s.SigStore != "", !above && s.Attachments != nil && *s.Attachments:
			return false
		case above && s.Attachments != nil && len(name) > nearest:
			on, nearest = *s.Attachments, len(name)
		}
	}
	return !on
}

func asksForSigstore(rule []Requirement) bool {
	return slices.ContainsFunc(rule, func(r Requirement) bool { return r.Type == Sigstore })
}

// NeedsSigstore reports whether a signature policy asks ref for a sigstore signature.
func NeedsSigstore(policy []byte, ref Ref) bool {
	rule, _ := Requirements(policy, &ref)
	return asksForSigstore(rule)
}

// SigstoreScopes returns the scopes in registries for which a policy asks for a sigstore signature.
func SigstoreScopes(policy []byte) (scopes []string) {
	var rules struct {
		Default    []Requirement
		Transports map[string]map[string][]Requirement
	}
	_ = json.Unmarshal(policy, &rules) // One that does not parse asks for nothing.
	byScope := map[string][]Requirement{"": rules.Default}
	maps.Copy(byScope, rules.Transports[string(Docker)])
	for _, scope := range slices.Sorted(maps.Keys(byScope)) {
		if asksForSigstore(byScope[scope]) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

// AttachmentsFix says how to let skopeo find the signatures of a scope.
func AttachmentsFix(scope string) string {
	text := "default-docker: {use-sigstore-attachments: true}"
	if scope != "" {
		text = `docker: {"` + scope + `": {use-sigstore-attachments: true}}`
	}
	return "put `" + text + "` in a .yaml file in " + SignaturesDir
}

// signatureSettings is a file of registries.d.
type signatureSettings struct {
	Default *signatureScope           `yaml:"default-docker,omitempty"`
	Docker  map[string]signatureScope `yaml:"docker"`
}

// signatureScope has the settings that a pull reads.
type signatureScope struct {
	Lookaside   string `yaml:"lookaside,omitempty"`
	SigStore    string `yaml:"sigstore,omitempty"`
	Attachments *bool  `yaml:"use-sigstore-attachments,omitempty"`
}

// attachmentSettings makes a registries.d that has the host's settings, and lets the
// library fetch the sigstore signatures of ref's repository, which by default it
// does not. The caller removes the folder.
func (o Options) attachmentSettings(sys *types.SystemContext, ref Ref) (string, error) {
	// A scope may be set in one file only.
	const own = "hostlayer.yaml"
	files, home := map[string]signatureSettings{own: {Docker: map[string]signatureScope{}}}, own
	if dir := o.setting("registries.d"); dir != "" {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return "", err
		}
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) != ".yaml" {
				continue
			}
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return "", err
			}
			var settings signatureSettings
			if err := yaml.Unmarshal(data, &settings); err != nil {
				return "", fmt.Errorf("%s: %w", filepath.Join(dir, entry.Name()), err)
			}
			files["host-"+entry.Name()] = settings
			if _, set := settings.Docker[ref.Name]; set {
				home = "host-" + entry.Name()
			}
		}
	}
	scope, on := files[home].Docker[ref.Name], true
	scope.Attachments = &on
	files[home].Docker[ref.Name] = scope
	dir, err := os.MkdirTemp(sys.BigFilesTemporaryDir, "hostlayer-registries-")
	if err != nil {
		return "", err
	}
	for name, settings := range files {
		data, err := yaml.Marshal(settings)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			return "", errors.Join(err, os.RemoveAll(dir))
		}
	}
	return dir, nil
}
