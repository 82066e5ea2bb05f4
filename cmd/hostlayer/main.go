// Command hostlayer builds OS images from MachineConfigs.
package main

import (
	"os"

	"github.com/hostlayer/hostlayer/builder"
)

func main() { os.Exit(builder.Main(os.Args[1:])) }
