// Package project reads hostlayer.yaml, which names the pools of a repository
// and their settings, and describes that file as a JSON schema.
//
// With no PATH and no -k, lint, render, diff and build do each pool of the file, in its
// order. Build lints them all before it builds the first, and stops at the first that cannot
// be written. Diff compares each with its first `to`. With several pools, `--json` prints a
// list of the usual objects, for diff and build with `pool` added.
//
//	version: 1
//	base: registry.example.com/os/base:13
//	ignore: ["secret:/etc/app/*"]
//	pools:
//	  worker:
//	    to: registry.example.com/os/worker:latest
//	    paths: [common, worker]
//	  master:
//	    to: registry.example.com/os/master:latest
//	    kustomize: [overlays/prod]
//
// The rules of the file:
//
//   - The keys are the flags of those commands, in camel case. A command passes over those
//     that it lacks; for lint and diff, `provisioningOut` and `machineconfigOut` imply
//     `--provisioning` and `--machineconfig`.
//   - A pool's name selects configs as `--pool` does. It needs `paths`, which are read as
//     with `--butane`, or `kustomize`. There may be 256 pools, and no two may write the same
//     place.
//   - A pool's value replaces the top one, and its list is added to the top one. A flag
//     replaces both.
//   - Paths and local images are relative to the file. Variables are not expanded.
//   - An unknown key or a wrong value is an error with its line.
package project

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// FileName is the project file that a command finds in its working directory.
const FileName = "hostlayer.yaml"

// maxPools bounds the pools of one project.
const maxPools = 256

const poolName = `^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`

// Type is the form of a key's values.
type Type int

// A Path, and an Image that is local, are relative to the project file.
const (
	Text Type = iota
	Bool
	Path
	Image
)

// Key is one setting that the file may have.
type Key struct {
	Name, Description string
	Type              Type
	// A List takes several values. Those of a pool join those of the project.
	List bool
	// PoolOnly is true for a key that pools cannot share.
	PoolOnly bool
}

// The keys of which a pool needs one.
const (
	Paths     = "paths"
	Kustomize = "kustomize"
)

// Value is a setting, with a path made relative to the working directory.
type Value struct {
	Text  string
	Place problem.Place
}

// Pool is one image's settings, the project's included.
type Pool struct {
	Name   string
	Place  problem.Place
	Values map[string][]Value
}

// Load returns the pools in the file's order, and adds all that is wrong to problems.
func Load(file string, keys []Key, problems *problem.List) []Pool {
	data, err := read(file)
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		problems.Errorf(problem.Place{File: file}, "cannot read it: %v; check the path and its permissions", pathError.Err)
		return nil
	} else if err != nil {
		problems.Errorf(problem.Place{File: file}, "%v", err)
		return nil
	}
	return Parse(file, data, keys, problems)
}

func read(file string) ([]byte, error) {
	opened, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer opened.Close() //nolint:errcheck // only read
	return new(document.Budget).Read(opened, 0)
}

// Parse is Load for the contents of a file.
func Parse(file string, data []byte, keys []Key, problems *problem.List) (pools []Pool) {
	documents := document.Parse(file, data, problems)
	if len(documents) != 1 || !documents[0].Is(document.Map) {
		if problems.Count(problem.Error) == 0 {
			problems.Errorf(problem.Place{File: file}, "a project file is one YAML map; start it with version: 1, and add pools")
		}
		return nil
	}
	top := documents[0]
	if at := top.At("version"); at.Node == nil {
		at.Errorf("the version is missing; add version: 1")
	} else if version, _ := at.Int(); version != 1 {
		at.Errorf("this hostlayer reads only version 1; write that, or use a newer hostlayer")
		return nil
	}
	r := reader{filepath.Dir(file), keys}
	shared := r.settings(top, nil)
	at := top.At("pools")
	if !at.Is(document.Map) || len(at.Children) == 0 || len(at.Children) > maxPools {
		at.Errorf("this must be a map of 1 to %d pools by name; write one such as worker: {paths: [configs]}", maxPools)
		return nil
	}
	validName := regexp.MustCompile(poolName)
	for _, child := range at.Children {
		here := at.Field(child)
		if !validName.MatchString(child.Key) {
			here.Errorf("%q cannot name a pool; use up to 63 letters, digits, dashes and dots, as in a role", child.Key)
		}
		if here.Get(Paths).Empty() && here.Get(Kustomize).Empty() {
			here.Errorf("the pool has no configs; give it %s or %s", Paths, Kustomize)
		}
		if here.Is(document.Map) {
			pools = append(pools, Pool{child.Key, here.Place, r.settings(here, shared)})
		}
	}
	return pools
}

type reader struct {
	dir  string
	keys []Key
}

// settings reads a pool's keys over the shared ones, or the shared ones if those are nil.
func (r reader) settings(at document.Cursor, shared map[string][]Value) map[string][]Value {
	values, known := map[string][]Value{}, []string{}
	maps.Copy(values, shared)
	if shared == nil {
		known = append(known, "version", "pools")
	}
	structure := len(known)
	for _, key := range r.keys {
		known = append(known, key.Name)
	}
	for _, child := range at.Children {
		here := at.Field(child)
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, child.Key) }) - structure
		switch first := at.Get(child.Key); {
		case i < -structure:
			_, hint := document.Suggest(child.Key, known)
			here.Errorf("unknown key; %s", hint)
		case first != child:
			here.Errorf("the key is also on line %d, as %q; keep one", first.Line, first.Key)
		case i < 0:
		case r.keys[i].PoolOnly && shared == nil:
			here.Errorf("each pool has its own; move the key below pools, under a pool's name")
		case r.keys[i].List:
			name := r.keys[i].Name
			values[name] = slices.Concat(values[name], r.values(here, r.keys[i]))
		default:
			values[r.keys[i].Name] = r.values(here, r.keys[i])
		}
	}
	return values
}

// values takes a single value in place of a list too.
func (r reader) values(at document.Cursor, key Key) (all []Value) {
	items := []document.Cursor{at}
	if key.List && (at.Is(document.List) || at.Is(document.Null)) {
		items = nil
		for _, item := range at.Items() {
			items = append(items, item)
		}
	}
	for _, item := range items {
		if text, err := r.value(item.Node, key.Type); err != nil {
			item.Errorf("%v", err)
		} else {
			all = append(all, Value{text, item.Place})
		}
	}
	return all
}

func (r reader) value(n *document.Node, form Type) (string, error) {
	text := strings.TrimSpace(n.Value())
	switch found := document.Variable(text); {
	case n.Is(document.List) || n.Is(document.Map):
		return "", errors.New("this must be a single value; write it after the colon, in quotes if it has a colon and a space")
	case text == "":
		return "", errors.New("the value is missing; add one, or remove the key")
	case found != "" && !strings.HasPrefix(found, "<"), found == text:
		return "", fmt.Errorf("%s is a placeholder, and this file expands none; write the value, or give it on the command line", found)
	case form == Bool:
		if on, ok := n.Bool(); ok {
			return strconv.FormatBool(on), nil
		}
		return "", errors.New("this must be true or false; write one of the two")
	case form == Path && !strings.HasPrefix(text, "env://"):
		return r.path(text), nil
	case form == Image:
		ref, err := registry.Parse(text)
		if err != nil || ref.Remote() || ref.Transport == registry.Storage {
			return text, err
		}
		ref.Name = r.path(ref.Name)
		return ref.String(), nil
	}
	return text, nil
}

func (r reader) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	if name = filepath.Join(r.dir, name); name == "-" {
		return "./-" // That is a file here, and not stdin.
	}
	return name
}
