package engine

import (
	"cmp"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const noPipeline = "no pipeline in the configuration handles this event"

// awaitPipeline keeps a recorded run through a configuration that has no
// pipeline for it, as that may be a mistake. The run fails once its event
// is over. It reports false if the process leaves the run first.
func (r *run) awaitPipeline() bool {
	const message, withoutDeadline = "waiting, as " + noPipeline, 24 * time.Hour
	m := r.machine
	m.await(r.live, func() (bool, time.Time) {
		if p := m.pipelineFor(&r.record); p != nil {
			r.pipeline, r.unmatched = p, false
			return true, time.Time{}
		}
		until := cmp.Or(r.record.Deadline(), r.record.Seen.Add(withoutDeadline))
		over := !time.Now().Before(until)
		if !over && r.record.undecided() {
			r.waiting(message)
		}
		return over, until
	})
	if r.ctx.Err() != nil {
		return false
	}
	if r.unmatched {
		r.advance(soon, func(p *Progress) { p.State, p.Outcome, p.Message = StateRunning, Failure, noPipeline+" any more" })
	}
	return true
}

// claim names this installation in a run that names none, and takes up a started run that had to wait for its pipeline.
func (r *run) claim() {
	if r.unmatched {
		return
	}
	if ours := r.machine.engine.options.Installation; r.record.Installation != ours {
		r.machine.amendRun(r.record.ID, func(run *RunRecord) { run.Installation = cmp.Or(run.Installation, ours) })
	}
	if r.record.started() && r.record.Progress.State == StateWaiting {
		r.advance(soon, func(p *Progress) { p.State, p.Message = StateRunning, "" })
	}
}

// awaitStart holds the run until it is due and has a slot, then opens its window.
func (r *run) awaitStart() bool {
	const blindStart, claim = 5 * time.Second, time.Second
	m := r.machine
	m.await(r.live, func() (bool, time.Time) {
		due := dueAt(&r.record, r.pipeline)
		if due.Equal(r.record.Seen) || !time.Now().Before(due) {
			return true, due
		}
		r.waiting("waiting until " + due.Format(time.RFC3339))
		return false, due
	})
	if r.live.Err() != nil {
		return false
	}
	r.restartBackground()

	// The record may say that the event is handled already. A short notice cannot wait long to find out.
	giveUp := time.Now().Add(blindStart)
	m.await(r.live, func() (bool, time.Time) {
		deadline := r.record.Deadline()
		if m.known || deadline.IsZero() {
			return m.known, time.Time{}
		}
		until := later(giveUp, deadline.Add(-10*time.Minute))
		return !time.Now().Before(until), until
	})
	slot := r.awaitSlot()
	if r.live.Err() != nil {
		return false
	}
	now := m.engine.now()
	r.advance(atOnce, func(p *Progress) {
		p.State, p.Outcome, p.Message, p.Slot = StateRunning, Running, "", slot
		p.Started, p.Opened, p.BootID = now, now, m.base.Node.BootID
		if reschedules(r.record.Event.Type) {
			p.StartedFor = r.record.Deadline()
		}
	})
	// If the other role has claimed the event meanwhile, this write finds out.
	r.awaitSaved(r.live, claim)
	return r.live.Err() == nil
}

func (r *run) waiting(message string) {
	if p := r.record.Progress; p.State == StateWaiting && p.Message == message {
		return
	}
	r.advance(atOnce, func(p *Progress) { p.State, p.Outcome, p.Message = StateWaiting, Running, message })
	r.span.AddEvent(message)
	r.log.Info(message)
	r.report(Report{Kind: RunWaiting, Message: message})
}

// resolve looks up what the notice left out, beside the first steps.
func (r *run) resolve() {
	m, e := r.machine, r.machine.engine
	if r.resolved = e.options.Resolve == nil; r.resolved {
		return
	}
	event, ctx, log := r.record.Event, trace.ContextWithSpan(r.live, r.span), r.log
	e.work.Go(func() {
		var found Event
		err := retry(ctx, nil, func(int) (err error) {
			found, err = e.options.Resolve(ctx, event, r.pipeline)
			return err
		}, func(attempt int, err error) {
			if attempt == 1 {
				log.Warn("cannot look up the event's deadline and group yet", "error", err)
			}
		})
		e.mu.Lock()
		defer e.mu.Unlock()
		r.resolved = true
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			log.Warn("the event's deadline and group stay unknown", "error", err)
		} else {
			m.amendRun(r.record.ID, func(run *RunRecord) { run.learn(found) })
		}
		if deadline := found.Deadline.UTC(); err == nil && !deadline.Equal(event.Deadline) && !deadline.Equal(r.record.Progress.Deadline) {
			r.advance(shortly, func(p *Progress) { p.Deadline = deadline })
			return
		}
		m.refresh()
	})
}
