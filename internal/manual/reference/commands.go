package reference

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands adds the help of a program and of its commands. For each command that
// takes --json, results names the types that it prints, as Link takes them.
func (p *Page) Commands(root *cobra.Command, results map[string][]string) {
	p.t.Helper()
	p.Printf("%s", markdown(root.Long))
	p.flags(root)
	commands := slices.DeleteFunc(slices.Clone(root.Commands()), func(cmd *cobra.Command) bool { return !cmd.IsAvailableCommand() })
	rows := [][]string{{"Command", "Job"}}
	for _, cmd := range commands {
		rows = append(rows, []string{"[" + Code(cmd.Name()) + "](#" + cmd.Name() + ")", markdown(cmd.Short)})
	}
	p.Table(rows)
	for _, cmd := range commands {
		p.Printf("## %s", cmd.Name())
		p.Printf("```\n%s %s\n```", root.Name(), cmd.Use)
		p.Printf("%s", markdown(cmp.Or(cmd.Long, cmd.Short+".")))
		if cmd.Example != "" {
			p.Printf("```sh\n%s\n```", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
		}
		p.flags(cmd)
		types, known := results[cmd.Name()]
		if !known && cmd.Flag("json") != nil {
			p.t.Errorf("%s takes --json: name the type of its result in this test", cmd.Name())
		}
		var links []string
		for _, name := range types {
			links = append(links, p.Link(name))
		}
		if len(links) > 0 {
			p.Printf("JSON: %s.", strings.Join(links, " or "))
		}
	}
}

func (p *Page) flags(cmd *cobra.Command) {
	rows := [][]string{{"Flag", "Effect"}}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		names := []string{strings.TrimSpace("--" + f.Name + " " + value)}
		if f.Shorthand != "" {
			names = append(names, "-"+f.Shorthand)
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		rows = append(rows, []string{Code(names...), markdown(usage)})
	})
	if len(rows) > 1 {
		p.Table(rows)
	}
}
