package plancmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/internal/cli/handlers"
	"github.com/lastcall-dev/lastcall/internal/cli/sample"
	"github.com/lastcall-dev/lastcall/internal/cli/words"
)

// play walks through a pipeline on a clock of its own, taking each step to succeed with no outputs.
type play struct {
	*report
	handler    *handlers.Handler
	pipeline   *engine.Pipeline
	timingOnly bool

	scope         engine.Scope
	window        engine.Deadlines
	opened, clock time.Time
}

func (p *play) all(ctx context.Context) {
	p.Window = seconds(p.window.Step.Sub(p.opened))
	for i, step := range p.pipeline.Steps {
		p.take(ctx, step, p.pipeline.Steps[i+1:], false)
	}
	p.Takes = seconds(p.clock.Sub(p.opened))
	p.scope.Run.Outcome = engine.Success
	for _, step := range p.pipeline.Finally {
		p.take(ctx, step, nil, true)
	}
}

func (p *play) take(ctx context.Context, step engine.Step, later []engine.Step, finally bool) {
	traits := step.Action.Traits
	if p.timingOnly && (finally || !traits.Has(engine.Drains) && step.Action.Name != "wait") {
		p.scope.Steps[step.Name] = engine.StepResult{Outcome: engine.Success}
		return
	}
	s := stepPlan{Name: step.Name, Action: step.Action.Name, Background: step.Background, Finally: finally, Starts: seconds(p.clock.Sub(p.opened))}
	deadlines, givesWay := p.deadlines(ctx, step, later, finally)
	err := p.ask(ctx, step, deadlines, &s)
	switch {
	case err != nil:
		s.Error = err.Error()
		p.object(unknown, fmt.Sprintf("step %s could not be planned", step.Name))
	case s.Skipped != "" || finally:
	case traits.Has(engine.Drains):
		p.judgeDrain(s)
	case s.Takes > deadlines.Step.Sub(p.clock) && !traits.Has(engine.Endless):
		has := max(deadlines.Step.Sub(p.clock), 0)
		cut := fmt.Sprintf("needs %s, and would be stopped after %s", words.Duration(s.Takes), words.Duration(has))
		if s.Takes = has; givesWay {
			cut += " to leave the drain its time"
		} else if !step.ContinueOnError && !step.Background {
			p.object(atRisk, "step "+step.Name+" "+cut)
		}
		s.Warnings = append(s.Warnings, "It "+cut)
	}
	if s.Duration = seconds(s.Takes); !step.Background {
		p.clock = p.clock.Add(s.Takes)
	}
	if s.Skipped == "" {
		p.scope.Steps[step.Name] = engine.StepResult{Outcome: engine.Success}
	}
	p.Steps = append(p.Steps, s)
}

// deadlines also reports whether the step's time ends for the sake of a drain.
func (p *play) deadlines(ctx context.Context, step engine.Step, later []engine.Step, finally bool) (engine.Deadlines, bool) {
	d := p.window
	if timeout := cmp.Or(step.Timeout, step.Action.Timeout); timeout > 0 && (finally || p.clock.Add(timeout).Before(d.Step)) {
		d.Step = p.clock.Add(timeout)
	}
	i := slices.IndexFunc(later, func(s engine.Step) bool { return s.Action.Traits.Has(engine.Drains) })
	if i < 0 || step.Background || !step.Action.Traits.Has(engine.GivesWay) {
		return d, false
	}
	// As in a run, the drain gets what it needs up to three quarters of the window, and half if it cannot tell.
	length, drain := time.Duration(p.Window), later[i]
	needs := length / 2
	if settings, err := drain.With(p.scope); err == nil && drain.Action.Needs != nil {
		needs = cmp.Or(min(drain.Action.Needs(ctx, sample.Call(p.scope, drain.Name, p.clock, p.window), settings.JSON), length/4*3), needs)
	}
	if at := p.window.Step.Add(-needs); at.Before(d.Step) {
		d.Step = at
		return d, true
	}
	return d, false
}

// ask fills in the step's settings and its action's plan, without their secrets.
func (p *play) ask(ctx context.Context, step engine.Step, deadlines engine.Deadlines, s *stepPlan) error {
	if step.If != nil {
		holds, err := step.If(p.scope)
		if err != nil {
			return fmt.Errorf("evaluating its condition: %w", err)
		}
		if !holds {
			s.Skipped = "its condition is false"
			return nil
		}
	}
	settings, err := step.With(p.scope)
	secrets := handlers.Secrets(settings.Secrets)
	if err != nil {
		return fmt.Errorf("rendering its settings: %s", secrets.Hide(err.Error()))
	}
	s.Settings, s.Summary = secrets.HideJSON(settings.JSON), step.Action.Summary
	switch {
	case p.handler.Unasked(step.Action):
		s.Summary = "Its plugin does not run here, so what it would do is not known"
		return nil
	case step.Action.Plan == nil:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	plan, err := secrets.HidePlan(step.Action.Plan(ctx, sample.Call(p.scope, step.Name, p.clock, deadlines), settings.JSON))
	switch {
	case err == nil:
		s.Plan = plan
	case handlers.Unresolved(settings.JSON):
		s.Details = []string{"Some of its settings are known only in the handler's pod"}
	default:
		return err
	}
	return nil
}

func (p *play) judgeDrain(s stepPlan) {
	var data struct {
		forecast
		Fits *bool `json:"fits"`
	}
	if json.Unmarshal(s.Data, &data) != nil || data.Fits == nil {
		p.object(unknown, fmt.Sprintf("step %s does not say whether its pods would leave in time", s.Name))
		return
	}
	p.drained.add(data.forecast)
	if n := len(data.Blocked); n > 0 {
		p.object(atRisk, fmt.Sprintf("%s would be blocked: %s", cli.Count(n, "pod"), words.Some(data.Blocked, 3)))
	}
	if n := len(data.Cut); n > 0 {
		p.object(atRisk, fmt.Sprintf("%s would be cut: %s", cli.Count(n, "grace period"), words.Some(data.Cut, 3)))
	}
	if !*data.Fits && len(data.Blocked)+len(data.Cut) == 0 {
		p.object(atRisk, "pods could still be stopping when the time is up")
	}
}
