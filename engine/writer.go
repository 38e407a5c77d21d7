package engine

import (
	"context"
	"errors"
	"slices"
	"time"
)

// How long a change may wait to share a write with the next.
const (
	atOnce  = time.Duration(0)
	soon    = 50 * time.Millisecond
	shortly = time.Second
	someday = 10 * time.Second
)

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
	w.due = earlier(w.due, time.Now().Add(delay))
	select {
	case w.hurry <- struct{}{}:
	default:
	}
}

// dirty reports whether the view has anything that the store lacks.
func (m *machine) dirty() bool {
	for _, r := range m.runs {
		if !r.abandoned && r.savedRevision < r.record.Progress.Revision {
			return true
		}
	}
	return len(m.pending) > 0 || m.reverting()
}

func (m *machine) superviseWrites() {
	w := &m.writer
	givenUp := m.engine.writes.Err() != nil || m.engine.ctx.Err() != nil && w.failures > 0
	if !w.busy && m.present && m.dirty() && !givenUp {
		w.busy, w.hurry = true, make(chan struct{}, 1)
		m.engine.work.Go(m.write)
	}
}

// write waits until a write is due, and makes it.
func (m *machine) write() {
	e, w := m.engine, &m.writer
	e.mu.Lock()
	defer e.mu.Unlock()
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
	if !m.present || !m.dirty() {
		return
	}

	base, next, amended := m.base, m.view.clone(), m.amended
	next.Undo = m.withoutRevertible()
	next.prune(func(id string) bool {
		// A failed write may have been stored. Its amendments are applied again, and must then find their runs.
		const crowded = 64
		run := base.Record.run(id)
		return w.failures == 0 && run != nil && base.Record.spent(run) || len(m.view.Runs) > crowded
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
	m.pending = slices.DeleteFunc(m.pending, func(a *amendment) bool { return a.number <= amended })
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
		m.saveWithin(atOnce)
		return
	}
	if w.failures++; w.failures == 1 {
		m.log().Warn("cannot write the record on the Node; runs go on from memory", "error", err)
	}
	m.refresh()
	pause := backoff(w.failures)
	e.unlocked(func() { sleep(e.ctx, pause) })
	m.saveWithin(atOnce)
}

// unlocked runs a function that may wait, from code that holds the lock.
func (e *Engine) unlocked(wait func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	wait()
}

// await waits, holding the lock except while it sleeps, until the condition
// holds. The condition may name a time at which to look again. Await returns
// false if ctx ends first.
func (m *machine) await(ctx context.Context, condition func() (holds bool, again time.Time)) bool {
	for ctx.Err() == nil {
		holds, again := condition()
		if holds {
			return true
		}
		var due <-chan time.Time
		if !again.IsZero() {
			// Timers stand still while a machine hibernates; the wall clock does not.
			due = time.After(min(time.Until(again), time.Minute))
		}
		changed := m.changed
		m.engine.unlocked(func() {
			select {
			case <-changed:
			case <-due:
			case <-ctx.Done():
			}
		})
	}
	return false
}

// awaitSaved gives the run's present state a moment to reach the store. A write
// that fails or hangs holds nothing back for longer than that.
func (r *run) awaitSaved(ctx context.Context, patience time.Duration) {
	m := r.machine
	m.saveWithin(atOnce)
	m.refresh()
	revision, amended, until := r.record.Progress.Revision, m.amended, time.Now().Add(patience)
	m.await(ctx, func() (bool, time.Time) {
		saved := r.savedRevision >= revision && (len(m.pending) == 0 || m.pending[0].number > amended)
		w := &m.writer
		w.slow = w.slow || !saved && !time.Now().Before(until)
		return saved || w.slow || w.failures > 0 || !m.present, until
	})
}
