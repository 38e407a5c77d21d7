package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// shrink sets up the Go runtime for a process that mostly idles. It affects the whole process,
// and GOMAXPROCS and GOGC, if set, win. The function that it returns is to be called when a run starts.
func shrink(role engine.Role) (runStarted func()) {
	// By default, garbage doubles the heap.
	const idleGC, busyGC, busyFor = 25, 90, 5 * time.Minute
	// Each processor has allocation caches and a collector of its own, and a node
	// may have hundreds. One is enough for an agent: a drain waits on the API server.
	if role == engine.Agent && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	debug.SetGCPercent(idleGC)
	if role == engine.Agent {
		return func() {}
	}
	// In a storm, a controller that collected so often would spend its time on that.
	idle := time.AfterFunc(busyFor, func() { debug.SetGCPercent(idleGC) })
	idle.Stop()
	return func() {
		if !idle.Reset(busyFor) {
			debug.SetGCPercent(busyGC)
		}
	}
}
