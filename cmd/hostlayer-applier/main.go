// Command hostlayer-applier moves a host from one OS image to the next.
package main

import (
	"os"

	"github.com/hostlayer/hostlayer/applier"
)

func main() { os.Exit(applier.Main(os.Args[1:])) }
