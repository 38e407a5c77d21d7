package engine

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// takeSteps runs the ordinary steps from the first that is unfinished. A failure
// ends them, except that near the hard deadline they go on as far as the last drain.
func (r *run) takeSteps() (Outcome, string) {
	outcome, message, stopped := Success, "", false
	for i := range r.pipeline.Steps {
		step := &r.pipeline.Steps[i]
		if r.live.Err() != nil || stopped && r.drainFrom(i) == nil {
			break
		}
		if stopped && step.Action.Traits.Has(Destructive|CompletesHook) {
			continue
		}
		if !r.done(step) && !time.Now().Before(r.window.steps) {
			outcome, message = Timeout, fmt.Sprintf("no time was left for step %s", step.Name)
			break
		}
		if step.Background {
			r.take(r.live, step, nil, time.Time{})
			continue
		}
		r.take(r.live, step, r.drainToLeaveTime(i), time.Time{})
		// Pods left behind are not success, even if the pipeline goes on.
		result := r.record.Progress.step(step.Name)
		if result == nil || !failed(*result) || !stops(step) && !step.Action.Traits.Has(Drains) {
			continue
		}
		if !stopped {
			message = ""
		} else {
			message += "; "
		}
		outcome, message = Failure, message+fmt.Sprintf("step %s: %s", step.Name, result.Error)
		if result.Outcome == Timeout && !result.Finished.Before(earlier(r.window.steps, r.nominal.steps)) {
			outcome = Timeout
		}
		if stopped = stopped || stops(step); stopped && !r.deadlineWithin(lastTry) {
			break
		}
	}
	interrupted := r.live.Err() != nil && (!r.record.started() || !r.allDone())
	r.awaitBackground()
	if interrupted {
		return r.interruption()
	}
	return outcome, message
}

// allDone reports whether every step in the foreground came to an end of its own.
func (r *run) allDone() bool {
	return !slices.ContainsFunc(r.pipeline.Steps, func(step Step) bool {
		result := r.record.Progress.step(step.Name)
		return !step.Background && (!r.done(&step) || result.Outcome == Withdrawn)
	})
}

func (r *run) done(step *Step) bool {
	result := r.record.Progress.step(step.Name)
	return result != nil && result.Outcome != Running
}

func failed(s StepRecord) bool { return s.Outcome == Failure || s.Outcome == Timeout && !s.GaveWay }

// stops reports whether the step's failure ends the round.
func stops(step *Step) bool { return !step.ContinueOnError && !step.Background }

// drainToLeaveTime returns the drain that the step at this index has to leave time for, or nil.
func (r *run) drainToLeaveTime(index int) *Step {
	if r.pipeline.Steps[index].Action.Traits.Has(Drains) {
		// A drain paces itself by its deadline, so it must have the real one.
		return nil
	}
	return r.drainFrom(index + 1)
}

// drainFrom returns the first drain at or after this index, or nil.
func (r *run) drainFrom(index int) *Step {
	steps := r.pipeline.Steps
	for i := index; i < len(steps); i++ {
		if steps[i].Action.Traits.Has(Drains) {
			return &steps[i]
		}
	}
	return nil
}

// releaseHook completes the hook of a scale-in whose machine is gone: it protects nothing, and would hold up its group.
func (r *run) releaseHook() {
	const patience = 30 * time.Second
	if r.ctx.Err() != nil || !r.record.Gone || r.record.Event.Type != LifecycleTerminate {
		return
	}
	for i := range r.pipeline.Steps {
		step := &r.pipeline.Steps[i]
		if !step.Action.Traits.Has(CompletesHook) {
			continue
		}
		if s := r.record.Progress.step(step.Name); s != nil && s.Outcome != Success {
			s.StepResult = StepResult{Outcome: Running}
		}
		r.take(r.ctx, step, nil, time.Now().Add(patience))
	}
}

// restartBackground starts the background steps that lead the pipeline, and
// the endless ones that an earlier process had started.
func (r *run) restartBackground() {
	leading := true
	for i := range r.pipeline.Steps {
		step := &r.pipeline.Steps[i]
		leading = leading && step.Background
		if leading || step.Background && step.Action.Traits.Has(Endless) && r.record.Progress.step(step.Name) != nil {
			r.take(r.live, step, nil, time.Time{})
		}
	}
}

// takeFinally gives each finally step an equal share of the time then left.
func (r *run) takeFinally() {
	const unhurried = time.Minute
	now, end := time.Now(), r.window.end
	switch outcome := r.record.Progress.Outcome; {
	case outcome == Withdrawn || outcome == Lost || end.IsZero():
		end = now.Add(unhurried)
	case end.Sub(now) < r.window.end.Sub(r.window.steps)/2:
		end = now.Add(lateAttempt)
	}
	steps := r.pipeline.Finally
	for i := range steps {
		if r.ctx.Err() != nil {
			return
		}
		sharers := 1
		for j := i + 1; j < len(steps) && !steps[i].Background; j++ {
			if !steps[j].Background {
				sharers++
			}
		}
		r.take(r.ctx, &steps[i], nil, time.Now().Add(time.Until(end)/time.Duration(sharers)))
	}
	r.awaitBackground()
}

// awaitBackground waits for every step but the endless ones. Their own deadlines bound the wait.
func (r *run) awaitBackground() {
	r.awaitTasks(func(t *task) bool { return !t.endless() })
}

func (r *run) stopEndless() {
	for _, t := range r.tasks {
		if t.endless() {
			t.cancel(errNoLongerNeeded)
		}
	}
	r.awaitTasks((*task).endless)
}

func (r *run) awaitTasks(chosen func(*task) bool) {
	r.machine.await(context.WithoutCancel(r.ctx), func() (bool, time.Time) {
		for _, t := range r.tasks {
			if chosen(t) {
				return false, time.Time{}
			}
		}
		return true, time.Time{}
	})
}
