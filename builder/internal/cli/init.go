package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/project"
	"github.com/hostlayer/hostlayer/examples/ci"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

const schemaFile = "hostlayer.schema.json"

const starterProject = `# yaml-language-server: $schema=` + schemaFile + `
version: 1
# The OS image that the configs go on top of.
%s
pools:
  worker:
    # Where the image goes. Hosts pull it from a registry, such as registry.example.com/os/worker:latest.
    to: %q
    paths: [configs]
`

const starterConfig = `# A Butane config. It can also declare units, users, links and kernel arguments.
variant: fcos
version: 1.6.0
storage:
  trees:
    # Each file below worker/ goes to that path on the hosts.
    - local: worker
`

// workflows has, for each CI service, the example and where that service looks for it.
var workflows = map[string][2]string{
	"github": {"github-actions.yml", ".github/workflows/node-image.yml"},
	"gitlab": {"gitlab-ci.yml", ".gitlab-ci.yml"},
	"tekton": {"tekton-task.yaml", "tekton/hostlayer-task.yaml"},
}

type starterFile struct{ name, text string }

func initCommand() *cobra.Command {
	var (
		base, to, service string
		onlySchema        bool
	)
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Start a project: hostlayer.yaml, a Butane file and a CI workflow",
		Long: `Init writes a project file and its schema, one Butane file with a tree of plain
files, and a CI workflow, to DIR or the working directory. It replaces no file.
With --base, a bare hostlayer build then works.

There is no default base: make one with examples/base, as docs/tutorial.md shows.
The workflow needs a --to in a registry. If one of the files exists, nothing is
written.`,
		Example: `  hostlayer init --base registry.example.com/os/base:13 --to registry.example.com/os/worker:latest
  hostlayer init --schema >hostlayer.schema.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var schema strings.Builder
			if err := command.PrintJSON(&schema, project.NewSchema(projectKeys())); err != nil {
				return err
			}
			if onlySchema {
				_, err := fmt.Fprint(cmd.OutOrStdout(), &schema)
				return err
			}
			files, err := starterFiles(base, to, service)
			if err != nil {
				return errdefs.With(errdefs.BadInput, err)
			}
			files = append(files, starterFile{schemaFile, schema.String()})
			dir := filepath.Join(args...)
			if err := writeNew(dir, files); err != nil {
				return err
			}
			for _, file := range files {
				fmt.Fprintln(cmd.OutOrStdout(), filepath.Join(dir, file.name))
			}
			if base == "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "Name your base image in %s, or give it to `hostlayer build` with --base.\n", project.FileName)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&base, "base", "", "the base image's `REF`; a local one is relative to DIR")
	flags.StringVar(&to, "to", "oci:images:worker", "the `REF` to which the project builds")
	flags.StringVar(&service, "ci", "github", "write the workflow of `SERVICE`: github, gitlab, tekton or none")
	flags.BoolVar(&onlySchema, "schema", false, "only print the project file's JSON schema")
	return cmd
}

func starterFiles(base, to, service string) ([]starterFile, error) {
	baseLine := "# base: registry.example.com/os/base:13"
	if base != "" {
		baseLine = "base: " + strconv.Quote(base)
	}
	text := fmt.Sprintf(starterProject, baseLine, to)
	var problems problem.List
	project.Parse(project.FileName, []byte(text), projectKeys(), &problems)
	if all := problems.All(); len(all) > 0 {
		return nil, fmt.Errorf("--%s: %s", strings.TrimPrefix(all[0].Field, "pools.worker."), all[0].Message)
	}
	files := []starterFile{
		{project.FileName, text},
		{"configs/50-worker.bu", starterConfig},
		{"configs/worker/etc/motd.d/50-worker", "This host's files come from its image. Change them in the repository, not here.\n"},
	}
	workflow, known := workflows[service]
	if service == "none" {
		return files, nil
	} else if !known {
		return nil, fmt.Errorf("--ci is %q: give github, gitlab, tekton or none", service)
	}
	data, err := ci.Files.ReadFile(workflow[0])
	return append(files, starterFile{workflow[1], string(data)}), err
}

// writeNew writes all files or none, and replaces nothing.
func writeNew(dir string, files []starterFile) (err error) {
	var made []string
	defer func() {
		for _, name := range slices.Backward(made) {
			if err != nil {
				_ = os.Remove(name) // The first error is the one to report.
			}
		}
	}()
	var makeFolder func(name string) error
	makeFolder = func(name string) error {
		if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := makeFolder(filepath.Dir(name)); err != nil {
			return err
		}
		if err := os.Mkdir(name, 0o777); err != nil {
			return err
		}
		made = append(made, name)
		return nil
	}
	for _, file := range files {
		name := filepath.Join(dir, file.name)
		if err := makeFolder(filepath.Dir(name)); err != nil {
			return err
		}
		out, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) {
			return errdefs.Errorf(errdefs.BadInput, "%s exists, so nothing was written: move it away, name another folder, or for a workflow give --ci none", name)
		} else if err != nil {
			return err
		}
		made = append(made, name)
		_, err = out.WriteString(file.text)
		if err = errors.Join(err, out.Close()); err != nil {
			return err
		}
	}
	return nil
}
