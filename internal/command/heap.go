package command

import (
	"os"
	"runtime"
	"runtime/debug"
)

// DelayFirstCollection lets the heap grow to mib MiB before the collector starts
// its usual pace. Most runs end before that, and would spend a third of their
// time collecting. A GOGC in the environment stands.
func DelayFirstCollection(mib int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	// The runtime first collects at 4 MiB times the percentage.
	usual := debug.SetGCPercent(mib * 100 / 4)
	runtime.AddCleanup(new(*byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
