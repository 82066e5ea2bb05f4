package layers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Contents is all that an image says about itself.
type Contents struct {
	Summary Summary
	// Records are in merge order.
	Records []Record
}

// Managed is an Entry with the MachineConfig that owns it. Config is empty for
// what the last layer holds on behalf of no single config.
type Managed struct {
	Entry
	Config string
}

// ReadContents reads the records through readFile, which takes an absolute path
// inside the image. A foreign image has empty Contents.
func ReadContents(readFile func(path string) ([]byte, error)) (*Contents, error) {
	var contents Contents
	err := readDocument(readFile, SummaryPath, &contents.Summary)
	if errors.Is(err, fs.ErrNotExist) {
		return &Contents{}, nil
	}
	if err != nil {
		return nil, err
	}
	contents.Records = make([]Record, len(contents.Summary.Configs))
	for i, name := range contents.Summary.Configs {
		if strings.Contains(name, "/") {
			return nil, fmt.Errorf("%s names the config %q, which is no name: build the image again", SummaryPath, name)
		}
		if err := readDocument(readFile, RecordPath(name), &contents.Records[i]); err != nil {
			return nil, err
		}
	}
	paths := slices.Clone(contents.Summary.Writable)
	for _, managed := range contents.Managed() {
		paths = append(paths, managed.Path)
	}
	for _, p := range paths {
		if !path.IsAbs(p) || path.Clean(p) != p || p == "/" {
			return nil, fmt.Errorf("the image's records list %q, which is not a clean absolute path: build the image again", p)
		}
	}
	return &contents, nil
}

// readDocument checks the version alone first, since a newer format may give
// other fields another type.
func readDocument[T Summary | Record](readFile func(string) ([]byte, error), name string, into *T) error {
	data, err := readFile(name)
	if err != nil {
		return fmt.Errorf("read %s of the image: %w", name, err)
	}
	var head struct {
		Format int `json:"format"`
	}
	if err = json.Unmarshal(data, &head); err == nil {
		if err := checkFormat(head.Format); err != nil {
			return err
		}
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s of the image is damaged: %w", name, err)
	}
	return nil
}

// Managed returns every managed path once, sorted, so parents precede children.
func (c *Contents) Managed() []Managed {
	byPath := map[string]Managed{}
	for _, record := range c.Records {
		for _, entry := range record.Paths {
			if _, taken := byPath[entry.Path]; !taken || !entry.Implied {
				byPath[entry.Path] = Managed{entry, cmp.Or(entry.DeclaredBy, record.Config)}
			}
		}
	}
	linkOwner := map[string]string{}
	for _, unit := range c.Summary.Units {
		for _, link := range unit.Links {
			linkOwner[link] = unit.Config
		}
	}
	for _, entry := range c.Summary.Paths {
		byPath[entry.Path] = Managed{entry, linkOwner[entry.Path]}
	}
	all := make([]Managed, 0, len(byPath))
	for _, managed := range byPath {
		all = append(all, managed)
	}
	slices.SortFunc(all, func(a, b Managed) int { return strings.Compare(a.Path, b.Path) })
	return all
}
