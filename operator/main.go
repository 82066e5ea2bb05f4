// Package operator rolls an image out to the nodes of a Kubernetes cluster.
package operator

import (
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/operator/internal/cli"
)

// Main runs hostlayer-operator with the arguments after the program's name, and
// returns its exit code.
func Main(args []string) int { return command.Run(cli.New(), args) }
