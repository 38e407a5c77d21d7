package engine

import (
	"log/slog"
	"reflect"
	"slices"
	"time"
)

// machine is the Engine's state for one instance. An agent, a controller and an
// operator may all write its record, and any write may fail, so it acts on a
// view: the stored record, with the amendments that are not stored yet applied
// to it, and the progress of the runs in this process laid over it.
type machine struct {
	engine   *Engine
	instance string

	// base is the last that the store showed. Known means that the Node has been
	// seen or its absence confirmed; deleted, that it was seen and is gone.
	base                    Snapshot
	known, present, deleted bool
	confirming              bool
	// doubt says why an instance with no known Node may have one all the same.
	doubt error
	// awaitedUntil is set while a deleted Node may yet register again.
	awaitedUntil time.Time

	pending  []*amendment
	amended  int
	view     Record
	runs     map[string]*run
	receipts []receipt

	reported        map[reportKey][]Event
	lastStateChange time.Time

	writer writer
	undoer undoer
	// changed is closed and replaced on each refresh.
	changed chan struct{}
	timer   *time.Timer
	active  time.Time
}

// amendment is a change to a record. It is applied again to each newer record
// until one is stored with it, and perhaps after, so it must be idempotent.
type amendment struct {
	apply  func(*Record)
	number int
	// needsNode holds it, and those after it, until the Node is known.
	needsNode bool
	// isNotice marks a notice, and run is then the run that it began, joined or lingers from.
	isNotice bool
	run      string
}

func (m *machine) log() *slog.Logger {
	log := m.engine.options.Log
	if m.base.Node.Name != "" {
		log = log.With("node", m.base.Node.Name)
	}
	return log.With("instance", m.instance)
}

// amend applies an amendment to the view. The caller refreshes.
func (m *machine) amend(a *amendment) {
	held := !m.known && (a.needsNode || slices.ContainsFunc(m.pending, func(p *amendment) bool { return p.needsNode }))
	if !held {
		before := m.view.clone()
		a.apply(&m.view)
		if m.known && reflect.DeepEqual(before, m.view.clone()) {
			return
		}
	}
	m.enqueue(a)
}

func (m *machine) enqueue(a *amendment) {
	m.amended++
	a.number = m.amended
	m.pending = append(m.pending, a)
	m.active = time.Now()
	m.saveWithin(soon)
}

// refresh brings everything into line with the store, the amendments and the time.
func (m *machine) refresh() {
	m.load()
	m.compose()
	var next time.Time
	if m.engine.ctx.Err() == nil {
		next = earlier(m.review(), m.awaitedUntil)
		next = earlier(next, m.superviseRuns())
		next = earlier(next, m.superviseUndo())
		m.engine.slots.update(m)
		m.confirm()
	}
	m.issueReceipts()
	m.superviseWrites()
	close(m.changed)
	m.changed = make(chan struct{})
	m.wakeAt(earlier(next, m.retire()))
}

func (m *machine) compose() {
	m.view = m.base.Record.clone()
	for id, r := range m.runs {
		if r.erased && !r.abandoned && m.view.run(id) == nil {
			m.view.Runs = append(m.view.Runs, r.record.clone())
		}
	}
	m.layProgress()
	for _, a := range m.pending {
		if a.needsNode && !m.known {
			break
		}
		a.apply(&m.view)
		m.layProgress()
	}
}

func (m *machine) layProgress() {
	for id, r := range m.runs {
		if run := m.view.run(id); run != nil && !r.abandoned && m.owns(run) && !r.overtakenBy(run) {
			run.Progress = r.record.clone().Progress
		}
	}
}

func (m *machine) owns(run *RunRecord) bool { return m.engine.owns(run) }

// superviseRuns gives each of our unfinished runs a goroutine, and tells each what the view says of it.
// It returns when to look again.
func (m *machine) superviseRuns() (next time.Time) {
	// Another process in our role, such as the next leader, gets this long to work undisturbed.
	const courtesy = 10 * time.Second
	now := time.Now()
	for id, r := range m.runs {
		switch run := m.view.run(id); {
		case r.abandoned:
		case run == nil || !m.owns(run):
			r.abandon()
		case r.overtakenBy(run):
			r.abandon()
			r.yieldUntil = now.Add(courtesy)
		default:
			r.follow(run)
		}
		if now.Before(r.yieldUntil) {
			next = earlier(next, r.yieldUntil)
		} else if r.stopped && (r.abandoned || r.savedRevision >= r.record.Progress.Revision) {
			delete(m.runs, id)
		}
	}
	for i := range m.view.Runs {
		switch run := &m.view.Runs[i]; {
		case !m.owns(run) || run.finished() || m.runs[run.ID] != nil:
		case run.Progress.Revision > 0 && !m.engine.sureToLead():
			// It may be the next leader's work, and our news of it may be old.
			next = earlier(next, now.Add(leasePoll))
		default:
			m.launch(run)
		}
	}
	return next
}

// retire forgets a controller's machine once nothing is left to do for it, or returns when it can.
func (m *machine) retire() time.Time {
	// Without a Node, the only tombstones are those in memory.
	const remembered = 15 * time.Minute
	e := m.engine
	if e.options.Role == Agent || m.confirming || m.writer.busy || m.undoer.cancel != nil || len(m.receipts) > 0 || m.awaitsNode() {
		return time.Time{}
	}
	for _, r := range m.runs {
		if !r.stopped {
			return time.Time{}
		}
	}
	if m.present {
		open := func(r RunRecord) bool { return r.Live() || m.owns(&r) && !r.finished() }
		if m.dirty() || len(m.runs) > 0 || len(m.view.Undo) > 0 || slices.ContainsFunc(m.view.Runs, open) {
			return time.Time{}
		}
		for _, live := range m.reported {
			if len(live) > 0 {
				return time.Time{}
			}
		}
	} else if until := m.active.Add(remembered); time.Now().Before(until) {
		return until
	}
	if e.machines[m.instance] == m {
		delete(e.machines, m.instance)
	}
	return time.Time{}
}

func (m *machine) wakeAt(at time.Time) {
	if m.timer != nil {
		m.timer.Stop()
	}
	e := m.engine
	if at.IsZero() || e.ctx.Err() != nil {
		return
	}
	m.timer = time.AfterFunc(time.Until(at), func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.ctx.Err() == nil && e.machines[e.key(m.instance)] == m {
			m.refresh()
		}
	})
}
