package engine

import (
	"slices"
	"time"
)

// registerAgain is how long a Node that was deleted while Ready has to come
// back. Kubernetes removes the pods of a missing Node after 40 s.
const registerAgain = 30 * time.Second

// load takes in what the store shows of the Node.
func (m *machine) load() {
	stored, present := m.engine.options.Store.Get(m.instance)
	if !present {
		// The last record stays, so that its runs can be seen to their end.
		m.noteMissing()
		return
	}
	again := m.base.Node.UID != "" && m.base.Node.UID != stored.Node.UID
	if again {
		// The runs that were given up as lost get another chance from the source's next report.
		m.reported = nil
		if was, is := m.base.Node, stored.Node; !differ(was.BootID, is.BootID) && !differ(was.ProviderID, is.ProviderID) {
			m.carryRecord()
		}
	}
	for id, r := range m.runs {
		switch inStore := stored.Record.run(id) != nil; {
		case again && r.record.Gone:
			r.abandon()
		case inStore && !m.known:
			// The run began blind, and an earlier process had got further.
			r.abandon()
		case !inStore && m.base.Record.run(id) != nil:
			r.savedRevision, r.erased = 0, true
		}
	}
	m.base, m.known, m.present, m.deleted = stored, true, true, false
	m.doubt, m.awaitedUntil = nil, time.Time{}
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func (m *machine) noteMissing() {
	if m.present && m.base.Node.Ready && !slices.ContainsFunc(m.view.Runs, func(run RunRecord) bool { return run.Gone || m.destroys(&run) }) {
		m.awaitedUntil = time.Now().Add(registerAgain)
	} else if m.present || m.awaitsNode() && !time.Now().Before(m.awaitedUntil) {
		m.deleted, m.awaitedUntil = true, time.Time{}
	}
	m.present = false
}

func (m *machine) awaitsNode() bool { return !m.awaitedUntil.IsZero() }

// hasNode reports whether a step that needs the Node is worth trying.
func (m *machine) hasNode() bool { return m.present || m.awaitsNode() }

// carryRecord moves the record to the new Node of a machine that never stopped. Storing it makes the edits again.
func (m *machine) carryRecord() {
	old := m.view.clone()
	old.Runs = slices.DeleteFunc(old.Runs, func(run RunRecord) bool { return run.Gone })
	m.enqueue(&amendment{apply: func(record *Record) {
		record.Back = later(record.Back, old.Back)
		for i := range old.Runs {
			record.add(old.Runs[i].clone())
		}
		for _, entry := range old.Undo {
			has := func(u UndoEntry) bool { return u.key() == entry.key() && u.At.Equal(entry.At) }
			if old.run(entry.Run) != nil && !slices.ContainsFunc(record.Undo, has) {
				record.Undo = append(record.Undo, entry)
			}
		}
	}})
}

// stopAwaitingNode is for a Node that cannot register again, as another machine has its name.
func (m *machine) stopAwaitingNode() {
	if m.load(); m.awaitsNode() {
		m.awaitedUntil = time.Now()
		m.refresh()
	}
}

// unconfirmed reports whether something depends on a Node that is neither seen nor known to be absent.
func (m *machine) unconfirmed() bool {
	if m.known && m.doubt == nil || m.engine.ctx.Err() != nil {
		return false
	}
	for _, r := range m.runs {
		if !r.stopped {
			return true
		}
	}
	return !m.known && (len(m.runs) > 0 || slices.ContainsFunc(m.pending, func(a *amendment) bool { return a.needsNode }))
}

// confirm finds out whether the Node exists, once something depends on that.
func (m *machine) confirm() {
	if m.confirming || !m.unconfirmed() {
		return
	}
	m.confirming = true
	e := m.engine
	e.work.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for attempt := 1; m.unconfirmed(); attempt++ {
			var err error
			e.unlocked(func() { err = e.options.Store.Confirm(e.ctx, m.instance) })
			if err != nil && attempt == 1 && e.ctx.Err() == nil {
				m.log().Warn("cannot tell yet whether the instance has a Node", "error", err)
			}
			if again, _ := Retryable(err); err == nil || !again {
				m.doubt = err
				m.load()
				m.known = true
				m.refresh()
			}
			if m.unconfirmed() {
				e.unlocked(func() { sleep(e.ctx, min(backoff(attempt), time.Second)) })
			}
		}
		m.confirming = false
		m.refresh()
	})
}

// offBy is when an event's machine has surely stopped running, or zero if there is no such time.
func offBy(event Event) time.Time {
	var from time.Time
	var margin time.Duration
	switch state := event.Attributes["state"]; {
	case event.Drill:
	case event.Type == InstanceStateChange && (state == "stopped" || state == "terminated"):
		from = event.NoticeTime
	case event.Type == InstanceStateChange:
		from, margin = event.NoticeTime, 5*time.Minute
	case event.Type == SpotInterruption:
		from, margin = event.Deadline, 10*time.Minute
	case event.Type == ScheduledMaintenance:
		// Its deadline only opens a window.
		from, margin = event.Deadline, 24*time.Hour
	}
	if from.IsZero() {
		return from
	}
	return from.Add(margin)
}

// aliveAfter reports whether the Node shows that its machine has been running since the given time.
func (m *machine) aliveAfter(at time.Time) bool {
	// Kubernetes takes under a minute to miss a kubelet's Lease, and then calls its Node not Ready.
	const clockSkew, missed = 30 * time.Second, 2 * time.Minute
	if at.IsZero() || !m.present || !m.base.Node.Ready {
		return false
	}
	now, beat := time.Now(), m.base.Heartbeat
	return beat.After(at.Add(clockSkew)) && beat.Before(now.Add(clockSkew)) || now.After(at.Add(missed)) && m.engine.sureToLead()
}
