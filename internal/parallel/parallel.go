// Package parallel spreads work over the processors.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Each calls do for each item, and returns when all calls have.
func Each[T any](items []T, do func(int, T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
				do(i, items[i])
			}
		})
	}
	workers.Wait()
}

// Start calls read in the background, and returns a function that waits for its results.
// Nobody has to wait, so read may change nothing.
func Start[T any](read func() (T, error)) func() (T, error) {
	wait := sync.OnceValues(read)
	go func() { _, _ = wait() }()
	return wait
}
