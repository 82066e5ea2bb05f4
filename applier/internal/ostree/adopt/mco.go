package adopt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// CurrentConfig is the MachineConfig that the Machine Config Operator has put on a node.
const CurrentConfig = "/etc/machine-config-daemon/currentconfig"

// UnderMCO reports whether the MCO is in charge of the host whose root is top. Where
// that cannot be read it is taken to be, so that nothing of the MCO's is touched.
func UnderMCO(top string) bool {
	_, err := os.Lstat(filepath.Join(top, CurrentConfig))
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// claims is what the MCO owns. It degrades a node on which any of that changes.
type claims struct {
	paths, units, users map[string]bool
	// written holds the paths that the MCO gives contents, and enabled the units that it enables.
	written, enabled map[string]bool
}

type named struct{ Name string }

// readClaims returns nil where there is no MCO.
func readClaims(root tree.FS) (*claims, error) {
	data, err := tree.Read(root, CurrentConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var current struct {
		Spec struct {
			Config struct {
				Storage struct{ Files, Directories, Links []struct{ Path string } }
				Systemd struct {
					Units []struct {
						Name, Contents string
						Enabled, Mask  bool
						Dropins        []named
					}
				}
				Passwd struct{ Users []named }
			}
		}
	}
	if err == nil {
		err = json.Unmarshal(data, &current)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell from %s which paths are the MCO's, so none is touched: %w", CurrentConfig, err)
	}
	config := current.Spec.Config
	c := &claims{paths: map[string]bool{}, units: map[string]bool{}, users: map[string]bool{}, written: map[string]bool{}, enabled: map[string]bool{}}
	claim := func(name string) {
		// The image's records have /var/usrlocal where a config has /usr/local.
		resolved, failure := tree.ResolveParent(root, path.Join("/", name))
		if err = cmp.Or(err, tree.IgnoreMissing(failure)); failure == nil {
			c.paths[resolved], c.written[resolved] = true, true
		}
	}
	for _, node := range slices.Concat(config.Storage.Files, config.Storage.Directories, config.Storage.Links) {
		claim(node.Path)
	}
	for _, unit := range config.Systemd.Units {
		c.units[unit.Name], c.enabled[unit.Name] = true, unit.Enabled
		if unit.Contents != "" || unit.Mask {
			claim(path.Join(units.Dir, unit.Name))
		}
		for _, dropIn := range unit.Dropins {
			claim(path.Join(units.Dir, unit.Name+".d", dropIn.Name))
		}
	}
	for _, user := range config.Passwd.Users {
		c.users[user.Name] = true
	}
	return c, err
}

// has reports whether the MCO owns a path. A unit's file and the links that enable it bear its name.
func (c *claims) has(name string) bool {
	return c != nil && (c.paths[name] || strings.HasPrefix(name, units.Dir+"/") && c.units[path.Base(name)])
}

// yield takes what the MCO owns out of an image's records.
func (c *claims) yield(contents *layers.Contents) {
	if c == nil {
		return
	}
	summary := &contents.Summary
	for _, user := range summary.Users {
		if c.users[user.Name] && user.KeyFile != "" {
			c.paths[user.KeyFile] = true
		}
	}
	summary.Units = slices.DeleteFunc(summary.Units, func(unit layers.Unit) bool {
		theirs := c.has(units.Dir + "/" + unit.Name)
		for _, link := range unit.Links {
			c.paths[link] = c.paths[link] || theirs
		}
		return theirs
	})
	for i := range summary.Units {
		summary.Units[i].Links = slices.DeleteFunc(summary.Units[i].Links, c.has)
	}
	claimed := func(e layers.Entry) bool { return c.has(e.Path) }
	summary.Paths = slices.DeleteFunc(summary.Paths, claimed)
	for i := range contents.Records {
		contents.Records[i].Paths = slices.DeleteFunc(contents.Records[i].Paths, claimed)
	}
}

// Check returns the host's drift, apart from the MCO's paths.
func (s *System) Check() ([]drift.Finding, error) {
	findings, err := s.Host.Check()
	// A link that enables a unit is found by its target too.
	return slices.DeleteFunc(findings, func(f drift.Finding) bool { return s.mco.has(f.Path) }), err
}
