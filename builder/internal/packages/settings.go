package packages

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

const settingsVersion = 1

// Settings is the packages file. Its tables go before the built-in ones.
type Settings struct {
	// Version is 1.
	Version int `yaml:"version"`
	// Extensions gives each name its packages. A package may have a version, as in `usbguard=1.1.3+ds-3`
	// or with dnf `usbguard-1.1.3`. Options, patterns, groups and files are refused.
	Extensions map[string][]string `yaml:"extensions"`
	// Kernels does the same for kernel types.
	Kernels map[string][]string `yaml:"kernels"`
	Mounts  []Mount             `yaml:"mounts"`
	// Regenerate is read from RegenerateNode, which has the line.
	Regenerate Regenerate `yaml:"-"`
	// RegenerateNode lists `modules.dep`, `initramfs` or both.
	RegenerateNode yaml.Node `yaml:"regenerate"`
}

// Mount is a read-only file or folder that the package manager sees, and the image does not get.
type Mount struct {
	// Source is relative to the packages file.
	Source string `yaml:"source"`
	Path   string `yaml:"path"`
	// Secret keeps the contents out of the cache key, so that a new login makes no new layer. Such a file
	// need exist only for an installation.
	Secret bool `yaml:"secret"`
	// contents stands in for Source, for a file that a config declares.
	contents []byte
}

// packageName leaves out what a package manager would read as an option, a
// pattern, a group, a file or, with a final dash, as a package to remove.
var packageName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9+._:~=^-]*[A-Za-z0-9+~])?$`)

// LoadSettings reports what is wrong with the file. An empty name gives empty Settings.
func LoadSettings(file string, problems *problem.List) (settings Settings, ok bool) {
	if file == "" {
		return settings, true
	}
	ok = true
	refuse := func(field, format string, args ...any) {
		problems.Errorf(problem.Place{File: file, Field: field}, format, args...)
		ok = false
	}
	if err := settings.read(file); err != nil {
		refuse("", "%v", errdefs.Mark(ErrSettings, err))
		return Settings{}, false
	}
	for section, table := range map[string]map[string][]string{"extensions": settings.Extensions, "kernels": settings.Kernels} {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			if len(table[key]) == 0 {
				refuse(section+"."+key, "the list is empty: name at least one package")
			}
			if section == "kernels" && key != realtime && key != largePages {
				refuse(section+"."+key, "%q is not a kernel type: write %s or %s", key, realtime, largePages)
			}
			for _, name := range table[key] {
				if !packageName.MatchString(name) || strings.HasSuffix(name, ".rpm") || strings.HasSuffix(name, ".deb") {
					refuse(section+"."+key, "%q is not a package name: write a name, with a version if you like, and no option, pattern or file", name)
				}
			}
		}
	}
	var err error
	if settings.Regenerate, err = parseRegenerate(settings.RegenerateNode, file); err != nil {
		problems.Errorf(settings.Regenerate.place, "%v", err)
		ok = false
	}
	for i := range settings.Mounts {
		if err := settings.Mounts[i].complete(filepath.Dir(file)); err != nil {
			refuse(fmt.Sprintf("mounts[%d]", i), "%v", err)
		}
	}
	return settings, ok
}

// read checks the version alone first, since a newer file may have other fields.
func (s *Settings) read(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var head struct {
		Version int `yaml:"version"`
	}
	switch err := yaml.Unmarshal(data, &head); {
	case err != nil:
		return err
	case head.Version > settingsVersion:
		return fmt.Errorf("the file has version %d, and this release reads version %d: upgrade hostlayer", head.Version, settingsVersion)
	case head.Version < 1:
		return fmt.Errorf("the file has no version: start it with `version: %d`", settingsVersion)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(s); err != nil {
		return fmt.Errorf("%s: the fields are version, extensions, kernels, regenerate and mounts (source, path, secret)", strings.Join(strings.Fields(err.Error()), " "))
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return errors.New("the file has several documents: join them into one")
	}
	return nil
}

// complete makes Source absolute, from the folder of the settings.
func (m *Mount) complete(dir string) (err error) {
	if m.Source == "" || !path.IsAbs(m.Path) || path.Clean(m.Path) == "/" {
		return errors.New("give a source, and an absolute path below /")
	}
	if !filepath.IsAbs(m.Source) {
		m.Source = filepath.Join(dir, m.Source)
	}
	if m.Source, err = filepath.Abs(m.Source); err != nil {
		return err
	}
	if m.Path = path.Clean(m.Path); !mountable(m.Source) || !mountable(m.Path) {
		return fmt.Errorf("buildah cannot mount %q at %q: use names with no colon, comma or backslash", m.Source, m.Path)
	}
	// A run that is served from the cache needs no login.
	if _, err := os.Stat(m.Source); err != nil && !m.Secret {
		return fmt.Errorf("%w: name a file or a folder", err)
	}
	return nil
}

func mountable(name string) bool { return !strings.ContainsAny(name, ":,\\\n") }
