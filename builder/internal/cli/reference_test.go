package cli

import (
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/project"
	"github.com/hostlayer/hostlayer/internal/manual/reference"
)

func TestReferenceOfCommands(t *testing.T) {
	const in = "builder/internal/"
	page := reference.New(t, "hostlayer")
	page.Commands(Root(), map[string][]string{
		"build":   {in + "build.Result"},
		"diff":    {in + "review.Diff"},
		"inspect": {in + "review.Overview", in + "review.Path"},
		"lint":    {in + "cli.lintResult"},
		"promote": {in + "publish.Promotion"},
		"render":  nil, // A MachineConfig.
		"test":    {in + "imagetest.Report"},
	})
	page.Printf("## JSON")
	page.Types()
	page.Check("reference-builder.md")
}

func TestReferenceOfChecks(t *testing.T) {
	page := reference.New(t, "Checks")
	page.Printf("[Checking an image](testing.md) says when they run, and how to ignore one.")
	rows := [][]string{{"Check", "Severity", "Finds"}}
	for _, check := range problem.Checks() {
		rows = append(rows, []string{reference.Code(string(check.Name)), string(check.Severity), check.Finds})
	}
	page.Table(rows)
	page.Check("reference-checks.md")
}

func TestReferenceOfTheProjectFile(t *testing.T) {
	page := reference.New(t, project.FileName)
	page.PackageDoc("builder/internal/source/project")
	page.Printf("## Keys")
	rows := [][]string{{"Key", "Takes", "Where", "Effect"}}
	for _, key := range projectKeys() {
		takes, where := "text", "top or pool"
		if name, ok := map[project.Type]string{project.Bool: "boolean", project.Path: "path", project.Image: "image"}[key.Type]; ok {
			takes = name
		}
		if key.List {
			takes += ", or a list"
		}
		if key.PoolOnly {
			where = "pool"
		}
		rows = append(rows, []string{reference.Code(key.Name), takes, where, key.Description})
	}
	page.Table(rows)
	page.Check("reference-project.md")
	reference.Check(t, schemaFile, run(t, "", "init", "--schema").Want(t, 0).Stdout)
}
