// Package render turns the merged input and a base's index into the files of
// the config layers and of the last layer. It writes nothing.
package render

import (
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Options describe the image around the rendered layers.
type Options struct {
	// Applier says that the applier layer lies between the base and the configs.
	Applier bool
	// Ostree says that the base's labels mark it for bootc or rpm-ostree. A base
	// in the ostree layout counts as such in any case.
	Ostree bool
	// Architecture is the base's, by its OCI name.
	Architecture string
	// MaxLayers is how many config layers there is room for. Zero is no limit.
	MaxLayers int
	// Base is what the index knows of the base's layers, kernel and initramfs.
	Base layers.Needs
}

// Image is the result. Its files are ready for tarball.Pack.
type Image struct {
	// Configs are the config layers, the lowest first.
	Configs []Layer
	// Summary is the last layer.
	Summary []tarball.File
	// StateFiles is what placing every state file takes on a host.
	StateFiles layers.Usage
	// Tree is the base with all layers on top, less the applier's two programs.
	// State files are at their ship paths.
	Tree tree.Memory
	// Host is Tree as a host sees it, with state files in their places.
	Host tree.Memory
	// Declared has the paths that configs declare, in order.
	Declared []Declared
	// Mounts has the resolved paths on which the configs mount something, and the writable directories.
	Mounts []string
	// Ostree says that the base is one for bootc or rpm-ostree.
	Ostree bool
}

// Declared is a config's node where it has landed.
type Declared struct {
	*spec.Node
	Resolved string
	// Data is a file's bytes, of which the first Kept are the base's.
	Data []byte
	Kept int
}

// Layer holds what one config, or several neighbours, were the last to set.
type Layer struct {
	Configs []string
	Files   []tarball.File
}

// renderer carries one run from step to step.
type renderer struct {
	spec     *spec.Spec
	problems *problem.List
	// view is the tree as a host sees it, with state files in their places.
	view *view
	// hasBase is false where checks that need a base are skipped.
	hasBase, ostree bool
	summary         layers.Summary
	// readErr is the first failure to read a unit's file from the base.
	readErr error
}

// Render adds what is wrong with the input to problems, and leaves the faulty
// parts out of the Image. With a nil base it skips the checks that need one. It
// fails only where the base cannot be read.
func Render(s *spec.Spec, base tree.Memory, opts Options, problems *problem.List) (*Image, error) {
	r := &renderer{spec: s, problems: problems, hasBase: base != nil}
	r.summary = layers.Summary{Format: layers.FormatVersion, Configs: s.Configs}
	if base == nil {
		base = nothing{}
	}
	r.ostree = opts.Ostree || hasOstreeLayout(base)
	below, err := withApplierUnits(base, opts.Applier)
	if err != nil {
		return nil, err
	}
	r.view = newView(below)

	declared := r.place(r.locate())
	r.findLinkSources(declared)
	if err := r.readKept(base, declared); err != nil {
		return nil, err
	}
	p, err := r.applyPasswd()
	if err != nil {
		return nil, err
	}
	r.setOwners(declared, p)
	r.makeHomes(declared, p)
	if r.applyUnits(); r.readErr != nil {
		return nil, r.readErr
	}
	r.writeKernelArguments(opts.Applier)
	r.whiteOutReplaced(declared)
	mounts := r.makeMountPoints(declared)
	if err := r.declareWritable(mounts, opts.Applier); err != nil {
		return nil, err
	}

	r.checkStillReached(declared)
	r.checkDelivery(opts.Applier)
	r.completeSummary(opts, p)
	image := r.assemble(opts.MaxLayers)
	image.Host, image.Mounts, image.Ostree = r.view, slices.Concat(mounts, r.summary.Writable), r.ostree
	for _, e := range declared {
		if r.view.entries[e.Path] == e {
			image.Declared = append(image.Declared, Declared{e.node, e.Path, e.data, e.kept})
		}
	}
	return image, nil
}

// withApplierUnits lets configs enable and override the applier's units.
func withApplierUnits(base tree.Memory, applier bool) (tree.Memory, error) {
	if !applier {
		return base, nil
	}
	files, err := hostfiles.Programs{}.Files(base)
	if err != nil {
		return nil, fmt.Errorf("find a place for the applier in the base: %w", err)
	}
	stacked := newView(base)
	for _, file := range files {
		if isProgram := file.Type == layers.TypeFile && file.Data == nil; !isProgram {
			stacked.set(entryOf(file, noLayer))
		}
	}
	return stacked, nil
}

// lastLayer is the rank of what spans configs.
func (r *renderer) lastLayer() int { return len(r.spec.Configs) }
