// Package gate bounds the requests of one kind that a process has in flight.
//
// The API server gives each client a queue of limited length. A mass reclaim
// that fills it is answered with timeouts and 429s, whose retries fill it
// again, and the renewal of the Lease waits behind them all.
package gate

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// HungAfter is when a request stops counting against the limit.
const HungAfter = time.Second

// Gate hands out turns to send a request, earliest deadline first, and otherwise in order of arrival.
type Gate struct {
	mu      sync.Mutex
	free    int
	waiting []waiter
}

type waiter struct {
	deadline time.Time
	grant    func() bool
}

// New makes a gate with that many turns.
func New(turns int) *Gate { return &Gate{free: turns} }

// Enter queues for a turn. A zero deadline is the last. grant must not block.
// It reports whether the turn was accepted, in which case Leave or Use must follow.
func (g *Gate) Enter(deadline time.Time, grant func() bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	at := sort.Search(len(g.waiting), func(i int) bool {
		other := g.waiting[i].deadline
		return !deadline.IsZero() && (other.IsZero() || other.After(deadline))
	})
	g.waiting = slices.Insert(g.waiting, at, waiter{deadline, grant})
	g.admit()
}

// Leave ends a turn.
func (g *Gate) Leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.free++
	g.admit()
}

// Use spends a turn on a request that starts now. The turn ends at the first
// call of done, or when the request counts as hung.
func (g *Gate) Use() (done func()) {
	hung := time.AfterFunc(HungAfter, g.Leave)
	return func() {
		if hung.Stop() {
			g.Leave()
		}
	}
}

// Wait queues for a turn and uses it. If ctx ends first, it returns without one.
func (g *Gate) Wait(ctx context.Context, deadline time.Time) (done func()) {
	var decided atomic.Bool
	granted := make(chan struct{})
	g.Enter(deadline, func() bool {
		defer close(granted)
		return decided.CompareAndSwap(false, true)
	})
	select {
	case <-granted:
	case <-ctx.Done():
		if decided.CompareAndSwap(false, true) {
			return func() {}
		}
	}
	return g.Use()
}

func (g *Gate) admit() {
	for g.free > 0 && len(g.waiting) > 0 {
		next := g.waiting[0]
		g.waiting[0] = waiter{}
		g.waiting = g.waiting[1:]
		if next.grant() {
			g.free--
		}
	}
}
