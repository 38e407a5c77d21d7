package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// takeSteps runs the ordinary steps from the first that is unfinished. A failure
// ends them, except that near the hard deadline they go on as far as the last drain.
func (r *run) takeSteps() (Outcome, string) {
	outcome, message, stopped := Success, "", false
	for i := range r.pipeline.Steps {
		step := &r.pipeline.Steps[i]
		if r.live.Err() != nil || stopped && r.pipeline.drainFrom(i) == nil {
			break
		}
		if stopped && step.Action.Traits.Has(Destructive|CompletesHook) {
			continue
		}
		if !r.record.Progress.done(step) && !time.Now().Before(r.window.steps) {
			outcome, message = Timeout, fmt.Sprintf("no time was left for step %s", step.Name)
			break
		}
		if r.take(r.live, r.pipeline.limitsOf(i)); step.Background {
			continue
		}
		// Pods left behind are not success, even if the pipeline goes on.
		result := r.record.Progress.step(step.Name)
		if result == nil || !result.failed() || !stops(step) && !step.Action.Traits.Has(Drains) {
			continue
		}
		if !stopped {
			message = ""
		} else {
			message += "; "
		}
		outcome, message = Failure, message+fmt.Sprintf("step %s: %s", step.Name, result.Error)
		if result.Outcome == Timeout && !result.Finished.Before(timeutil.Earlier(r.window.steps, r.nominal.steps)) {
			outcome = Timeout
		}
		if stopped = stopped || stops(step); stopped && !r.deadlineWithin(lastTry) {
			break
		}
	}
	interrupted := r.live.Err() != nil && (!r.record.started() || !r.allDone())
	r.awaitBackground()
	switch {
	case interrupted && errors.Is(context.Cause(r.live), ErrLost):
		return Lost, ErrLost.Error()
	case interrupted:
		return Withdrawn, r.record.Why
	}
	return outcome, message
}

// allDone reports whether every step in the foreground came to an end of its own.
func (r *run) allDone() bool {
	return !slices.ContainsFunc(r.pipeline.Steps, func(step Step) bool {
		result := r.record.Progress.step(step.Name)
		return !step.Background && (!r.record.Progress.done(&step) || result.Outcome == Withdrawn)
	})
}

// releaseHook completes the hook of a scale-in whose machine is gone: it protects nothing, and would hold up its group.
func (r *run) releaseHook() {
	const patience = 30 * time.Second
	if r.ctx.Err() != nil || !r.record.Gone || !r.record.Event.Type.Properties().terminationHook() {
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
		r.take(r.ctx, stepLimits{step: step, share: time.Now().Add(patience)})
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
			r.take(r.live, stepLimits{step: step})
		}
	}
}

// takeFinally runs the finally steps, whatever became of the event.
func (r *run) takeFinally() {
	end := r.window.finallyEnd(r.record.Progress.Outcome, time.Now())
	for i := range r.pipeline.Finally {
		if r.ctx.Err() != nil {
			return
		}
		r.take(r.ctx, stepLimits{step: &r.pipeline.Finally[i], share: r.pipeline.finallyShare(i, time.Now(), end)})
	}
	r.awaitBackground()
}

// awaitBackground waits for every step but the endless ones. Their own deadlines bound the wait.
func (r *run) awaitBackground() {
	r.awaitTasks(func(t *task) bool { return !t.endless() })
}

// idle reports whether the run is taking steps that all only wait. An endless one is started again on a resume.
func (r *run) idle() (idle bool) {
	for _, t := range r.tasks {
		if t.endless() {
			continue
		}
		if idle = t.idle.Load(); !idle {
			return false
		}
	}
	return idle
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
