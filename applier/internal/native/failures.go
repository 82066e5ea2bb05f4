package native

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

const (
	failuresFile = "failures.json"
	// maxFailures keeps the file small. The oldest are forgotten.
	maxFailures  = 100
	unknownCause = "it used up its boot attempts without passing the health check"
)

// failures remembers the images that did not boot, past the removal of their deployments.
type failures struct {
	Format int `json:"format"`
	// List is in rising order of deployments.
	List []failure `json:"failures"`
	// stored is List as the file has it.
	stored []failure
}

type failure struct {
	Number int    `json:"number"`
	Image  string `json:"image"`
	Digest string `json:"digest"`
	Cause  string `json:"cause"`
	// Settled is true once the host has moved on. The digest stays refused.
	Settled bool `json:"settled,omitempty"`
}

// readFailures joins the file with what the entries show, and writes nothing.
func (s *state) readFailures() error {
	f := &s.failures
	// Without the list, the worst is one more try of an image that failed.
	if err := host.ReadWithCopy(s.root.Path(failuresFile), f); err != nil && !errors.Is(err, fs.ErrNotExist) && !host.IsDamaged(err) {
		return err
	}
	f.stored = slices.Clone(f.List)
	for _, slot := range s.slots {
		known := slices.ContainsFunc(f.List, func(old failure) bool { return old.Number == slot.Number })
		// The booted deployment may be on its last try.
		if slot.entry.Bad() && slot != s.booted && !known {
			cause := cmp.Or(s.root.Failure(slot.Number), unknownCause)
			f.List = append(f.List, failure{Number: slot.Number, Image: slot.Image, Digest: slot.Digest, Cause: cause})
		}
	}
	for _, slot := range s.slots {
		if !slot.entry.Bad() && slot.healthy {
			f.overtake(slot)
		}
	}
	slices.SortFunc(f.List, func(a, b failure) int { return a.Number - b.Number })
	f.List = f.List[max(0, len(f.List)-maxFailures):]
	return nil
}

// overtake settles the failures that precede a healthy deployment, and forgives its digest.
func (f *failures) overtake(healthy *slot) {
	f.List = slices.DeleteFunc(f.List, func(old failure) bool { return old.Number < healthy.Number && old.Digest == healthy.Digest })
	for i := range f.List {
		f.List[i].Settled = f.List[i].Settled || f.List[i].Number < healthy.Number
	}
}

func (f *failures) settleAll() {
	for i := range f.List {
		f.List[i].Settled = true
	}
}

func (f *failures) save(root *sysroot.Root) error {
	if slices.Equal(f.List, f.stored) {
		return nil
	}
	f.Format = host.FormatVersion
	return host.WriteWithCopy(root.Path(failuresFile), f)
}
