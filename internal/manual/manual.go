// Package manual writes a program's man pages and shell completions from its
// commands, so that they cannot disagree with --help. No shipped program links it.
package manual

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Main writes below the share folder that the only argument names.
func Main(root *cobra.Command) {
	err := errors.New("name one folder to write to")
	if len(os.Args) == 2 {
		err = write(root, os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func write(root *cobra.Command, share string) error {
	name := root.Name()
	root.DisableAutoGenTag = true
	escape(root)
	// The pages take their date from SOURCE_DATE_EPOCH.
	header := &doc.GenManHeader{Section: "1", Source: "hostlayer", Manual: "hostlayer manual"}
	for dir, generate := range map[string]func(dir string) error{
		"man/man1":                    func(dir string) error { return doc.GenManTree(root, header, dir) },
		"bash-completion/completions": func(dir string) error { return root.GenBashCompletionFileV2(filepath.Join(dir, name), true) },
		"zsh/site-functions":          func(dir string) error { return root.GenZshCompletionFile(filepath.Join(dir, "_"+name)) },
		"fish/vendor_completions.d":   func(dir string) error { return root.GenFishCompletionFile(filepath.Join(dir, name+".fish"), true) },
	} {
		dir = filepath.Join(share, dir)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := generate(dir); err != nil {
			return err
		}
	}
	return nil
}

var markup = strings.NewReplacer("*", `\*`, "<", `\<`, "[", `\[`)

// escape keeps help text as it is: cobra reads it as Markdown on its way to a man page.
func escape(cmd *cobra.Command) {
	cmd.Long = markup.Replace(cmd.Long)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { flag.Usage = markup.Replace(flag.Usage) })
	for _, sub := range cmd.Commands() {
		escape(sub)
	}
}
