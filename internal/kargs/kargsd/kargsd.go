// Package kargsd reads an image's /usr/lib/bootc/kargs.d as bootc does.
package kargsd

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/BurntSushi/toml"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// File is one file of kargs.d.
type File struct {
	Kargs         []string `toml:"kargs"`
	Architectures []string `toml:"match-architectures"`
}

// Parse refuses what bootc would.
func Parse(data []byte) (file File, err error) {
	read, err := toml.Decode(string(data), &file)
	switch unknown := read.Undecoded(); {
	case err != nil:
		return file, err
	case len(unknown) > 0:
		return file, fmt.Errorf("the key %s is unknown", unknown[0])
	case !read.IsDefined("kargs"):
		return file, errors.New("it has no key kargs")
	}
	return file, nil
}

// machines has bootc's names for the OCI architectures that it spells otherwise.
var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64", "386": "x86"}

// Read returns the arguments for an OCI architecture, in the order of the files'
// names. configured stands for the file that repeats the configs' own. A file
// that a native host cannot follow is bad input.
func Read(image tree.FS, arch string, configured []string) (args []string, err error) {
	dir, own := path.Split(layers.KargsPath)
	names, err := image.List(path.Clean(dir))
	if err != nil {
		return nil, err
	}
	names = append(slices.Clone(names), own)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if name == own {
			args = append(args, configured...)
		}
		if name == own || path.Ext(name) != ".toml" {
			continue
		}
		data, err := tree.Read(image, dir+name)
		if err != nil {
			// A link to /dev/null takes a file out.
			if tree.IgnoreMissing(err) == nil {
				continue
			}
			return nil, err
		}
		file, err := Parse(data)
		if err != nil {
			return nil, errdefs.Errorf(errdefs.BadInput, `%q cannot be read (%v): give it the form kargs = ["a=b"]`, dir+name, err)
		}
		if file.Architectures != nil && !slices.Contains(file.Architectures, machines[arch]) && !slices.Contains(file.Architectures, arch) {
			continue
		}
		for _, text := range file.Kargs {
			for _, arg := range kargs.Split(text) {
				if err := kargs.CheckImage(arg); err != nil {
					return nil, errdefs.Errorf(errdefs.BadInput, "%q: %v", dir+name, err)
				}
				args = append(args, arg)
			}
		}
	}
	return args, nil
}
