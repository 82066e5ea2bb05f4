// Package parallel spreads work over the processors.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// spare is 1 once KeepSpare was called.
var spare atomic.Int32

// KeepSpare gives the runtime one thread more than Workers. With all its threads
// busy it polls the network only every 10 ms, so requests would wait for the work.
func KeepSpare() {
	if spare.CompareAndSwap(0, 1) {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
}

// Workers is how many goroutines keep the processors busy.
func Workers() int { return max(runtime.GOMAXPROCS(0)-int(spare.Load()), 1) }

// Each calls do for each item, and returns when all calls have.
func Each[T any](items []T, do func(int, T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), Workers()) {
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
