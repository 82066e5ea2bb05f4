// Command systemd stands in for systemd in a boot: it says that init has
// started it, and keeps the root mounted until its input ends.
package main

import "os"

func main() {
	_, _ = os.Stderr.WriteString("systemd runs\n")
	_, _ = os.Stdin.Read(make([]byte, 1))
}
