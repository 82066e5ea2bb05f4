// Package builder turns MachineConfigs and a base image into an OS image.
package builder

import (
	"github.com/containers/storage/pkg/reexec"

	"github.com/hostlayer/hostlayer/builder/internal/cli"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/parallel"
)

// Main runs the hostlayer command on the arguments that follow the program's
// name, and returns its exit code.
func Main(args []string) int {
	// A container store unpacks a layer by running this program again.
	if reexec.Init() {
		return 0
	}
	command.DelayFirstCollection(64)
	parallel.KeepSpare()
	return command.Run(cli.Root(), args)
}
