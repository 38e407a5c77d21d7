package engine

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

// Preview is what a run would do. It holds no secrets.
type Preview struct {
	// Wait is the time until the run is due. Window is the time that the ordinary steps then have, and Takes what they are known to need.
	Wait, Window, Takes time.Duration
	// Starts is when the wait would end.
	Starts time.Time
	Steps  []StepPreview
}

// StepPreview is what one step would do.
type StepPreview struct {
	*Step
	Finally bool
	// Skipped says why the step would not run, and Err why there is no plan.
	Skipped  string
	Err      error
	Settings json.RawMessage
	Plan     Plan
	// Starts counts from the start of the run. Gets is less than the plan takes if the step would be stopped, and Fatal says that this fails the run.
	Starts, Gets    time.Duration
	ForDrain, Fatal bool
}

// Preview asks the chosen steps for their plans, by the rules of a run, and changes nothing.
// Each step is taken to succeed with the outputs that its plan predicts, and a run that would wait is played as if its time had come.
func (p *Pipeline) Preview(ctx context.Context, event Event, node Node, chosen func(step *Step, finally bool) bool) (out Preview) {
	now := time.Now()
	run := &RunRecord{ID: "sample", Event: event, Seen: now, Progress: Progress{Started: event.NoticeTime}}
	scope, hard := p.Scope(run, node), event.Deadline
	scope.Run.TraceID = strings.Repeat("0", 32)
	out.Starts = p.startAt(run, 1, now)
	if out.Wait = out.Starts.Sub(now); out.Wait > 0 && !hard.IsZero() {
		hard = hard.Add(-out.Wait)
	}
	w, clock := p.windowFrom(now, hard), now
	take := func(limits stepLimits, finally bool) {
		s := StepPreview{Step: limits.step, Finally: finally, Starts: clock.Sub(now)}
		if chosen(s.Step, finally) {
			step := *s.Step
			step.EachPod = slices.DeleteFunc(slices.Clone(step.EachPod), func(inner Step) bool { return !chosen(&inner, finally) })
			s.Step = &step
			s.ask(ctx, scope, w, limits, clock)
			if out.Steps = append(out.Steps, s); !s.Background {
				clock = clock.Add(s.Gets)
			}
		}
		if s.Skipped == "" {
			scope.Steps[s.Name] = StepResult{Outcome: Success, Outputs: s.Plan.Outputs}
		}
	}
	for i := range p.Steps {
		take(p.limitsOf(i).startingAt(clock), false)
	}
	out.Window, out.Takes, scope.Run.Outcome = w.steps.Sub(now), clock.Sub(now), Success
	for i := range p.Finally {
		take(stepLimits{step: &p.Finally[i], share: p.finallyShare(i, clock, w.finallyEnd(Success, clock))}.startingAt(clock), true)
	}
	return out
}

func (s *StepPreview) ask(ctx context.Context, scope Scope, w window, limits stepLimits, clock time.Time) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if s.Skipped, s.Err = s.whySkipped(scope, false); s.Skipped != "" || s.Err != nil {
		return
	}
	var hide redact.Secrets
	call := func(step *Step, until time.Time) *Call {
		runner := fixedRunner{scope: scope, deadlines: Deadlines{Step: until, Hard: w.hard}}
		return &Call{Scope: scope, Step: step.Name, IdempotencyKey: scope.Run.ID, Attempt: 1, Started: clock, Log: slog.New(slog.DiscardHandler), Runner: runner, secrets: &hide, EachPod: step.EachPod}
	}
	if w.leavesTime(limits) {
		limits.drainNeeds = limits.drain.needs(ctx, call(limits.drain, w.steps), &hide)
	}
	until, forDrain := w.stepDeadline(limits)
	settings, err := s.settings(scope, &hide)
	if err == nil {
		s.Settings = hide.JSON(settings)
		s.Plan, err = s.Action.plan(ctx, call(s.Step, until), settings)
	}
	if s.Err = err; err != nil && hide.Text(err.Error()) != err.Error() {
		s.Err = errors.New(hide.Text(err.Error()))
	}
	s.Plan.Summary, s.Plan.Data = hide.Text(s.Plan.Summary), hide.JSON(s.Plan.Data)
	s.Plan.Details, s.Plan.Warnings = hide.Lines(s.Plan.Details), hide.Lines(s.Plan.Warnings)
	// A drain paces itself, and says in its plan whether it fits.
	if s.Gets = s.Plan.Takes; !s.Finally && !s.Action.Traits.Has(Drains|Endless) && !until.IsZero() && s.Gets > until.Sub(clock) {
		s.Gets, s.ForDrain = max(until.Sub(clock), 0), forDrain
		s.Fatal = stops(s.Step) && (!forDrain || !s.Action.Traits.Has(Waits))
	}
}
