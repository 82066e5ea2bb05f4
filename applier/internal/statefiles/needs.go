package statefiles

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/layers"
)

// recordBytes is a path's share of the ledger while it has two versions.
const recordBytes = 768

// Survey is how an image's state files stand on a host.
type Survey struct {
	// Placed holds the listed paths that are as the image has them.
	Placed []layers.Entry
	// Missing is what writing the others takes, and Saving what the local copies in their way do.
	Missing, Saving layers.Usage
}

// Cost is what one state file takes in its place.
func Cost(e layers.Entry) layers.Usage {
	if e.Type == layers.TypeDir || e.Type == layers.TypeSymlink {
		return host.FileNeeds(host.Block)
	}
	return host.FileNeeds(e.Size)
}

// HasLedger reports whether the state directories in dest were ever given a state file.
func HasLedger(dest string) bool {
	_, err := os.Lstat(filepath.Join(dest, LedgerPath))
	return err == nil
}

// LedgerNeeds is what a Sync takes for its ledger, which it writes beside the old one.
func LedgerNeeds(dest string, paths int64) layers.Usage {
	need := host.FileNeeds(paths * recordBytes)
	if !HasLedger(dest) {
		// Its directory, that of saved files, and its second writing.
		return need.Plus(need).Plus(host.BlockNeeds(2))
	}
	return need
}

// Survey writes nothing.
func (j *Job) Survey() (Survey, error) {
	var survey Survey
	wanted, err := Wanted(j.Image, j.Contents, j.Host)
	if err != nil {
		return survey, err
	}
	ours := map[string][]version{}
	var file ledgerFile
	// With no readable ledger every local copy counts as one to save.
	_ = host.ReadDocument(filepath.Join(string(j.Dest), LedgerPath), &file)
	for _, r := range file.Paths {
		if r != nil && r.Mount == "" {
			ours[r.Path] = r.Versions
		}
	}
	listed := map[string]bool{}
	for _, m := range j.Contents.Managed() {
		listed[m.Path] = true
	}
	for _, m := range wanted {
		node, err := j.Dest.Stat(m.Path)
		switch {
		case err != nil:
		case node.Type == layers.TypeDir && m.Type == layers.TypeDir, j.isOneOf(m.Path, node, wantedVersion(m.Entry)):
			if listed[m.Path] {
				survey.Placed = append(survey.Placed, m.Entry)
			}
			continue
		case !j.isOneOf(m.Path, node, ours[m.Path]...):
			parents := int64(strings.Count(m.Path, "/") - 1)
			// A copy that lies in pieces takes one more block, for their index.
			survey.Saving = survey.Saving.Plus(host.FileNeeds(node.Size + host.Block)).Plus(host.BlockNeeds(parents))
		}
		survey.Missing = survey.Missing.Plus(Cost(m.Entry))
	}
	return survey, nil
}
