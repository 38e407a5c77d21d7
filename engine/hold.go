package engine

import (
	"cmp"
	"slices"
	"time"
)

// lastTry is how long before its hard deadline a held run is tried again. From then on, no failure keeps the drain from starting.
const lastTry = 10 * time.Minute

// hold keeps a failed run until it is to be tried again, which it reports, or its event ends.
func (r *run) hold() bool {
	progress, automatic := &r.record.Progress, false
	retry := r.machine.await(r.live, func() (bool, time.Time) {
		asked, at := r.record.RetriesAsked > progress.RetriesDone, r.record.Deadline().Add(-lastTry)
		// What a step could not tell is known now.
		if asked = asked || r.doubted && r.machine.doubt == nil; asked || progress.LastTry || r.record.Deadline().IsZero() || !at.After(progress.Finished) {
			return asked, time.Time{}
		}
		automatic = !time.Now().Before(at)
		return automatic, at
	})
	if !retry {
		if r.ctx.Err() == nil {
			r.releaseHook()
			r.stopEndless()
			r.advance(atOnce, func(p *Progress) { p.State = StateFinished })
		}
		return false
	}
	now := r.machine.engine.now()
	r.doubted = false
	r.advance(atOnce, func(p *Progress) {
		p.State, p.Outcome, p.Message, p.Opened, p.Finished = StateRunning, Running, "", now, time.Time{}
		p.Started = cmp.Or(p.Started, now)
		p.Round, p.RetriesDone, p.LastTry = p.Round+1, r.record.RetriesAsked, p.LastTry || automatic
		p.Steps = slices.DeleteFunc(p.Steps, func(s StepRecord) bool {
			return r.tasks[s.Name] == nil && slices.ContainsFunc(r.pipeline.Finally, func(step Step) bool { return step.Name == s.Name })
		})
		// A failed step keeps what it remembered, which its Undo may need.
		for i, s := range p.Steps {
			if step := r.pipeline.step(s.Name); step != nil && failed(s) && (stops(step) || step.Action.Traits.Has(Drains|Endless)) {
				p.Steps[i] = StepRecord{Name: s.Name, StepResult: StepResult{Outcome: Running}, State: s.State}
			}
		}
	})
	r.beginSpan()
	r.announce("trying again")
	return true
}

// blocked reports whether the round ended short of its last step.
func (r *run) blocked() bool {
	outcome := r.record.Progress.Outcome
	return (outcome == Failure || outcome == Timeout) && slices.ContainsFunc(r.pipeline.Steps, func(step Step) bool {
		return !step.Background && !r.done(&step) || stops(&step) && failed(*r.record.Progress.step(step.Name))
	})
}
