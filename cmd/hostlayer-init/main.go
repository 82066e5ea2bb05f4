// Command hostlayer-init is the first process of a boot. It mounts a
// deployment and hands over to that deployment's systemd.
package main

import "github.com/hostlayer/hostlayer/applier/pivot"

func main() { pivot.Init() }
