// Package settings reads the files with which people tell the applier what to
// do, and finds those that would keep a host from updating.
package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// format is the newest format of our own files.
const format = 1

// parse reads a file that people write, so an unknown field is an error.
func parse[T any](data []byte, into *T, fields string) error {
	if bytes.HasPrefix(data, []byte("\ufeff")) || bytes.HasPrefix(data, []byte{0xff, 0xfe}) {
		return errdefs.Errorf(errdefs.BadInput, "it starts with a byte-order mark, which JSON does not allow: save it as UTF-8 without one")
	}
	var head struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > format {
		return errdefs.Errorf(errdefs.BadInput, "it has format %d, and this release reads formats up to %d: use a newer hostlayer-applier", head.Format, format)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, end := decoder.Token(); err == nil && !errors.Is(end, io.EOF) {
		err = errors.New("text follows the object")
	}
	if err != nil {
		return errdefs.Errorf(errdefs.BadInput, "%w: it takes one JSON object, with the fields %s", err, fields)
	}
	return nil
}

// HealthFile holds the exceptions to the health check.
const HealthFile = "/etc/hostlayer/health.json"

// Health says what the health check leaves out, by default nothing. It is read from the deployment
// that is being checked.
type Health struct {
	// Format is 1, and may be left out.
	Format int `json:"format"`
	// IgnoreUnits holds names or shell patterns of units that may fail.
	IgnoreUnits []string `json:"ignoreUnits"`
	// IgnoreRegistry is for a host that is offline when it boots, or an update that moves it to another
	// registry.
	IgnoreRegistry bool `json:"ignoreRegistry"`
	// NoWatchdog leaves the watchdog alone, for an update that first brings a program that wants the
	// device.
	NoWatchdog bool `json:"noWatchdog"`
}

// ParseHealth reads HealthFile.
func ParseHealth(data []byte) (h Health, err error) {
	err = parse(data, &h, "format, ignoreUnits, ignoreRegistry and noWatchdog")
	for _, pattern := range h.IgnoreUnits {
		if _, bad := path.Match(pattern, ""); bad != nil && err == nil {
			err = fmt.Errorf("%q in ignoreUnits is no pattern: write a unit's name, with * for any text", pattern)
		}
	}
	return h, err
}

// Problem is a file that the applier could not use.
type Problem struct {
	Path string
	Err  error
}

func (p Problem) Error() string { return p.Path + ": " + p.Err.Error() }

// Check reads from root all that the applier reads before it pulls. Given the name
// of the image that a host follows, it also wants the keys that would judge it,
// which a host may get by other means than a config. err means that root could not be read.
func Check(root tree.FS, image string) (problems []Problem, err error) {
	c := &checker{root: root}
	c.check(UpgradeFile, func(data []byte) error {
		var s Upgrade
		if err := parse(data, &s, upgradeFields); err != nil {
			return err
		}
		c.followed = cmp.Or(s.Image, image)
		_, err := s.schedule()
		return err
	})
	c.check(HealthFile, func(data []byte) error {
		_, err := ParseHealth(data)
		return err
	})
	c.check(registry.PolicyFile, func(data []byte) error { return c.checkPolicy(data, cmp.Or(c.followed, image), image != "") })
	for _, name := range registry.HostAuthFiles {
		if c.check("/"+name, CheckLogins) {
			break
		}
	}
	c.checkRegistries()
	return c.problems, c.err
}

type checker struct {
	root tree.FS
	// followed is the image that the timer asks for, if it runs.
	followed string
	problems []Problem
	err      error
}

// check reports whether there is such a file.
func (c *checker) check(name string, parse func([]byte) error) bool {
	data, err := tree.Read(c.root, name)
	if err != nil {
		c.err = cmp.Or(c.err, tree.IgnoreMissing(err))
		return false
	}
	if err := parse(data); err != nil {
		c.problems = append(c.problems, Problem{name, err})
	}
	return true
}

func (c *checker) checkPolicy(data []byte, image string, onHost bool) error {
	var followed *registry.Ref
	if ref, err := registry.Parse(image); err == nil {
		followed = &ref
	}
	keys, problem := registry.PolicyKeys(data, followed)
	if onHost && registry.RejectsAll(data) {
		return errors.New("it rejects every image: add a rule for the one that the host takes its updates from")
	}
	if errors.Is(problem, registry.ErrRejectedByName) {
		// An image that a person applied once, as from a registry for trying things, says nothing of the next.
		if c.followed == "" {
			return nil
		}
		return fmt.Errorf("the host takes its updates from %s, and %w: add a rule for it", image, problem)
	}
	if !onHost {
		return problem
	}
	for _, key := range keys {
		_, node, err := tree.Stat(c.root, key)
		// An image and an offline host show nothing in /run.
		if c.err = cmp.Or(c.err, err); err == nil && !node.Exists() && !tree.Within(key, "/run") {
			return fmt.Errorf("its rule for %s names %s, which is missing: add the file, or correct the rule", image, key)
		}
	}
	return problem
}

// CheckLogins parses an auth file. It never repeats the parser's message, which would quote the file.
func CheckLogins(data []byte) error {
	var logins struct {
		Auths map[string]struct{ Auth []byte }
	}
	if json.Unmarshal(data, &logins) != nil {
		return errors.New("it is not a JSON file of logins: make one with `podman login --authfile`")
	}
	return nil
}

// checkRegistries adds the files one by one, to find the first that the library refuses.
func (c *checker) checkRegistries() {
	names := []string{registry.RegistriesFile}
	for _, kind := range [][2]string{{registry.RegistriesDir, ".conf"}, {registry.SignaturesDir, ".yaml"}} {
		dir, _, err := tree.Stat(c.root, kind[0])
		var entries []string
		if err == nil && dir != "" {
			entries, err = c.root.List(dir)
		}
		c.err = cmp.Or(c.err, err)
		for _, entry := range entries {
			if path.Ext(entry) == kind[1] {
				names = append(names, path.Join(kind[0], entry))
			}
		}
	}
	good := map[string][]byte{}
	for _, name := range names {
		c.check(name, func(data []byte) error {
			good[name] = data
			problem, err := registry.ParseSettings(good)
			if c.err = cmp.Or(c.err, err); problem != nil {
				delete(good, name)
			}
			return problem
		})
	}
}

// Join returns the problems as one error, or nil.
func Join(problems []Problem) error {
	var all []error
	for _, problem := range problems {
		all = append(all, problem)
	}
	return errors.Join(all...)
}
