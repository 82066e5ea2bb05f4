package statefiles

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/layers"
)

// Restore puts the named paths back at once, with the directories that they
// need. Unlike Sync, it saves and replaces a symlink where such a directory belongs.
func (j *Job) Restore(paths []string) error {
	wanted, err := Wanted(j.Image, j.Contents, j.Host)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, name := range paths {
		for ; name != "/" && !needed[name]; name = path.Dir(name) {
			needed[name] = true
		}
	}
	wanted = slices.DeleteFunc(wanted, func(m layers.Managed) bool { return !needed[m.Path] })
	book, err := j.readLedger()
	if err != nil {
		return err
	}
	// The ledger learns of a path before it is written, also if Sync never got to it.
	steps, failures := j.plan(book, wanted)
	if len(steps) > 0 {
		if err := j.writeLedger(book); err != nil {
			return err
		}
	}
	for _, m := range wanted {
		if err := j.put(m.Entry, nil, true); err != nil {
			failures = append(failures, fmt.Errorf("restore %s: %w", m.Path, err))
		}
	}
	return errors.Join(failures...)
}
