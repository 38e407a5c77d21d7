package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
)

// shrink sets up the Go runtime for an agent, which runs on every node and has
// little to do. It affects the whole process. GOMAXPROCS and GOGC, if set, win.
func shrink() {
	// Each processor has allocation caches and a collector of its own, and a node
	// may have hundreds. One is enough: a drain waits on the API server.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	// By default the garbage of polling doubles the heap. One this small takes milliseconds to collect.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
}
