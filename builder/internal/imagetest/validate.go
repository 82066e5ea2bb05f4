package imagetest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/imagetest/sandbox"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// Options are those of both kinds of test.
type Options struct {
	Scripts []Script
	// Timeout bounds the tests together. Getting the image ready does not count.
	Timeout time.Duration
	Log     *notice.Log
	// Report gets each result as soon as it is known.
	Report func(Result)
}

// workDir is the tests' own folder inside the sandbox.
const workDir = "/run/hostlayer-test"

// job is what Validate asks of the sandbox.
type job struct {
	Skip     []string
	Scripts  []Script
	Deadline time.Time
	// Architecture is the image's.
	Architecture string
}

var validation = sandbox.Define("test", job.run)

// Validate runs the validators that the configs' paths call for, but for those
// named in skip, and then the scripts. It keeps unpacked bases below cacheDir, unless that is empty.
func Validate(ctx context.Context, img *registry.Image, cacheDir string, skip []string, opts Options) error {
	titles := image.Titles(img.Manifest, img.Config)
	lower := len(titles)
	for lower > 0 && (titles[lower-1].Role == layers.RoleConfig || titles[lower-1].Role == layers.RoleSummary) {
		lower--
	}
	if cacheDir != "" {
		cacheDir = filepath.Join(cacheDir, "roots")
	}
	root, err := sandbox.Open(ctx, img, lower, cacheDir, opts.Log)
	if err != nil {
		return err
	}
	defer root.Close()
	// The job keeps the deadline by itself, unless the image has it read a pipe.
	ctx, cancel := context.WithTimeoutCause(ctx, opts.Timeout+5*time.Second, fmt.Errorf("the tests did not end within %v", opts.Timeout))
	defer cancel()
	return validation.Run(ctx, root, job{skip, opts.Scripts, time.Now().Add(opts.Timeout), img.Config.Architecture}, opts.Report)
}

// run is inside the image.
func (j job) run(report func(Result)) error {
	contents, err := layers.ReadContents(os.ReadFile)
	if err != nil {
		return errdefs.With(errdefs.BadInput, err)
	}
	if err := errors.Join(placeState(contents.Managed()), os.MkdirAll(workDir, 0o755)); err != nil {
		return err
	}
	set := settings(contents.Managed())
	for _, v := range validators {
		files := slices.DeleteFunc(slices.Clone(set), func(s Setting) bool { return !v.reads(s.Path) })
		switch start := time.Now(); {
		case len(files) == 0:
		case slices.Contains(j.Skip, v.name):
			report(Result{Name: v.name, Outcome: Skipped, Output: "left out on request"})
		default:
			report(j.validate(v, files, set).timed(start))
		}
	}
	for i, script := range j.Scripts {
		start := time.Now()
		report(j.runScript(script, path.Join(workDir, strconv.Itoa(i), path.Base(script.Name))).timed(start))
	}
	return nil
}

// placeState puts the state files where a host has them.
func placeState(managed []layers.Managed) error {
	for _, entry := range managed {
		if !layers.IsState(entry.Path) {
			continue
		}
		present, err := os.Lstat(entry.Path)
		switch {
		case entry.Type == layers.TypeAbsent:
			err = os.RemoveAll(entry.Path)
		case entry.Type != layers.TypeDir:
			err = errors.Join(os.RemoveAll(entry.Path), os.MkdirAll(path.Dir(entry.Path), 0o755), os.Link(entry.ShipPath(), entry.Path))
		case err != nil || !entry.Implied:
			if err == nil && !present.IsDir() {
				_ = os.Remove(entry.Path)
			}
			err = os.MkdirAll(entry.Path, 0o755)
			// An ordinary user's sandbox has no owner but root.
			_ = os.Chown(entry.Path, entry.UID, entry.GID)
			err = errors.Join(err, syscall.Chmod(entry.Path, entry.Mode))
		}
		if err != nil {
			return fmt.Errorf("place the state file %s: %w", entry.Path, err)
		}
	}
	return nil
}

// settings returns the files whose contents come from a config, and the links to them.
func settings(managed []layers.Managed) (set []Setting) {
	files := map[string]bool{}
	for _, entry := range managed {
		files[entry.Path] = entry.Type == layers.TypeFile || entry.Type == layers.TypeHardlink
	}
	for _, entry := range managed {
		target := entry.Path
		if entry.Type == layers.TypeSymlink {
			target, _ = filepath.EvalSymlinks(entry.Path)
		}
		if entry.Config != "" && files[target] {
			set = append(set, Setting{entry.Config, entry.Path})
		}
	}
	return set
}

// cannotRun explains an error that says nothing of what a program would have found, or returns "".
func (j job) cannotRun(err error) string {
	if errors.Is(err, syscall.ENOEXEC) && j.Architecture != runtime.GOARCH {
		return fmt.Sprintf("this machine cannot run programs for %s: use a runner of that architecture, or install qemu-user-static", j.Architecture)
	}
	return ""
}

func (j job) runScript(script Script, file string) Result {
	err := errors.Join(os.MkdirAll(path.Dir(file), 0o755), os.WriteFile(file, script.Program, 0o755))
	var output string
	if err == nil {
		output, err = sandbox.Command(j.Deadline, nil, file)
	}
	if err == nil {
		return Result{Name: script.Name, Outcome: Passed, Output: output}
	}
	why := err.Error()
	if words := interpreter(script.Program); errors.Is(err, fs.ErrNotExist) && len(words) > 0 {
		why = "the image has no " + words[0] + " to run it"
	} else if reason := j.cannotRun(err); reason != "" {
		why = reason
	}
	return Result{Name: script.Name, Outcome: Failed, Output: lines(output, why)}
}

// lines joins the texts that are not empty.
func lines(texts ...string) string {
	var joined []string
	for _, text := range texts {
		if text = strings.Trim(text, "\r\n"); text != "" {
			joined = append(joined, text)
		}
	}
	return strings.Join(joined, "\n")
}
