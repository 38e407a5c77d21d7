package drain

import "github.com/lastcall-dev/lastcall/internal/gate"

const (
	// inFlight is how many evictions a process sends at once. More would not be
	// served sooner, and would queue ahead of cordons and heartbeats.
	inFlight = 64
	// listsInFlight is lower, since the API server counts a list as many requests.
	listsInFlight = 4
)

// gates are shared by all drains in a process.
type gates struct {
	evictions, lists *gate.Gate
}

func newGates() gates {
	return gates{evictions: gate.New(inFlight), lists: gate.New(listsInFlight)}
}
