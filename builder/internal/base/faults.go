package base

// Link is a link of the base that a host would not have as its layers' author meant it.
type Link struct {
	Path, Target string
	// Layer counts from 1.
	Layer int
}

// Faults is what only the stacking of the layers shows.
type Faults struct {
	// LowerHardLinks lead to a file of a lower layer. A host unpacks each layer alone.
	LowerHardLinks []Link
	// HiddenSymlinks are symlinks over which Layer has a directory.
	HiddenSymlinks []Link
}

// Faults returns them in the order of the layers.
func (ix *Index) Faults() Faults { return ix.faults }

func (s *stacker) noteHidden(name string, old *node) {
	if old != nil && old.kind == kindSymlink && old.layer != s.layer {
		s.faults.HiddenSymlinks = append(s.faults.HiddenSymlinks, Link{name, old.target, int(s.layer) + 1})
	}
}
