package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/project"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// A project's keys are the flags of build, diff and lint, but for those that
// describe one run. A pool is done by a command of its own that has them set.
var (
	runFlags      = []string{"help", "project", "pool", "butane", "json", "format", "quiet", "dry-run", "exit-code", "refresh-packages"}
	poolOnlyFlags = []string{"to", "kustomize", "provisioning-out", "machineconfig-out", "sign-identity"}
	// rehearsals has the flag by which lint and diff do without each output file of build.
	rehearsals = map[string]string{"provisioning-out": "provisioning", "machineconfig-out": "machineconfig"}
	// opposites has the flags that override a key other than their own.
	opposites = map[string]string{"applier": "no-applier", "no-applier": "applier"}
)

// projectFlags returns unset flags for all keys.
func projectFlags() *pflag.FlagSet {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, cmd := range []*cobra.Command{buildCommand(), diffCommand(), lintCommand()} {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if all.Lookup(f.Name) == nil && !slices.Contains(runFlags, f.Name) {
				all.AddFlag(f)
			}
		})
	}
	return all
}

// keyOf spells a flag's name as a key.
func keyOf(flag string) string {
	words := strings.Split(flag, "-")
	for i, word := range words[1:] {
		words[i+1] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}

func projectKeys() []project.Key {
	keys := []project.Key{{Name: project.Paths, Description: "read these files and folders", Type: project.Path, List: true, PoolOnly: true}}
	projectFlags().VisitAll(func(f *pflag.Flag) {
		takes, usage := pflag.UnquoteUsage(f)
		keys = append(keys, project.Key{
			Name: keyOf(f.Name), Description: strings.TrimSuffix(usage, "; may be repeated"),
			Type: map[string]project.Type{"": project.Bool, "FILE": project.Path, "DIR": project.Path, "REF": project.Image}[takes],
			List: strings.HasSuffix(f.Value.Type(), "Array") || strings.HasSuffix(f.Value.Type(), "Slice"), PoolOnly: slices.Contains(poolOnlyFlags, f.Name),
		})
	})
	return keys
}

// projectRun is one command for all pools of a project.
type projectRun struct {
	cmd        *cobra.Command
	newCommand func() *cobra.Command
	file       string
	pools      int
	// given has the values of the command line, by flag.
	given  map[string][]string
	shared build.Shared
	// problems has those of all pools, and known is for telling the new ones.
	problems problem.List
	known    map[problem.Problem]bool
	strict   bool
	cutovers []*mco.Cutover
	// rehearsing is true during the lint that precedes a build, whose notices are left to the build.
	rehearsing bool
}

type projectKey struct{}

// projectOf returns nil unless cmd does one pool of a project.
func projectOf(cmd *cobra.Command) *projectRun {
	run, _ := cmd.Context().Value(projectKey{}).(*projectRun)
	return run
}

// poolCount returns the number of pools that share the output of cmd.
func poolCount(cmd *cobra.Command) int {
	if run := projectOf(cmd); run != nil {
		return run.pools
	}
	return 1
}

// recorded is a flag that remembers how it was set.
type recorded struct {
	pflag.Value
	name  string
	given map[string][]string
}

func (r recorded) Set(text string) error {
	r.given[r.name] = append(r.given[r.name], text)
	return r.Value.Set(text)
}

// withProject returns a command that, with no PATH and no -k, does each pool of the project file.
func withProject(newCommand func() *cobra.Command) *cobra.Command {
	cmd := newCommand()
	run := &projectRun{cmd: cmd, newCommand: newCommand, given: map[string][]string{}, known: map[problem.Problem]bool{}}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Value = (recorded{f.Value, f.Name, run.given}); f.DefValue == "[]" {
			f.DefValue = "" // pflag no longer knows this for the default of a list.
		}
	})
	// Only diff has an argument before its paths.
	images := 0
	if cmd.Name() == "diff" {
		images = 1
	}
	checkArgs, runPaths := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		overlays, named := cmd.Flags().Changed("kustomize"), cmd.Flags().Changed("project")
		_, err := os.Lstat(project.FileName)
		switch hasInput := overlays || len(args) > images; {
		case hasInput && named:
			return errdefs.Errorf(errdefs.BadInput, "--project names the configs, and so does a PATH or -k: give one of the two")
		case overlays && len(args) >= images:
			return nil
		case hasInput || !named && err != nil:
			return checkArgs(cmd, args)
		}
		if run.file, _ = cmd.Flags().GetString("project"); !named {
			run.file = project.FileName
		} else if run.file == "" {
			return errdefs.Errorf(errdefs.BadInput, "--project is empty: name the file")
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) { delete(f.Annotations, cobra.BashCompOneRequiredFlag) })
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if run.file == "" {
			return runPaths(cmd, args)
		}
		return run.run(args)
	}
	return cmd
}

// add returns those of a pool's problems that no earlier pool had.
func (r *projectRun) add(problems []problem.Problem, strict bool) (added []problem.Problem) {
	for _, p := range problems {
		if !r.known[p] && (!r.rehearsing || p.Severity != problem.Notice) {
			r.known[p], added = true, append(added, p)
		}
	}
	r.problems.Add(added...)
	r.strict = r.strict || strict
	return added
}

// format returns what the command line has chosen for stdout.
func (r *projectRun) format() string {
	if isSet(r.cmd, "json") {
		return "json"
	}
	format, _ := r.cmd.Flags().GetString("format") // Not every command has it.
	return format
}

func (r *projectRun) run(images []string) error {
	found := problem.List{Advise: advice.Apply}
	pools := r.load(images, &found)
	r.pools = len(pools)
	listProblems(r.cmd, r.add(found.All(), false))
	err := build.Verdict(&found, false)
	// No pool is written while another has a wrong config.
	if err == nil && r.cmd.Name() == "build" && len(pools) > 1 {
		r.rehearsing = true
		_, err = r.runAll(lintCommand, pools, nil)
		r.rehearsing = false
	}
	var outputs []poolOutput
	if err == nil {
		outputs, err = r.runAll(r.newCommand, pools, images)
	}
	if r.cmd.Name() == "lint" {
		err = errors.Join(err, printForPrograms(r.cmd.OutOrStdout(), r.format(), &r.problems, r.cutovers, r.strict))
	} else if printErr := r.print(outputs); printErr != nil {
		return printErr
	}
	defer printCutovers(r.cmd, r.cutovers)
	return total(r.cmd, &r.problems, err)
}

// load returns the pools that the command line has chosen.
func (r *projectRun) load(images []string, problems *problem.List) []project.Pool {
	pools := project.Load(r.file, projectKeys(), problems)
	var names []string
	for _, pool := range pools {
		names = append(names, pool.Name)
		// A wrong value is an error for every command, and not only for the one that uses it.
		projectFlags().VisitAll(func(f *pflag.Flag) {
			for _, value := range pool.Values[keyOf(f.Name)] {
				if err := f.Value.Set(value.Text); err != nil {
					problems.Errorf(value.Place, "%v", err)
				}
			}
		})
	}
	if problems.Count(problem.Error) > 0 {
		return nil
	}
	at := problem.Place{File: r.file}
	if name, _ := r.cmd.Flags().GetString("pool"); r.cmd.Flags().Changed("pool") {
		if pools = slices.DeleteFunc(pools, func(p project.Pool) bool { return p.Name != name }); len(pools) == 0 {
			problems.Errorf(at, "there is no pool %q; give --pool one of %s", name, strings.Join(names, ", "))
		}
	}
	if len(images) > 0 && len(pools) > 1 {
		problems.Errorf(at, "one image cannot be compared with %d pools; choose one with --pool, or name no image", len(pools))
	}
	r.checkOutputs(pools, len(images) > 0, problems)
	return pools
}

// checkOutputs refuses a pool with no image, and two pools that would write the same place.
func (r *projectRun) checkOutputs(pools []project.Pool, hasImage bool, problems *problem.List) {
	writers := map[string]string{}
	for _, pool := range pools {
		if name := r.cmd.Name(); len(r.values(pool, "to")) == 0 && (name == "build" || name == "diff" && !hasImage) {
			problems.Errorf(pool.Place, "the pool has no image; add to: REF")
		}
		for _, flag := range []string{"to", "provisioning-out", "machineconfig-out"} {
			for _, text := range r.values(pool, flag) {
				if ref, err := registry.Parse(text); flag == "to" && err == nil {
					text = ref.String()
				}
				if other, taken := writers[text]; taken && other != pool.Name {
					problems.Errorf(pool.Place, "the pool %s writes %s too; give each pool its own, or choose one with --pool", other, text)
				}
				writers[text] = pool.Name
			}
		}
	}
}

// values returns what a flag is set to for a pool.
func (r *projectRun) values(pool project.Pool, flag string) (texts []string) {
	if given := r.given[flag]; given != nil || r.given[opposites[flag]] != nil {
		return given
	}
	for _, value := range pool.Values[keyOf(flag)] {
		// A glob for the user's files is a path too.
		if check, glob, _ := strings.Cut(value.Text, ":"); flag == "ignore" && strings.Index(glob, "/") > 0 && glob[0] != '*' {
			value.Text = check + ":" + filepath.Join(filepath.Dir(r.file), glob)
		}
		if flag == "exclude" && strings.HasPrefix(value.Text, "../") {
			value.Text = filepath.Join(filepath.Dir(r.file), value.Text)
		}
		texts = append(texts, value.Text)
	}
	return texts
}

type poolOutput struct {
	pool string
	text []byte
}

// runAll goes on after a pool has failed, unless images are being written.
func (r *projectRun) runAll(newCommand func() *cobra.Command, pools []project.Pool, images []string) (outputs []poolOutput, err error) {
	var failures []error
	for _, pool := range pools {
		var out bytes.Buffer
		cmd := newCommand()
		failure := advice.Apply(r.runPool(cmd, pool, images, &out))
		if out.Len() > 0 {
			outputs = append(outputs, poolOutput{pool.Name, out.Bytes()})
		}
		switch {
		case failure == nil:
			continue
		case errdefs.KindOf(failure) == errdefs.Drift, errors.Is(failure, build.ErrProblems), errors.Is(failure, command.ErrReported):
			if err == nil || errdefs.KindOf(err) == errdefs.Drift {
				err = failure
			}
		default:
			failures = append(failures, fmt.Errorf("pool %s: %w", pool.Name, failure))
		}
		if cmd.Name() == "build" || r.cmd.Context().Err() != nil {
			break
		}
	}
	if len(failures) > 0 {
		err = errors.Join(failures...)
	}
	return outputs, err
}

func (r *projectRun) runPool(cmd *cobra.Command, pool project.Pool, images []string, out io.Writer) (err error) {
	cmd.SetContext(context.WithValue(r.cmd.Context(), projectKey{}, r))
	cmd.SetOut(out)
	cmd.SetErr(r.cmd.ErrOrStderr())
	flags := cmd.Flags()
	flags.VisitAll(func(f *pflag.Flag) {
		// The lint that precedes a build prints nothing for programs.
		if f.Name != "json" || cmd.Name() == r.cmd.Name() {
			for _, text := range r.values(pool, f.Name) {
				err = errors.Join(err, flags.Set(f.Name, text))
			}
		}
	})
	for output, rehearsal := range rehearsals {
		if flags.Lookup(rehearsal) != nil && !flags.Changed(rehearsal) && len(r.values(pool, output)) > 0 {
			err = errors.Join(err, flags.Set(rehearsal, "true"))
		}
	}
	if err = errors.Join(err, flags.Set("pool", pool.Name), cmd.ValidateFlagGroups()); err != nil {
		return errdefs.With(errdefs.BadInput, err)
	}
	if cmd.Name() == "diff" && len(images) == 0 {
		images = r.values(pool, "to")[:1]
	}
	paths := r.values(pool, project.Paths)
	for i, path := range paths {
		// diff must not take a folder that is missing for an image.
		if cmd.Name() == "diff" && namesImage(path) {
			paths[i] = "./" + path
		}
	}
	return cmd.RunE(cmd, slices.Concat(images, paths))
}

// print joins what the pools have written to stdout.
func (r *projectRun) print(outputs []poolOutput) error {
	var all bytes.Buffer
	var objects []json.RawMessage
	for i, output := range outputs {
		switch format := r.format(); {
		case r.pools == 1:
		case format == "json":
			if r.cmd.Name() == "render" { // A MachineConfig has no place for the pool but its label.
				objects = append(objects, output.text)
				continue
			}
			// Each command's result is an object with at least one field.
			objects = append(objects, fmt.Appendf(nil, `{"pool": %q,%s`, output.pool, output.text[1:]))
			continue
		case r.cmd.Name() == "render":
			all.WriteString("---\n")
		case format == "markdown":
			// The first line is the marker by which a pipeline finds its comment.
			marker, rest, _ := bytes.Cut(output.text, []byte("\n"))
			if output.text = rest; i == 0 {
				all.Write(marker)
			}
			fmt.Fprintf(&all, "\n## Pool `%s`\n\n", output.pool)
		case r.cmd.Name() == "diff":
			fmt.Fprintf(&all, "%sPool %s\n", strings.Repeat("\n", min(i, 1)), output.pool)
		}
		all.Write(output.text)
	}
	if objects != nil {
		return command.PrintJSON(r.cmd.OutOrStdout(), objects)
	}
	_, err := all.WriteTo(r.cmd.OutOrStdout())
	return err
}
