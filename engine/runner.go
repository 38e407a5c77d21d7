package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

var _ Runner = (*task)(nil)

// updateDeadlines works out when the step must end, and arranges for it to.
func (t *task) updateDeadlines() {
	w := t.run.window
	at, forDrain := w.stepDeadline(t.stepLimits)
	next := Deadlines{Step: at, Hard: w.hard}
	if t.moved != nil {
		if t.ctx.Err() != nil || next.Step.Equal(t.deadlines.Step) && next.Hard.Equal(t.deadlines.Hard) {
			return
		}
		close(t.moved)
	}
	t.moved = make(chan struct{})
	next.Changed = t.moved
	t.deadlines, t.forDrain = next, forDrain
	if t.timer != nil {
		t.timer.Stop()
	}
	if !next.Step.IsZero() {
		t.timer = time.AfterFunc(time.Until(next.Step), func() { t.cancel(ErrTimeout) })
	}
}

// estimateDrain asks the drain how long it needs. That costs a request, so it
// is put off until just before the step could first have to stop for it.
func (t *task) estimateDrain() {
	const lead = 2 * time.Second
	r, e := t.run, t.run.machine.engine
	if t.drain == nil || t.drain.Action.Needs == nil {
		return
	}
	e.goLocked(func() {
		due := r.machine.await(t.ctx, func() (bool, time.Time) {
			if !r.window.leavesTime(t.stepLimits) {
				return false, time.Time{}
			}
			return false, r.window.opened.Add(r.window.steps.Sub(r.window.opened)/4 - lead)
		})
		if due {
			call := &Call{Scope: r.scope(), Step: t.drain.Name, Attempt: 1, Started: time.Now(), Log: t.hide.Logger(t.log), EachPod: t.drain.EachPod}
			var needs time.Duration
			e.unlocked(func() { needs = t.drain.needs(t.ctx, call, &t.hide) })
			t.drainNeeds = needs
			t.updateDeadlines()
		}
	})
}

// runAheadOfDrain lets the drain warn its pods while a step that may take a while keeps it waiting.
func (t *task) runAheadOfDrain() {
	drain, e := t.drain, t.run.machine.engine
	if drain == nil || drain.Action.Ahead == nil || t.step.Action.Traits.Has(EditsNode) || e.options.DryRun {
		return
	}
	call := &Call{Scope: t.scope(), Step: drain.Name, Attempt: 1, Started: time.Now(), Log: t.hide.Logger(t.run.log.With("step", drain.Name)), Runner: t, secrets: &t.hide, task: t}
	e.work.Go(func() {
		why, err := drain.whySkipped(call.Scope, false)
		defer survive(&err)
		if why != "" || err != nil {
			return
		}
		if settings, err := drain.settings(call.Scope, &t.hide); err == nil {
			drain.Action.Ahead(t.ctx, call, settings)
		}
	})
}

func (t *task) lock() (unlock func()) {
	mu := &t.run.machine.engine.mu
	mu.Lock()
	return mu.Unlock
}

// current reports whether the step still runs: an action may call back late.
func (t *task) current() bool { return t.run.tasks[t.id()] == t }

func (t *task) Deadlines() Deadlines {
	defer t.lock()()
	return t.deadlines
}

func (t *task) Current() Scope {
	defer t.lock()()
	return t.scope()
}

func (t *task) Progress(message string) {
	message = clip(t.hide.Text(message), maxMessage)
	defer t.lock()()
	r := t.run
	if !t.current() || t.record().Message == message {
		return
	}
	t.span.AddEvent(message)
	t.log.Debug(message)
	// A storm of drains calls this thousands of times, and nothing follows from it but a write.
	t.record().Message = message
	r.record.Progress.Revision++
	r.machine.saveWithin(t.pace(messageDelay))
	r.machine.superviseWrites()
}

func (t *task) Remember(ctx context.Context, state json.RawMessage) error {
	most := maxState
	if t.pod != nil {
		most = maxPodState
	}
	if len(state) > most || !json.Valid(state) {
		return Permanent(fmt.Errorf("a step can remember at most %d bytes of JSON, and this state has %d bytes", most, len(state)))
	}
	defer t.lock()()
	if t.current() {
		t.record().State = state
		t.run.save(noDelay)
		t.run.awaitSaved(ctx, time.Second)
	}
	return nil
}

func (t *task) Recall() json.RawMessage {
	defer t.lock()()
	if s := t.record(); s != nil {
		return s.State
	}
	return nil
}
