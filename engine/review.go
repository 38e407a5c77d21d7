package engine

import (
	"cmp"
	"slices"
	"time"
)

// review draws the conclusions that follow from the Node and the clock: events
// that have ended, machines that are gone, and runs that need an owner. It
// returns when to look again.
func (m *machine) review() (next time.Time) {
	if !m.known {
		return next
	}
	e := m.engine
	for _, run := range slices.Clone(m.view.Runs) {
		if p, at := m.adoptable(&run); time.Now().Before(at) {
			next = earlier(next, at)
		} else if p != nil {
			m.adopt(run, p)
		}
		if !run.Live() {
			continue
		}
		now := e.now()
		why, expiry := m.whyEnded(&run, now)
		switch {
		case why != "":
			m.amend(&amendment{apply: func(record *Record) { e.end(record, run.ID, now, why) }})
		case m.deleted && !run.Gone && !m.outlastsNode(&run):
			m.amendRun(run.ID, func(run *RunRecord) { run.Gone = run.Gone || m.deleted })
		default:
			next = earlier(next, expiry)
		}
	}
	return next
}

func (m *machine) amendRun(id string, change func(*RunRecord)) {
	m.amend(&amendment{apply: func(record *Record) {
		if run := record.run(id); run != nil {
			change(run)
		}
	}})
}

// whyEnded says why a live event is over, or else when it will be, if that is known.
func (m *machine) whyEnded(run *RunRecord, now time.Time) (why string, expiry time.Time) {
	e, node := m.engine, m.base.Node
	if run.Event.Type == LifecycleLaunch {
		if run.finished() {
			return "its run is over", expiry
		}
	} else if boot := run.Progress.BootID; m.present && node.Ready && boot != "" && node.BootID != "" && node.BootID != boot && m.concludes(run) {
		return "the machine has restarted", expiry
	}
	if event := run.Event; m.owns(run) && run.undecided() {
		if event.Deadline = run.Deadline(); m.aliveAfter(offBy(event)) {
			return "the Node is alive after its machine should have been off", expiry
		}
	}
	if held := run.Progress.State == StateHeld; held && !m.hasNode() && !m.deleted {
		// Without a Node no operator can reach the run, and no reboot can end it.
		why, expiry = "its deadline has passed", cmp.Or(run.Deadline(), run.Progress.Finished.Add(defaultTimeout))
	} else if held && run.Event.Type == LifecycleLaunch {
		why, expiry = "its hook has timed out", run.Deadline()
	}
	var p *Pipeline
	if m.owns(run) && !run.Gone {
		p = m.pipelineFor(run)
	}
	if p != nil {
		// A shorter startBefore puts nothing off: only the deadline can.
		moved := run.Deadline().After(cmp.Or(run.Progress.StartedFor, run.Event.Deadline))
		if run.started() && moved && e.notDue(run, run.Deadline(), now) {
			return "it was put off until later", time.Time{}
		}
		if at := dueAt(run, p).Add(p.ExpireAfter); p.ExpireAfter > 0 && earlier(expiry, at).Equal(at) {
			why, expiry = "expireAfter has passed", at
		}
	}
	if expiry.IsZero() || now.Before(expiry) {
		return "", expiry
	}
	return why, time.Time{}
}

// concludes reports whether this process may end a run's event on a reboot. Where
// later notices might have to be carried over, only the owner knows.
func (m *machine) concludes(run *RunRecord) bool {
	return m.owns(run) || len(run.Notices) <= 1
}

// dueAt is when a run may start.
func dueAt(run *RunRecord, p *Pipeline) time.Time {
	if deadline := run.Deadline(); p.StartBefore > 0 && !run.Event.Drill && deadline.Sub(run.Seen) > p.StartBefore {
		return deadline.Add(-p.StartBefore)
	}
	return run.Seen
}

// outlastsNode reports a run that has work left although its Node was deleted:
// a hook to complete, a machine that was known to be off, or a deletion of its own.
func (m *machine) outlastsNode(run *RunRecord) bool {
	if !m.owns(run) || run.Progress.State == StateHeld {
		return false
	}
	t := run.Event.Type
	return t == LifecycleTerminate || t == LifecycleLaunch || t == InstanceStateChange || m.destroys(run)
}

// destroys reports whether a run has begun a step that ends the instance or its Node.
func (m *machine) destroys(run *RunRecord) bool {
	p := m.engine.pipeline(run.Pipeline)
	return p != nil && slices.ContainsFunc(run.Progress.Steps, func(s StepRecord) bool {
		step := p.step(s.Name)
		return step != nil && step.Action.Traits.Has(Destructive) && s.Outcome != Skipped
	})
}

// adoptable returns the pipeline with which this process should take a run
// over, and from when: a drill that nobody has claimed, the work of an agent that
// has died, or a run that another installation has left waiting until its deadline is near.
func (m *machine) adoptable(run *RunRecord) (p *Pipeline, from time.Time) {
	role := m.engine.options.Role
	switch {
	case run.finished() || !run.understood():
	case run.Owner == "":
		if run.Live() && (run.For == "" || run.For == role) {
			p = m.pipelineFor(run)
		}
	case run.Owner == Agent && role == Controller:
		if run.Gone || m.deleted || !m.base.Node.Ready && run.started() {
			p = m.pipelineFor(run)
		}
	case m.engine.anothers(run) && run.Live() && !run.started() && !run.Deadline().IsZero():
		if p = m.pipelineFor(run); p != nil {
			// An installation that still exists has started it a minute before.
			from = later(dueAt(run, p), run.Deadline().Add(-lastTry)).Add(time.Minute)
		}
	}
	return p, from
}

// pipelineFor finds the recorded pipeline, or else one that matches: the configuration may have changed.
func (m *machine) pipelineFor(run *RunRecord) *Pipeline {
	if p := m.engine.pipeline(run.Pipeline); p != nil && slices.Contains(p.Events, run.Event.Type) {
		return p
	}
	return m.engine.match(run.Event, m.base.Node)
}

func (m *machine) adopt(run RunRecord, p *Pipeline) {
	from, revision, role := run.Owner, run.Progress.Revision, m.engine.options.Role
	if r := m.runs[run.ID]; r != nil {
		// The owner got further before an earlier adoption was stored, so begin again from there.
		r.abandon()
	}
	m.amendRun(run.ID, func(run *RunRecord) {
		// If the owner has written since, it is not dead.
		if run.Owner == from && run.Progress.Revision == revision {
			run.Owner, run.Installation, run.Pipeline = role, m.engine.options.Installation, p.Name
		}
	})
	if from == "" {
		m.engine.observe(m.engine.ctx, Report{Kind: EventAccepted, Scope: Scope{Event: run.Event, Node: m.base.Node}})
	}
}
