package packages

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/packages/buildah"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

//go:embed scripts/regenerate.sh
var regenerateScript string

// The names of what can be regenerated.
const (
	modulesDep = "modules.dep"
	initramfs  = "initramfs"
)

var (
	// moduleInputs are the patterns of what depmod reads.
	moduleInputs = []string{"/usr/lib/modules", "/lib/modules", "/etc/depmod.d", "/usr/lib/depmod.d"}
	// toolSettings are the settings and hooks of dracut and initramfs-tools, which name further files.
	toolSettings = []string{"/etc/dracut.conf*", "/usr/lib/dracut", "/etc/initramfs-tools", "/usr/share/initramfs-tools"}
	// initramfsInputs are what those tools take unasked.
	initramfsInputs = []string{
		"/etc/modprobe.d", "/usr/lib/modprobe.d", "/usr/lib/modules-load.d", "/usr/lib/firmware", "/lib/firmware",
		"/etc/udev", "/usr/lib/udev", "/etc/systemd/network/*.link", "/usr/lib/systemd/network/*.link",
		"/etc/lvm", "/etc/mdadm*", "/etc/multipath*", "/etc/vconsole.conf", "/etc/default/keyboard", "/etc/plymouth",
	}
	// namedPath has two parts or more, so that a mention of /etc does not bring all of it.
	namedPath = regexp.MustCompile(`(/[\w.*?@:+-]+){2,}`)
)

// Regenerate is `regenerate:` of the packages file. The initramfs implies modules.dep.
type Regenerate struct {
	ModulesDep, Initramfs bool
	place                 problem.Place
}

// parseRegenerate takes a list of names, one name, or a boolean for all.
func parseRegenerate(node yaml.Node, file string) (r Regenerate, err error) {
	r.place = problem.Place{File: file, Line: node.Line, Field: "regenerate"}
	var (
		names []string
		all   bool
	)
	switch {
	case node.IsZero():
	case node.ShortTag() == "!!bool" && node.Decode(&all) == nil:
		r.ModulesDep, r.Initramfs = all, all
	case node.ShortTag() == "!!str":
		names = []string{node.Value}
	case node.Kind != yaml.SequenceNode || node.Decode(&names) != nil:
		return r, fmt.Errorf("this must be a list: write regenerate: [%s, %s]", modulesDep, initramfs)
	}
	for _, name := range names {
		if name != modulesDep && name != initramfs {
			return r, fmt.Errorf("%q cannot be regenerated: write %s or %s", name, modulesDep, initramfs)
		}
		r.ModulesDep, r.Initramfs = true, r.Initramfs || name == initramfs
	}
	return r, nil
}

// Regeneration is a run of depmod, and perhaps of the initramfs tool, on an image.
type Regeneration struct {
	Place problem.Place
	// rendered is the base with the configs on it.
	rendered tree.Memory
	// kernel has no Initramfs where that is left alone.
	kernel kernel.Kernel
	// inputs are the only files of the configs that the tools see. So an edit of any
	// other keeps the cached layer, and no secret enters the initramfs unasked.
	inputs  image.Layer
	private bool
}

// Plan picks what the tools need of files, which are those of the configs' layers.
// It returns nil where a problem says why.
func (r Regenerate) Plan(rendered tree.Memory, files []tarball.File, problems *problem.List) (*Regeneration, error) {
	found, ok := kernel.In(rendered)
	hasProgram := func(name string) bool {
		return slices.ContainsFunc([]string{"/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"}, func(dir string) bool { return exists(rendered, dir+name) })
	}
	fault := ""
	switch {
	case !ok:
		fault = "the image has no kernel: use a base that has one, or remove regenerate"
	case !hasProgram("depmod") || !exists(rendered, "/bin/sh"):
		fault = "the image lacks depmod or /bin/sh: put kmod and a shell in the base"
	case r.Initramfs && found.Initramfs == "":
		fault = fmt.Sprintf("the kernel %s has no initramfs to regenerate: list only %s", found.Version, modulesDep)
	case r.Initramfs && !hasProgram("dracut") && !hasProgram("mkinitramfs"):
		fault = "the image has neither dracut nor mkinitramfs: put one in the base, or list only " + modulesDep
	}
	if !r.Initramfs {
		found.Initramfs = ""
	}
	plan := &Regeneration{Place: r.place, rendered: rendered, kernel: found}
	for _, file := range files {
		if fault == "" && plan.makes(file.Path) {
			fault = fmt.Sprintf("a config sets %s, which would hide the regenerated one: remove one of the two", file.Path)
		}
	}
	if fault != "" {
		problems.Errorf(r.place, "%s", fault)
		return nil, nil
	}
	inputs := r.inputs(rendered, files)
	plan.private = slices.ContainsFunc(inputs, func(file tarball.File) bool { return file.Type == layers.TypeFile && file.Mode&0o004 == 0 })
	packed, err := image.Pack([]image.Tree{{Role: layers.RoleConfig, Files: tarball.WithParents(inputs, rendered)}})
	if err != nil {
		return nil, err
	}
	plan.inputs = packed[0]
	return plan, nil
}

// inputs returns the files that a pattern matches, with those that they name or link to.
func (r Regenerate) inputs(rendered tree.Memory, files []tarball.File) []tarball.File {
	patterns := slices.Clone(moduleInputs)
	if r.Initramfs {
		patterns = slices.Concat(patterns, toolSettings, initramfsInputs)
	}
	byPath := map[string]tarball.File{}
	for _, file := range files {
		// Directories come back as parents. hostlayer's records change with every edit.
		if file.Type != layers.TypeDir && !tree.Within(file.Path, layers.Dir) {
			byPath[file.Path] = file
		}
	}
	taken := map[string]tarball.File{}
	for len(patterns) > 0 {
		var named []string
		for name, file := range byPath {
			if _, known := taken[name]; known || !matchesOrBelow(patterns, name) {
				continue
			}
			if file.Type == layers.TypeHardlink {
				file = byPath[file.Target]
				file.Path = name
			}
			taken[name] = file
			if file.Type == layers.TypeSymlink {
				named = append(named, name)
			} else if r.Initramfs && matchesOrBelow(toolSettings, name) {
				named = append(named, namedPath.FindAllString(string(file.Data), -1)...)
			}
		}
		patterns = nil
		for _, name := range slices.Compact(slices.Sorted(slices.Values(named))) {
			// A link itself is named by where it is, and what it leads to by where that is.
			spelled, _ := tree.ResolveParent(rendered, name)
			resolved, _ := tree.Resolve(rendered, name)
			patterns = append(patterns, spelled, resolved)
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(taken)), func(file tarball.File) bool { return file.Type == "" })
}

// makes reports whether name is among the results. The kernel's own lists lie beside depmod's.
func (r *Regeneration) makes(name string) bool {
	dir, _ := tree.Resolve(r.rendered, "/lib/modules/"+r.kernel.Version)
	base := path.Base(name)
	isIndex := strings.HasPrefix(base, "modules.") && !slices.Contains([]string{"modules.order", "modules.builtin", "modules.builtin.modinfo"}, base)
	return name == r.kernel.Initramfs || isIndex && (path.Dir(name) == dir || path.Dir(name) == modulesDir+"/"+r.kernel.Version)
}

func (r *Regeneration) command() []string {
	return []string{"/bin/sh", "-c", regenerateScript, "regenerate", r.kernel.Version, r.kernel.Initramfs}
}

// Key names the layer in a cache. below are the diff IDs of the base and its packages.
func (r *Regeneration) Key(below []digest.Digest) string {
	return keyVersion + "-sha256-" + digest.FromString(fmt.Sprintf("%q %q %s", below, r.command(), r.inputs.DiffID)).Encoded()
}

// Run returns the layer of the regenerated files. Like Install, it writes only to
// a scratch folder, and returns nil where a problem says why.
func (r *Regeneration) Run(ctx context.Context, base Base, opts registry.Options, minFree *int64, problems *problem.List) (*tarball.Layer, error) {
	if arch := base.Image.Config.Architecture; arch != runtime.GOARCH {
		problems.Errorf(r.Place, "the regenerated files are in no cache, and %v", &ArchError{arch})
		return nil, nil
	}
	tool, err := buildah.Find(cmp.Or(opts.TempDir, os.TempDir()))
	if err != nil {
		return nil, errdefs.Mark(ErrNoBuildah, fmt.Errorf("%s has regenerate, and %w: install buildah", r.Place.File, err))
	}
	base.Tree, base.Above = r.rendered, append(slices.Clip(base.Above), r.inputs)
	if err := checkSpace(tool, base, minFree, problems); err != nil {
		return nil, err
	}
	what := modulesDep
	if r.kernel.Initramfs != "" {
		what += " and the initramfs"
	}
	opts.Log.Infof("regenerating %s of the kernel %s", what, r.kernel.Version)
	made, err := run(ctx, tool, base, r.command(), nil, opts)
	if errors.Is(err, buildah.ErrCommand) {
		return nil, errdefs.Errorf(errdefs.Failure, "%s could not be regenerated (%w): see the output above, and check the configs' modules and settings", what, err)
	} else if err != nil {
		return nil, err
	}
	maps.DeleteFunc(made.files, func(name string, _ tarball.File) bool { return !r.makes(name) })
	if name := r.kernel.Initramfs; name != "" {
		file := made.files[name]
		former, _ := r.rendered.Node(name)
		if len(file.Data) == 0 {
			return nil, fmt.Errorf("the image's tool wrote no %s: see its output above", name)
		}
		if file.Mode = former.Mode; r.private {
			file.Mode &^= 0o077
		}
		made.files[name] = file
	}
	layer, err := tarball.Pack(made.list())
	if err != nil {
		return nil, fmt.Errorf("the layer of regenerated files: %w", err)
	}
	return &layer, nil
}
