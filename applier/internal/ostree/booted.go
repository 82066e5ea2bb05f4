package ostree

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Boot implements backend.Backend. It does not ask the tool, since rpm-ostree needs the bus.
func (h *Host) Boot(ctx context.Context) (boot backend.Boot, err error) {
	boot.Check = health.Check{Programs: h.path(health.ProgramDir), Log: h.Log}
	boot.Check.ReadDeadline(adopt.CommandLine(h.Root.Top))
	if err := h.awaitAdoption(ctx, cmp.Or(boot.Check.Deadline, health.DefaultDeadline)); err != nil {
		return boot, err
	}
	past, errPast := h.readHistory()
	bootID, errID := h.bootID()
	if err := cmp.Or(errPast, errID); err != nil {
		return boot, err
	}
	if u := past.Update; u != nil && !u.Renew && u.Boot != bootID && past.find(u.To) != nil {
		boot.OnTrial = past.find(u.To).summary()
	}
	// A person may have removed them.
	if missing, err := h.missingArguments(); err != nil {
		return boot, err
	} else if missing != "" {
		h.Log.Warnf("the host was booted without the image's kernel arguments %s", missing)
	}
	image := adopt.Image(h.Root.Top)
	if previous, found := adopt.Previous(h.Root.Top); found {
		boot.Check.Changes, err = health.Changed(previous, image)
	} else {
		boot.Check.Changes, err = health.Configured(image)
	}
	return boot, err
}

// missingArguments returns the booted image's kernel arguments that are not in force.
func (h *Host) missingArguments() (string, error) {
	contents, err := adopt.Image(h.Root.Top).Contents()
	if err != nil {
		return "", err
	}
	inForce := kargs.Respell(adopt.CommandLine(h.Root.Top), contents.Summary.KernelArguments)
	return kargs.Join(slices.DeleteFunc(contents.Summary.KernelArguments, func(arg string) bool { return slices.Contains(inForce, arg) })), nil
}

// Drift implements backend.Backend. It runs no program.
func (h *Host) Drift() ([]drift.Finding, error) {
	system, err := adopt.Open(h.Root.Top, h.Log)
	if err != nil {
		return nil, err
	}
	return system.Check()
}

// LocalChanges implements backend.Backend. A file that cannot be read is listed.
func (h *Host) LocalChanges() (changes []backend.LocalChange, err error) {
	image, now := adopt.Image(h.Root.Top), safefs.Dir(h.Root.Top)
	kinds := map[string]disruption.Kind{}
	note := func(kind disruption.Kind) func(string, tree.Node) error {
		return func(name string, _ tree.Node) error {
			if _, inBoth := kinds[name]; inBoth {
				kinds[name] = disruption.Changed
			} else {
				kinds[name] = kind
			}
			return nil
		}
	}
	err = errors.Join(tree.Walk(now, "/etc", note(disruption.Added)), tree.Walk(image, "/etc", note(disruption.Removed)))
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if same, _ := adopt.Alike(now, image, name); !same && name != adopt.MarkPath {
			changes = append(changes, backend.LocalChange{Path: name, Change: kinds[name]})
		}
	}
	return changes, err
}

// Restore implements backend.Backend.
func (h *Host) Restore(ctx context.Context, findings []drift.Finding) error {
	system, err := adopt.Open(h.Root.Top, h.Log)
	if err != nil {
		return err
	}
	return system.Restore(ctx, findings)
}

// Places implements backend.Backend.
func (h *Host) Places(context.Context) (firstboot.Places, error) {
	// The State, which says the same, cannot be had as early in a boot as the seed is written.
	if adopt.UnderMCO(h.Root.Top) {
		return firstboot.Places{}, errdefs.With(errdefs.BadInput, &backend.ManagedError{Command: "firstboot", Sign: adopt.CurrentConfig})
	}
	system, err := adopt.Open(h.Root.Top, h.Log)
	if err != nil {
		return firstboot.Places{}, err
	}
	return firstboot.Places{
		Files: system.View(), Etc: system.Etc, Managed: firstboot.Managed(system.State.Contents), Relabel: system.Relabel,
		KernelArguments: adopt.CommandLine(h.Root.Top), Credentials: []string{firstboot.SystemCredentials(h.Root.Run)},
		Boot: h.Root.Boot, Run: h.Root.Run, Var: h.path("var"), LatePosition: true,
	}, nil
}
