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
	next := Deadlines{Step: earlier(t.limit, w.steps), Hard: w.hard}
	givingWay := false
	switch {
	case t.endless():
		next.Step = t.limit
	case !t.share.IsZero():
		next.Step = earlier(t.limit, t.share)
	case t.leavesTime():
		// Until the drain has said what it needs, it gets half.
		length := w.steps.Sub(w.opened)
		needs := length / 2
		if t.needs > 0 {
			needs = min(t.needs, length/4*3)
		}
		if !t.step.Action.Traits.Has(GivesWay | EditsNode) {
			// Its work may take this long, and is lost if it is stopped.
			needs = min(needs, length/3)
		}
		at := w.steps.Add(-needs)
		givingWay = at.Before(next.Step)
		next.Step = earlier(next.Step, at)
	}
	if t.moved != nil {
		if t.ctx.Err() != nil || next.Step.Equal(t.deadlines.Step) && next.Hard.Equal(t.deadlines.Hard) {
			return
		}
		close(t.moved)
	}
	t.moved = make(chan struct{})
	next.Changed = t.moved
	t.deadlines, t.givingWay = next, givingWay
	if t.timer != nil {
		t.timer.Stop()
	}
	if !next.Step.IsZero() {
		t.timer = time.AfterFunc(time.Until(next.Step), func() { t.cancel(ErrTimeout) })
	}
}

// leavesTime reports whether the step is stopped for the sake of a drain. One that gives way always
// is, and any other if no later try could come before the hard deadline.
func (t *task) leavesTime() bool {
	w := t.run.window
	return t.drain != nil && (t.step.Action.Traits.Has(GivesWay) || !w.hard.IsZero() && w.hard.Sub(w.steps) < lastTry)
}

// estimateDrain asks the drain how long it needs. That costs a request, so it
// is put off until just before the step could first have to give way.
func (t *task) estimateDrain() {
	const lead = 2 * time.Second
	r, e := t.run, t.run.machine.engine
	if t.drain == nil || t.drain.Action.Needs == nil {
		return
	}
	e.work.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		due := r.machine.await(t.ctx, func() (bool, time.Time) {
			at := r.window.opened.Add(r.window.steps.Sub(r.window.opened)/4 - lead)
			if !t.leavesTime() {
				return false, time.Time{}
			}
			return !time.Now().Before(at), at
		})
		if !due {
			return
		}
		call := &Call{Scope: r.scope(), Step: t.drain.Name, Attempt: 1, Started: time.Now(), Log: t.hide.logger(t.log)}
		var needs time.Duration
		e.unlocked(func() {
			settings, err := t.drain.settings(call.Scope)
			defer survive(&err)
			t.hide.add(settings.Secrets)
			if err == nil {
				needs = t.drain.Action.Needs(t.ctx, call, settings.JSON)
			}
		})
		t.needs = needs
		t.updateDeadlines()
	})
}

func (t *task) lock() (unlock func()) {
	mu := &t.run.machine.engine.mu
	mu.Lock()
	return mu.Unlock
}

// current reports whether the step still runs: an action may call back late.
func (t *task) current() bool { return t.run.tasks[t.step.Name] == t }

func (t *task) Deadlines() Deadlines {
	defer t.lock()()
	return t.deadlines
}

func (t *task) Current() Scope {
	defer t.lock()()
	return t.run.scope()
}

func (t *task) Progress(message string) {
	message = clip(t.hide.text(message), maxMessage)
	defer t.lock()()
	r := t.run
	if !t.current() || r.record.Progress.step(t.step.Name).Message == message {
		return
	}
	t.span.AddEvent(message)
	t.log.Debug(message)
	// A storm of drains calls this thousands of times, and nothing follows from it but a write.
	r.record.Progress.step(t.step.Name).Message = message
	r.record.Progress.Revision++
	r.machine.saveWithin(r.pace(someday))
	r.machine.superviseWrites()
}

// Hide lets the plugin host take the step's secrets out of a plugin's spans, which the runner never sees.
func (t *task) Hide(text string) string { return t.hide.text(text) }

func (t *task) Remember(ctx context.Context, state json.RawMessage) error {
	if len(state) > maxState || !json.Valid(state) {
		return Permanent(fmt.Errorf("a step can remember at most %d bytes of JSON, and this state has %d bytes", maxState, len(state)))
	}
	defer t.lock()()
	if t.current() {
		t.run.advance(atOnce, func(p *Progress) { p.step(t.step.Name).State = state })
		t.run.awaitSaved(ctx, time.Second)
	}
	return nil
}

func (t *task) Recall() json.RawMessage {
	defer t.lock()()
	if s := t.run.record.Progress.step(t.step.Name); s != nil {
		return s.State
	}
	return nil
}
