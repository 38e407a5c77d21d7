package engine

import (
	"reflect"
	"slices"
	"time"
)

// Notify implements [Sink].
func (e *Engine) Notify(event Event) <-chan struct{} {
	return e.tell(event.InstanceID, func(m *machine) *amendment {
		if event.Type == InstanceStateChange {
			m.lastStateChange = event.NoticeTime
		}
		return m.notice(event, true)
	})
}

// Withdraw implements [Sink].
func (e *Engine) Withdraw(event Event) <-chan struct{} {
	return e.tell(event.InstanceID, func(*machine) *amendment {
		at := e.now()
		return &amendment{apply: func(record *Record) {
			found := e.withdraw(record, event.Type, at, false, func(_ *RunRecord, n Notice) bool { return event.ID == "" || n.ID == event.ID })
			if !found && event.ID != "" {
				// Queues reorder: the notice itself may be yet to come.
				record.bury(event, at)
			}
		}}
	})
}

// Back implements [Sink].
func (e *Engine) Back(instance string, at time.Time) <-chan struct{} {
	return e.tell(instance, func(*machine) *amendment {
		now := e.now()
		at = earlier(at.UTC(), now)
		return &amendment{apply: func(record *Record) {
			if at.After(record.Back) {
				record.Back = at
			}
			for _, run := range slices.Clone(record.Runs) {
				if run.Event.Type != LifecycleLaunch && run.Event.NoticeTime.Before(at) && !run.Seen.After(now) &&
					(run.started() || run.Gone || takesMachineNow(run.Event.Type)) {
					e.end(record, run.ID, now, "the machine is running again")
				}
			}
		}}
	})
}

// Gone implements [Sink].
func (e *Engine) Gone(instance string) {
	e.tell(instance, func(m *machine) *amendment {
		// The state change that told of it may be old news, delivered late.
		now := e.now()
		at := earlier(m.lastStateChange, now)
		stale := m.aliveAfter(at)
		return &amendment{apply: func(record *Record) {
			for i := range record.Runs {
				run := &record.Runs[i]
				if !stale && run.Live() && run.Event.Type != InstanceStateChange && !run.Seen.After(now) && at.After(record.Back) &&
					(run.Event.Type != LifecycleLaunch || !run.Event.NoticeTime.After(at)) {
					run.Gone = true
				}
			}
		}}
	})
}

type reportKey struct {
	source    string
	eventType EventType
}

// Report implements [Sink].
func (e *Engine) Report(source, instance string, eventType EventType, live []Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	m, key := e.machine(instance), reportKey{source, eventType}
	before, reported := m.reported[key]
	if reported && slices.EqualFunc(before, live, func(a, b Event) bool { return reflect.DeepEqual(a, b) }) {
		return
	}
	if m.reported == nil {
		m.reported = map[reportKey][]Event{}
	}
	live = slices.Clone(live)
	m.reported[key] = live

	// What is new comes first, so that an event whose notice is replaced does not end in between.
	for _, event := range live {
		event.Source, event.Type = source, eventType
		m.amend(m.notice(event, !hasID(before, event.ID)))
	}
	at := e.now()
	m.amend(&amendment{apply: func(record *Record) {
		e.withdraw(record, eventType, at, true, func(run *RunRecord, n Notice) bool {
			// Another installation's source may look for other things.
			ours := n.Source == source && (!e.anothers(run) || hasID(before, n.ID))
			return ours && !hasID(live, n.ID) && (n.ID != overflow || len(live) == 0)
		})
	}})
	m.refresh()
}

func hasID(events []Event, id string) bool {
	return slices.ContainsFunc(events, func(e Event) bool { return e.ID == id })
}

// tell amends a machine's record, and returns a channel that is closed once that is safe.
func (e *Engine) tell(instance string, build func(*machine) *amendment) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	done := make(chan struct{})
	if e.ctx.Err() != nil {
		return done
	}
	m := e.machine(instance)
	a := build(m)
	m.amend(a)
	m.receipts = append(m.receipts, receipt{a, m.amended, done})
	m.refresh()
	return done
}

// receipt is a source's wait for an amendment to be stored.
type receipt struct {
	amendment *amendment
	// after is the last amendment made by then. A repeat changes nothing
	// itself, but is not safe before what it repeats is.
	after int
	done  chan struct{}
}

func (m *machine) issueReceipts() {
	m.receipts = slices.DeleteFunc(m.receipts, func(r receipt) bool {
		if !m.safe(r) {
			return false
		}
		close(r.done)
		return true
	})
}

func (m *machine) safe(r receipt) bool {
	a := r.amendment
	if a.needsNode && !m.known {
		return false
	}
	run := m.view.run(a.run)
	switch {
	case run != nil && run.finished(), a.isNotice && run == nil:
		return true
	case !m.present:
		// With no Node there is nowhere to store it, and only a run of ours has to be seen through.
		return !a.isNotice || !m.owns(run)
	}
	return len(m.pending) == 0 || m.pending[0].number > r.after
}
