// Package kustomize builds an overlay through kustomize's library, and gives
// each value of the result the file and line at which the user wrote it.
//
// kustomize keeps no such record, so each built object is laid over its resource, and what
// differs is looked up among the patches. Of two patches with the same value, the one for
// that object counts, and else the one read last. A value that no file has, such as a
// prefixed name, keeps the resource's line. An object from a download or a plugin gets the
// overlay's kustomization, or the resource that is most like it.
package kustomize

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Allow lifts what is refused by default.
type Allow struct {
	// Remote lets kustomize download files and clone repositories.
	Remote bool
	// Plugins lets it run programs: its plugins and functions, and helm.
	Plugins bool
	// Outside lets a kustomization read files that are not below its folder.
	Outside bool
}

// These end the messages about what a field of Allow would permit.
var (
	ErrRemote  = errors.New("copy it into the repository")
	ErrPlugins = errors.New("commit what it generates")
	ErrOutside = errors.New("move the file there")
)

// Options steer Build.
type Options struct {
	Allow  Allow
	Budget *document.Budget
	// Replace may give the documents that kustomize gets in place of a resource file.
	Replace func(name string, data []byte) ([]document.Cursor, bool)
}

// builder is the file system through which kustomize reads one overlay.
type builder struct {
	filesys.FileSystem
	Options
	ctx      context.Context
	problems *problem.List
	// workDir is what names in messages are relative to, or empty.
	workDir string
	// files is in the order of first reading, and last was read last.
	files  []*file
	byPath map[string]*file
	last   *file
	// asked has the path by which kustomize asked for a file.
	asked map[string]string
	// resources and plugins have the paths that are listed as such.
	resources, plugins map[string]bool
	// size is what kustomize has read so far.
	size size
	// refused is set once a reason to stop has been reported.
	refused bool
}

// Build returns the objects of the overlay in dir, or none after an error.
func Build(ctx context.Context, dir string, opts Options, problems *problem.List) []document.Cursor {
	b, err := newBuilder(ctx, dir, opts, problems)
	if err != nil {
		problems.Errorf(problem.Place{File: dir}, "%v", err)
		return nil
	}
	if top, _, err := b.FileSystem.CleanedAbs(dir); err == nil {
		b.checkSize(b.measure(top.String(), map[string]size{}), dir)
	}
	built, err := b.run(dir)
	if b.refused {
		return nil
	} else if err != nil {
		b.explain(dir, err)
		return nil
	}
	return b.trace(built)
}

func newBuilder(ctx context.Context, dir string, opts Options, problems *problem.List) (*builder, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, errors.New("this is not a folder; name the one that holds the kustomization.yaml")
	}
	b := &builder{
		FileSystem: filesys.MakeFsOnDisk(), Options: opts, ctx: ctx, problems: problems,
		byPath: map[string]*file{}, asked: map[string]string{}, resources: map[string]bool{}, plugins: map[string]bool{},
	}
	if !filepath.IsAbs(dir) {
		workDir, _, err := b.FileSystem.CleanedAbs(".")
		if err != nil {
			return nil, err
		}
		b.workDir = workDir.String()
	}
	return b, nil
}

// running is held while kustomize runs, which keeps its schema in a global.
var running sync.Mutex

var discard = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

func (b *builder) run(dir string) (built resmap.ResMap, err error) {
	// kustomize would take some relative paths for repositories.
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	opts := krusty.MakeDefaultOptions()
	if b.Allow.Plugins {
		opts.PluginConfig = types.MakePluginConfig(types.PluginRestrictionsNone, types.BploUseStaticallyLinked)
		opts.PluginConfig.FnpLoadingOptions.EnableExec = true
		opts.PluginConfig.HelmConfig = types.HelmConfig{Enabled: true, Command: "helm"}
	}
	if b.Allow.Outside {
		opts.LoadRestrictions = types.LoadRestrictionsNone
	}
	running.Lock()
	defer running.Unlock()
	defer openapi.ResetOpenAPI()
	// It prints a line for each deprecated field straight to os.Stderr. A plugin's errors go there too.
	if null, err := discard(); err == nil && !b.Allow.Plugins {
		defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
		os.Stderr = null
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot handle this input: %v", cause)
		}
	}()
	return krusty.MakeKustomizer(opts).Run(b, dir)
}

func (b *builder) refuse(at problem.Place, format string, args ...any) {
	b.refused = true
	b.problems.Errorf(at, format, args...)
}
