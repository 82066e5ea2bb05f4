package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/containers/storage"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// List returns every layer of which there is a trace, the unfinished too.
func (s *Store) List() ([]digest.Digest, error) {
	var all []digest.Digest
	for _, dir := range []string{driver, markerDir} {
		entries, err := os.ReadDir(s.path(dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if diffID := digest.NewDigestFromEncoded(digest.SHA256, entry.Name()); diffID.Validate() == nil {
				all = append(all, diffID)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// Dir returns the directory that holds a layer and the library's notes on it.
func (s *Store) Dir(diffID digest.Digest) string { return s.path(driver, diffID.Encoded()) }

// Remove deletes layers, whole or not. It is safe to cut off and to repeat.
func (s *Store) Remove(diffIDs []digest.Digest) error {
	if len(diffIDs) == 0 {
		return nil
	}
	if err := s.unmark(diffIDs); err != nil {
		return err
	}
	// The library writes before it deletes, so on a full disk the files must go first.
	for _, diffID := range diffIDs {
		if err := os.RemoveAll(s.root.Path(Locate(diffID).Dir)); err != nil {
			return err
		}
	}
	errOpen := s.open()
	for _, diffID := range diffIDs {
		err := errOpen
		if err == nil {
			err = s.forget(diffID)
		}
		// XFS may still have no room for a new file. A line that stays in the library's index does no harm.
		if errdefs.KindOf(err) == errdefs.NoSpace {
			err = os.RemoveAll(s.Dir(diffID))
		}
		if err != nil {
			return fmt.Errorf("remove layer %s: %w", diffID, err)
		}
	}
	return nil
}

// forget drops an unmarked layer, whether or not the library lists it.
func (s *Store) forget(diffID digest.Digest) error {
	if err := s.storage.DeleteLayer(diffID.Encoded()); err != nil && !errors.Is(err, storage.ErrNotALayer) {
		return typed(err)
	}
	return os.RemoveAll(s.Dir(diffID))
}
