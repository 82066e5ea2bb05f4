// Package packages carries out `extensions`, `kernelType`, `fips` and `regenerate`.
// The base's own programs run in buildah, and what they make becomes a layer between
// the base and the configs.
package packages

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// keyVersion changes when the same installation is made into another layer.
const keyVersion = "v1"

// repositoryPaths hold what tells a package manager where to look, and whom to trust.
var repositoryPaths = []string{
	"/etc/yum.repos.d", "/etc/pki/rpm-gpg", "/etc/dnf/vars",
	"/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/preferences.d",
	"/etc/apt/keyrings", "/etc/apt/trusted.gpg.d", "/usr/share/keyrings",
}

// Plan is an installation.
type Plan struct {
	// Place is the first field that asks for packages.
	Place problem.Place
	// Packages is sorted, and has no repeats.
	Packages []string
	kernel   spec.Value
	manager  *manager
	mounts   []Mount
}

// Wanted reports whether s asks for packages.
func Wanted(s *spec.Spec) bool { return len(s.Extensions) > 0 || s.KernelType.Text != "" }

// NewPlan looks the names of s up. It returns nil where a problem says why, and
// with a nil base, for which it checks only what holds for every base.
func NewPlan(s *spec.Spec, settings Settings, base tree.Memory, arch string, problems *problem.List) *Plan {
	p := &Plan{kernel: s.KernelType, Place: s.KernelType.Place, manager: dnf("arm64")}
	if base != nil {
		p.manager = managerOf(base, arch)
	}
	ok := base != nil
	add := func(what string, name spec.Value, names []string) {
		if p.manager == nil {
			problems.Errorf(name.Place, "the %s %q cannot be installed, as the base has neither dnf nor apt: put its packages in the base, and remove it here", what, name.Text)
		}
		ok = ok && p.manager != nil && names != nil
		p.Packages = append(p.Packages, names...)
	}
	var builtIn manager
	if p.manager != nil {
		builtIn = *p.manager
	}
	extensions, kernels := overlay(builtIn.extensions, settings.Extensions), overlay(builtIn.kernels, settings.Kernels)
	for _, name := range s.Extensions {
		add("extension", name, extensions[name.Text])
		switch {
		case p.manager != nil && extensions[name.Text] == nil:
			problems.Errorf(name.Place, "no packages are known for the extension %q: use one of %s, or list its packages in %v",
				name.Text, strings.Join(slices.Sorted(maps.Keys(extensions)), ", "), ErrListPackages)
		case name.Text == kernelDevel && p.kernel.Text != "" && settings.Extensions[kernelDevel] == nil:
			problems.Errorf(name.Place, "%s is for the default kernel, and kernelType is %s: list that kernel's headers in %v", kernelDevel, p.kernel.Text, ErrListPackages)
			ok = false
		}
	}
	if p.kernel.Text != "" {
		add("kernel", p.kernel, kernels[p.kernel.Text])
		if p.manager != nil && kernels[p.kernel.Text] == nil {
			problems.Errorf(p.kernel.Place, "no %s kernel is known for %s on %s: list its packages in %v, or remove kernelType", p.kernel.Text, p.manager.name, arch, ErrListPackages)
		}
	}
	if !ok {
		return nil
	}
	if len(s.Extensions) > 0 {
		p.Place = s.Extensions[0].Place
	}
	p.Packages = slices.Compact(slices.Sorted(slices.Values(p.Packages)))
	p.mounts = append(declaredRepositories(s, settings.Mounts), settings.Mounts...)
	slices.SortStableFunc(p.mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return p
}

func overlay(builtIn, own map[string][]string) map[string][]string {
	all := map[string][]string{}
	maps.Copy(all, builtIn)
	maps.Copy(all, own)
	return all
}

// declaredRepositories lends the configs' repositories to the installation, which is below them.
func declaredRepositories(s *spec.Spec, own []Mount) (mounts []Mount) {
	for _, node := range s.Nodes {
		declares := slices.ContainsFunc(repositoryPaths, func(dir string) bool { return tree.Within(node.Path, dir) })
		covered := slices.ContainsFunc(own, func(m Mount) bool { return tree.Within(node.Path, m.Path) })
		if declares && !covered && node.Type == layers.TypeFile && node.HasContents && mountable(node.Path) {
			mounts = append(mounts, Mount{Path: node.Path, contents: bytes.Join(append([][]byte{node.Contents}, node.Append...), nil)})
		}
	}
	return mounts
}

// Key names the layer in a cache. It covers all that goes into the installation
// but secrets, and what a repository serves at the time.
func (p *Plan) Key(base []digest.Digest) (string, error) {
	key := digest.SHA256.Digester()
	fmt.Fprintf(key.Hash(), "%q %q\n", base, p.command())
	for _, mount := range p.mounts {
		if mount.Secret {
			continue
		}
		fmt.Fprintf(key.Hash(), "%q %q\n", mount.Path, mount.contents)
		if mount.Source == "" {
			continue
		}
		if err := hashTree(key.Hash(), mount.Source); err != nil {
			return "", errdefs.Mark(ErrSettings, fmt.Errorf("read the mount for %s: %w", mount.Path, err))
		}
	}
	return keyVersion + "-sha256-" + key.Digest().Encoded(), nil
}

func hashTree(hash io.Writer, root string) error {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(name)
		fmt.Fprintf(hash, "%q %q\n", strings.TrimPrefix(name, root), target)
		if !entry.Type().IsRegular() {
			return nil
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // only read
		sum, err := digest.SHA256.FromReader(file)
		fmt.Fprintln(hash, sum)
		return err
	})
}

// command has a fixed script. The names are its arguments, and never part of its text.
func (p *Plan) command() []string {
	return append([]string{"/bin/sh", "-c", p.manager.script + installScript, "install", cmp.Or(p.kernel.Text, "default")}, p.Packages...)
}
