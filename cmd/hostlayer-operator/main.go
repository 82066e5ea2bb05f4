// Command hostlayer-operator rolls an OS image out to the nodes of a Kubernetes cluster.
package main

import (
	"os"

	"github.com/hostlayer/hostlayer/operator"
)

func main() { os.Exit(operator.Main(os.Args[1:])) }
