// Command manual writes the applier's man pages and shell completions.
package main

import (
	"github.com/hostlayer/hostlayer/applier/internal/cli"
	"github.com/hostlayer/hostlayer/internal/manual"
)

func main() { manual.Main(cli.New(cli.Machine{})) }
