package engine

import (
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// presence is what is known of a machine's Node.
type presence int

const (
	nodeUnknown presence = iota
	// nodeAbsent has never been seen, and a live read agrees.
	nodeAbsent
	nodePresent
	// nodeAwaited was deleted while Ready, and may register again.
	nodeAwaited
	nodeDeleted
)

// registerAgain is how long a Node is awaited. Kubernetes removes the pods of a missing Node after 40 s.
const registerAgain = 30 * time.Second

func (m *machine) known() bool { return m.presence != nodeUnknown }

// hasNode reports whether a step that needs the Node is worth trying.
func (m *machine) hasNode() bool { return m.presence == nodePresent || m.presence == nodeAwaited }

// load takes in what the store shows of the Node.
func (m *machine) load() {
	stored, present := m.engine.options.Store.Get(m.instance)
	if !present {
		// The last record stays, so that its runs can be seen to their end.
		m.noteMissing()
		return
	}
	again := differ(m.base.Node.UID, stored.Node.UID)
	if again {
		// The runs that were given up as lost get another chance from the source's next report.
		m.reported = nil
		if was, is := m.base.Node, stored.Node; !differ(was.BootID, is.BootID) && !differ(was.ProviderID, is.ProviderID) {
			m.enqueue(carriedOver{m.surviving()})
		}
	}
	if m.presence == nodeDeleted {
		m.pending = slices.DeleteFunc(m.pending, func(p pendingChange) bool { _, lost := p.change.(lostWithNode); return lost })
	}
	for id, r := range m.runs {
		switch inStore := stored.Record.Run(id) != nil; {
		// In the second case the run began before its Node could be read, and an earlier process had got further.
		case again && r.record.Gone, inStore && !m.known():
			m.release(id, time.Time{})
		case !inStore && m.base.Record.Run(id) != nil:
			r.savedRevision, r.erased = 0, true
		}
	}
	m.base, m.presence, m.unidentified, m.awaitedUntil = stored, nodePresent, nil, time.Time{}
}

// surviving is the record of a Node that has come back. A run that came to its own end was not lost with the Node after all.
func (m *machine) surviving() Record {
	record := m.view.clone()
	for _, p := range m.pending {
		if lost, ok := p.change.(lostWithNode); ok {
			if run := record.Run(lost.run); run != nil && !run.undecided() && run.Progress.Outcome != Lost {
				run.Gone = false
			}
		}
	}
	return record
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func (m *machine) noteMissing() {
	if m.presence == nodePresent {
		// From now on its record is only in memory.
		m.active = time.Now()
	}
	if m.presence == nodePresent && m.base.Node.Ready && !slices.ContainsFunc(m.view.Runs, m.engine.expectsDeletion) {
		m.presence, m.awaitedUntil = nodeAwaited, time.Now().Add(registerAgain)
	} else if m.presence == nodePresent || reached(m.awaitedUntil, time.Now()) {
		m.presence, m.awaitedUntil = nodeDeleted, time.Time{}
	}
}

// stopAwaitingNode is for a Node that cannot register again, as another machine has its name.
func (m *machine) stopAwaitingNode() {
	if m.load(); m.presence == nodeAwaited {
		m.awaitedUntil = time.Now()
		m.refresh()
	}
}

// unconfirmed reports whether something depends on a Node that is neither seen nor known to be absent.
func (m *machine) unconfirmed() bool {
	return m.engine.ctx.Err() == nil && (m.unidentified != nil && m.busy() || !m.known() && len(m.runs) > 0 || m.anyWaitsForNode())
}

// confirm finds out whether the Node exists, once something depends on that.
func (m *machine) confirm() {
	if m.confirming || !m.unconfirmed() {
		return
	}
	m.confirming = true
	e := m.engine
	e.goLocked(func() {
		for attempt := 1; m.unconfirmed(); attempt++ {
			var err error
			e.unlocked(func() { err = e.options.Store.Confirm(e.ctx, m.instance) })
			if err != nil && attempt == 1 && e.ctx.Err() == nil {
				m.log().Warn("cannot tell yet whether the instance has a Node", "error", err)
			}
			if again, _ := Retryable(err); err == nil || !again {
				m.unidentified = err
				m.load()
				m.presence = max(m.presence, nodeAbsent)
				m.refresh()
			}
			if m.unconfirmed() {
				e.unlocked(func() { timeutil.Sleep(e.ctx, timeutil.Backoff(attempt, time.Second)) })
			}
		}
		m.confirming = false
		m.refresh()
	})
}
