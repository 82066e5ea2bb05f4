// Command demo does hostlayer's main job on a small base, in a scratch folder.
// `make demo` runs it.
package main

import (
	"fmt"
	"os"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == probeMode:
		err = probe(args[1])
	case len(args) == 3 && args[0] == insideMode:
		err = inside(args[1], args[2])
	case len(args) == 2:
		err = start(args[0], args[1])
	default:
		err = fmt.Errorf("usage: %s PROGRAMS EXAMPLES", os.Args[0])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
