// Package wait holds a run for a time, or until a condition holds.
package wait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/expr"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// interval is how often the condition is evaluated. That reads only memory.
const interval = 100 * time.Millisecond

type config struct {
	Duration *time.Duration `json:"duration" doc:"How long to wait. Time before a restart counts."`
	Until    string         `json:"until" format:"cel" doc:"A condition to wait for. It sees the Node and the other steps as they change."`
	For      time.Duration  `json:"for" doc:"How long the condition must hold without a break."`
}

// New returns the wait action.
func New(*deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[config, engine.None]{
		Name:    "wait",
		Summary: "Waits for a time, or until a condition holds.",
		Doc: "Set either `duration` or `until`. A condition that cannot be evaluated, as when it reads a label " +
			"that is not there yet, counts as false. Ahead of a drain, the wait ends when the drain has to start.",
		Traits:   engine.Waits,
		Validate: validate,
		Run:      run,
		Plan:     plan,
	})
}

func validate(c config) error {
	switch {
	case c.Duration == nil && c.Until == "":
		return engine.Invalid("", "set duration or until, to say what to wait for")
	case c.Duration != nil && c.Until != "":
		return engine.Invalid("duration", "cannot be set with until; to bound the wait, set the step's timeout")
	case c.For > 0 && c.Until == "":
		return engine.Invalid("for", "has no effect without until; to wait for a time, set duration")
	}
	return nil
}

func run(ctx context.Context, call *engine.Call, c config) (engine.None, error) {
	call.Idle(true)
	if c.Duration == nil {
		return engine.None{}, until(ctx, call, c)
	}
	left := *c.Duration
	if !call.Started.IsZero() {
		left -= max(time.Since(call.Started), 0)
	}
	call.Progress(fmt.Sprintf("waiting for %s", *c.Duration))
	return engine.None{}, sleep(ctx, left)
}

func until(ctx context.Context, call *engine.Call, c config) error {
	condition, err := compile(call, c)
	if err != nil {
		return err
	}
	call.Progress("waiting until " + c.Until)
	var since time.Time
	for {
		holds, evalErr := condition.Eval(call.Current())
		if !holds {
			since = time.Time{}
		} else if since.IsZero() {
			since = time.Now()
		}
		if holds && time.Since(since) >= c.For {
			return nil
		}
		if err := sleep(ctx, interval); err != nil {
			return fmt.Errorf("waiting until %s: %w", c.Until, errors.Join(err, evalErr))
		}
	}
}

func compile(call *engine.Call, c config) (*expr.Expression[bool], error) {
	condition, err := expr.Condition(c.Until, nil)
	if err != nil {
		return nil, engine.Permanent(fmt.Errorf("the condition of step %s: %w", call.Step, err))
	}
	return condition, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 || timeutil.Sleep(ctx, d) {
		return nil
	}
	return context.Cause(ctx)
}

func plan(_ context.Context, call *engine.Call, c config) (engine.Plan, error) {
	if c.Duration != nil {
		return engine.Plan{Summary: fmt.Sprintf("wait for %s", *c.Duration), Takes: *c.Duration}, nil
	}
	condition, err := compile(call, c)
	if err != nil {
		return engine.Plan{}, err
	}
	p := engine.Plan{Summary: "wait until " + c.Until, Takes: c.For}
	if c.For > 0 {
		p.Summary += fmt.Sprintf(" has lasted for %s", c.For)
	}
	if holds, err := condition.Eval(call.Current()); err != nil {
		p.Warnings = []string{fmt.Sprintf("the condition counts as false now: %v", err)}
	} else {
		p.Details = []string{fmt.Sprintf("the condition is %t now", holds)}
	}
	return p, nil
}
