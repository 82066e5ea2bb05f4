package ostree

import (
	"cmp"
	"context"

	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
)

// arrival says how a host came by its first image with an applier.
type arrival string

const (
	installed arrival = "installed"
	updated   arrival = "updated"
)

// arrival is right only at that image's first boot: an update always leaves the deployment that it came from.
func (h *Host) arrival() arrival {
	if len(adopt.Checkouts(h.Top)) > 1 {
		return updated
	}
	return installed
}

// Position tells a first boot where the host stands.
func (h *Host) Position() (firstboot.Position, error) {
	s, err := h.load(context.Background())
	if err != nil {
		return firstboot.Position{}, err
	}
	booted := s.imageOf(s.Booted)
	at := firstboot.Position{Booted: booted.Digest, Proven: booted.Healthy}
	// What such a host was told at its installation is out of date.
	at.Moved = adopts(adopt.Image(h.Top)) && (booted.Number > 0 || cmp.Or(s.Arrival, h.arrival()) == updated)
	// A staging that was cut off may lack its kernel arguments, and is to be repeated.
	if pending := s.Pending(); pending != nil && (s.Update == nil || !s.Update.Begun) {
		at.Staged = s.imageOf(pending).Digest
	}
	return at, nil
}

// Places tells a first boot where to read and write.
func (h *Host) Places() (firstboot.Places, error) {
	places := firstboot.Places{
		Files: safefs.Dir(h.Top), Etc: safefs.Dir(h.path("etc")), Managed: map[string]bool{},
		KernelArguments: adopt.CommandLine(h.Top), Credentials: []string{firstboot.SystemCredentials(h.Root.Run)},
		Boot: h.Root.Boot, Run: h.Root.Run, Var: h.path("var"),
		// rpm-ostree needs the bus.
		LatePosition: true,
	}
	if err := h.refuseUnderMCO("firstboot"); err != nil {
		return places, err
	}
	contents, err := adopt.Image(h.Top).Contents()
	if err != nil {
		return places, err
	}
	for _, entry := range contents.Managed() {
		places.Managed[entry.Path] = true
	}
	return places, nil
}

// Relabel gives new files their SELinux labels.
func (h *Host) Relabel(ctx context.Context, paths []string) error {
	system, err := adopt.Open(h.Top, h.Log)
	if err != nil {
		return err
	}
	return system.Relabel(ctx, paths)
}
