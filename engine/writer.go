package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// How long a change may wait to share a write with the next.
const (
	noDelay      = time.Duration(0)
	shortDelay   = 50 * time.Millisecond
	longDelay    = time.Second
	messageDelay = 10 * time.Second
	stormDelay   = 30 * time.Second
)

// stormRuns is how many runs taking steps at once make a storm.
const stormRuns = 20

// pace adjusts the delay of a write. Somebody is watching a drill. In a storm, the API
// server's time is better spent on evictions than on progress that is harmless to lose.
func (t *task) pace(usual time.Duration) time.Duration {
	switch r := t.run; {
	case r.record.Event.Drill:
		return min(usual, 200*time.Millisecond)
	case usual >= longDelay && t.pod == nil && r.machine.engine.takingSteps >= stormRuns:
		return stormDelay
	}
	return usual
}

// writer is the state of a machine's writes, of which one is in flight at most.
type writer struct {
	busy bool
	// due is when the next write should start, and hurry says that it has moved.
	due   time.Time
	hurry chan struct{}
	// failures counts the writes that have failed in a row.
	failures int
	// slow is set while writes hang, so that not every step waits for one.
	slow bool
}

func (m *machine) saveWithin(delay time.Duration) {
	w := &m.writer
	w.due = timeutil.Earlier(w.due, time.Now().Add(delay))
	timeutil.Wake(w.hurry)
}

// dirty reports whether the view has anything that the store lacks.
func (m *machine) dirty() bool {
	for _, r := range m.runs {
		if r.savedRevision < r.record.Progress.Revision {
			return true
		}
	}
	return len(m.pending) > 0 || m.reverting()
}

func (m *machine) superviseWrites() {
	w := &m.writer
	givenUp := m.engine.writes.Err() != nil || m.engine.ctx.Err() != nil && w.failures > 0
	if !w.busy && m.presence == nodePresent && m.dirty() && !givenUp {
		w.busy, w.hurry = true, make(chan struct{}, 1)
		m.engine.goLocked(m.write)
	}
}

// write waits until a write is due, and makes it.
func (m *machine) write() {
	e, w := m.engine, &m.writer
	defer func() {
		w.busy = false
		m.refresh()
	}()
	for time.Now().Before(w.due) && e.ctx.Err() == nil {
		timer, hurry := time.NewTimer(time.Until(w.due)), w.hurry
		e.unlocked(func() {
			select {
			case <-timer.C:
			case <-hurry:
			case <-e.ctx.Done():
			}
		})
		timer.Stop()
	}
	w.due = time.Time{}
	m.load()
	m.compose()
	if m.presence != nodePresent || !m.dirty() {
		return
	}

	base, next, changes := m.base, m.view.clone(), m.changes
	next.Undo = m.planUndo().kept
	next.prune(func(id string) bool {
		// A failed write may have been stored. Its changes are applied again, and must then find their runs.
		const crowded = 64
		run := base.Record.Run(id)
		return w.failures == 0 && run != nil && base.Record.isTombstone(run) || len(m.view.Runs) > crowded
	})
	revisions := map[*run]int{}
	for _, r := range m.runs {
		revisions[r] = r.record.Progress.Revision
	}
	var err error
	e.unlocked(func() { err = e.options.Store.Save(e.writes, base, next) })
	if err != nil {
		m.writeFailed(err)
		return
	}
	if w.failures > 0 {
		m.log().Info("the record on the Node is up to date again")
	}
	w.failures, w.slow = 0, false
	m.pending = slices.DeleteFunc(m.pending, func(p pendingChange) bool { return p.number <= changes })
	for r, revision := range revisions {
		r.savedRevision = revision
	}
	if len(base.Record.Undo) > 0 && len(next.Undo) == 0 {
		m.restored()
	}
}

func (m *machine) writeFailed(err error) {
	e, w := m.engine, &m.writer
	if errors.Is(err, ErrConflict) {
		m.saveWithin(noDelay)
		return
	}
	if w.failures++; w.failures == 1 {
		m.log().Warn("cannot write the record on the Node; runs go on from memory", "error", err)
	}
	m.refresh()
	pause := timeutil.Backoff(w.failures, maxBackoff)
	e.unlocked(func() { timeutil.Sleep(e.ctx, pause) })
	m.saveWithin(noDelay)
}
