// Package applier is the host's side of hostlayer: it pulls images and stages
// them for the next boot.
package applier

import (
	"github.com/hostlayer/hostlayer/applier/internal/cli"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/command"
)

// Main runs hostlayer-applier with the arguments after the program's name, and
// returns its exit code.
func Main(args []string) int {
	if store.Init() {
		return 0
	}
	command.DelayFirstCollection(24)
	return command.Run(cli.New(cli.ThisMachine()), args)
}
