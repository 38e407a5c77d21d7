package testcmd

import (
	"testing"
	"testing/synctest"
	"time"
)

// inVirtualTime runs f on a clock that shows start, and that jumps ahead
// whenever every goroutine of f waits. So the engine keeps its real timeouts,
// backoff and start times, and nobody waits for them.
//
// f may call outside for work, such as a call to a plugin, that needs the real
// clock or the network. The virtual clock stands still meanwhile.
func inVirtualTime(start time.Time, f func(outside func(work func()))) {
	requests, replies := make(chan func()), make(chan struct{})
	defer close(requests)
	go func() {
		for work := range requests {
			work()
			replies <- struct{}{}
		}
	}()
	// The standard library offers its virtual clock only with a T, of which nothing is used here.
	synctest.Test(new(testing.T), func(*testing.T) {
		time.Sleep(time.Until(start))
		f(func(work func()) {
			requests <- work
			<-replies
		})
	})
}

// settle returns once every other goroutine on the virtual clock waits.
func settle() { synctest.Wait() }
