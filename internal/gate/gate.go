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

const (
	// HungAfter is when a request stops counting against a gate's turns. It still counts against its quotas.
	HungAfter = time.Second
	// stuckAfter is longer than a server that is only busy takes to answer a gate's requests.
	stuckAfter = 3 * time.Second
	// throttledFor is how long after the server's last 429 the turns stay narrowed.
	throttledFor = 30 * time.Second
	// waitingPerTurn keeps a narrowed gate in proportion to its work, so that a controller has the turns of many agents.
	waitingPerTurn = 20
)

// Gate hands out turns to send a request, earliest deadline first, and otherwise in order of arrival.
type Gate struct {
	mu      sync.Mutex
	turns   int
	taken   int
	waiting []*Turn
	// narrowed stands in for turns for a while after the last 429.
	narrowed    float64
	throttledAt time.Time
	// sent counts the unanswered requests. pace is the time that the server has lately needed for each.
	sent int
	pace time.Duration
	// open counts the unanswered requests of each quota, and stuck those that are older than stuckAfter.
	open, stuck map[Quota]int
}

// Quota limits the unanswered requests of one group. Those that hang keep
// their seats in the API server, so more of them would starve all others.
type Quota struct {
	Group string
	Most  int
}

// Turn is the right to send one request.
type Turn struct {
	gate     *Gate
	deadline time.Time
	quotas   []Quota
	grant    func(*Turn) bool
	// The gate's lock guards these.
	hung, stuck, over bool
}

// New makes a gate with that many turns.
func New(turns int) *Gate {
	return &Gate{turns: turns, open: map[Quota]int{}, stuck: map[Quota]int{}}
}

// Enter queues for a turn. A zero deadline is the last. grant must not block or call the gate.
// It reports whether the turn was accepted, in which case [Turn.Leave] must follow.
func (g *Gate) Enter(deadline time.Time, grant func(*Turn) bool, quotas ...Quota) {
	g.mu.Lock()
	defer g.mu.Unlock()
	at := sort.Search(len(g.waiting), func(i int) bool {
		other := g.waiting[i].deadline
		return !deadline.IsZero() && (other.IsZero() || other.After(deadline))
	})
	g.waiting = slices.Insert(g.waiting, at, &Turn{gate: g, deadline: deadline, quotas: quotas, grant: grant})
	g.admit()
}

// Throttled narrows the turns to half of those in use, since the server's queue is full. Other processes share that queue, as the
// agents do in a storm, and if each kept all its turns they would fill it again at every retry. Each round of answers gives one back.
func (g *Gate) Throttled() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.narrowed = max(min(g.limit(), float64(g.sent))/2, 1)
	g.throttledAt = time.Now()
}

func (g *Gate) isNarrowed() bool { return time.Since(g.throttledAt) < throttledFor }

func (g *Gate) limit() float64 {
	if !g.isNarrowed() {
		return float64(g.turns)
	}
	least := float64(len(g.waiting) / waitingPerTurn)
	return min(max(g.narrowed, least), float64(g.turns))
}

// Stuck reports whether requests that have long had no answer fill half of any of the quotas.
func (g *Gate) Stuck(quotas ...Quota) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(quotas, func(q Quota) bool { return 2*g.stuck[q] >= q.Most })
}

// Fits reports whether, at the server's present pace, those who wait could each take that many turns
// and be served with the margin to spare. It answers only for those who come after the given deadline.
func (g *Gate) Fits(after time.Time, turns int, margin time.Duration) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for i, t := range g.waiting {
		behind := !after.IsZero() && !t.deadline.Before(after)
		if behind && t.deadline.Sub(now) < margin+time.Duration((i+1)*turns)*g.pace {
			return false
		}
	}
	return true
}

// Leave ends a turn. A second call does nothing.
func (t *Turn) Leave() {
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.over {
		return
	}
	t.over = true
	if t.count(g.open, -1); t.stuck {
		t.count(g.stuck, -1)
	}
	if !t.hung {
		g.taken--
	}
	g.admit()
}

// Use spends the turn on a request that starts now, and ends at the first call of done.
func (t *Turn) Use() (done func()) {
	g, began := t.gate, time.Now()
	g.mu.Lock()
	g.sent++
	hungAfter := HungAfter
	if g.isNarrowed() {
		// It is more likely to be in the server's queue.
		hungAfter = stuckAfter
	}
	g.mu.Unlock()
	hanging := t.after(hungAfter, func() {
		t.hung = true
		g.taken--
		g.admit()
	})
	sticking := t.after(stuckAfter, func() {
		t.stuck = true
		t.count(g.stuck, 1)
	})
	return sync.OnceFunc(func() {
		hanging.Stop()
		sticking.Stop()
		g.mu.Lock()
		// The server shared that time among the requests that it had. The average goes back about one round of turns.
		g.pace += (time.Since(began)/time.Duration(max(g.sent, int(g.limit()))) - g.pace) / time.Duration(g.turns)
		g.sent--
		if began.After(g.throttledAt) {
			g.narrowed += 1 / g.limit()
		}
		g.mu.Unlock()
		t.Leave()
	})
}

// after calls do under the gate's lock, unless the turn is over by then.
func (t *Turn) after(delay time.Duration, do func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		t.gate.mu.Lock()
		defer t.gate.mu.Unlock()
		if !t.over {
			do()
		}
	})
}

func (t *Turn) count(counts map[Quota]int, change int) {
	for _, q := range t.quotas {
		if counts[q] += change; counts[q] == 0 {
			delete(counts, q)
		}
	}
}

// Wait queues for a turn and uses it. If ctx ends first, it returns without one.
func (g *Gate) Wait(ctx context.Context, deadline time.Time) (done func()) {
	var decided atomic.Bool
	granted := make(chan *Turn, 1)
	g.Enter(deadline, func(t *Turn) bool {
		if !decided.CompareAndSwap(false, true) {
			return false
		}
		granted <- t
		return true
	})
	select {
	case t := <-granted:
		return t.Use()
	case <-ctx.Done():
		if decided.CompareAndSwap(false, true) {
			return func() {}
		}
		return (<-granted).Use()
	}
}

func (g *Gate) admit() {
	full := func(q Quota) bool { return g.open[q] >= q.Most }
	for i := 0; g.taken < int(g.limit()) && i < len(g.waiting); {
		next := g.waiting[i]
		if slices.ContainsFunc(next.quotas, full) {
			i++
			continue
		}
		g.waiting = slices.Delete(g.waiting, i, i+1)
		if next.grant(next) {
			g.taken++
			next.count(g.open, 1)
		}
	}
}
