// Command manual writes the builder's man pages and shell completions.
package main

import (
	"github.com/hostlayer/hostlayer/builder/internal/cli"
	"github.com/hostlayer/hostlayer/internal/manual"
)

func main() { manual.Main(cli.Root()) }
