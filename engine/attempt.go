package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// attempts calls the action until it succeeds or may not be tried again.
func (t *task) attempts() (outputs json.RawMessage, err error) {
	r, e, action := t.run, t.run.machine.engine, t.step.Action
	if action.Undo != nil && !action.Traits.Has(SeldomUndone) {
		r.enterUndo(t.ctx, t.step.Name)
	}
	if cause := context.Cause(t.ctx); cause != nil && !errors.Is(cause, ErrTimeout) {
		return nil, cause
	}
	call := Call{Step: t.step.Name, IdempotencyKey: t.key(), Started: t.record().Started, Runner: t, secrets: &t.hide, task: t, EachPod: t.step.EachPod}
	e.unlocked(func() {
		err = retry(t.ctx, t.step.Retries, func(attempt int) error {
			if t.lacksNode() {
				return Permanent(errNoNode)
			}
			call := call
			call.Scope, call.Attempt = t.Current(), attempt
			settings, err := t.step.settings(call.Scope, &t.hide)
			if err != nil {
				return err
			}
			call.Log = t.hide.Logger(t.log)
			latest, err := t.invoke(&call, settings)
			if len(latest) > 0 {
				outputs = t.hide.JSON(latest)
			}
			return err
		}, t.retrying)
	})
	return outputs, err
}

func (r *run) enterUndo(ctx context.Context, step string) {
	if e := r.machine.engine; !e.options.DryRun {
		r.machine.change(needsUndo{UndoEntry{Run: r.record.ID, Step: step, At: e.now()}})
		r.awaitSaved(ctx, time.Second)
	}
}

// lacksNode reports a Node that went between two attempts. Its name may be another machine's by now.
func (t *task) lacksNode() bool {
	defer t.lock()()
	return t.step.Action.Traits.Has(NeedsNode) && !t.run.machine.hasNode()
}

// key is new for each round only where the step says something new: how the round ended.
func (t *task) key() string {
	key := stepKey(t.run.record.ID, t.id())
	if round := t.run.record.Progress.Round; round > 0 && !t.share.IsZero() {
		key += fmt.Sprint("-", round)
	}
	return key
}

func (t *task) invoke(call *Call, config json.RawMessage) (outputs json.RawMessage, err error) {
	defer survive(&err)
	action := t.step.Action
	if !call.Run.DryRun {
		return action.Run(t.ctx, call, config)
	}
	plan, err := action.plan(t.ctx, call, config)
	if err != nil {
		return nil, err
	}
	call.Log.Info("dry run: "+plan.Summary, "details", plan.Details, "warnings", plan.Warnings)
	return nil, nil
}

func (t *task) retrying(attempt int, err error) {
	text := clip(t.hide.Text(err.Error()), maxMessage)
	// A long outage is worth a line now and then, not one for each attempt.
	if attempt&(attempt-1) == 0 {
		t.log.Warn("step failed and will be tried again", "attempt", attempt, "error", text)
	}
	t.Progress(fmt.Sprintf("attempt %d failed: %s", attempt, text))
}

// stepKey is safe in a header, whatever the step is called.
func stepKey(run, step string) string { return run + "-" + deriveID(step)[:8] }

const maxBackoff = 5 * time.Second

// retry calls try until it succeeds, fails for good, has had its retries (nil
// for no limit), or ctx ends. It returns the last error that says something.
func retry(ctx context.Context, retries *int, try func(attempt int) error, retrying func(attempt int, err error)) error {
	var last error
	for attempt := 1; ; attempt++ {
		err := try(attempt)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			if last != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
				return last
			}
			return err
		}
		again, after := Retryable(err)
		if !again || retries != nil && attempt > *retries {
			return err
		}
		last = err
		retrying(attempt, err)
		if !timeutil.Sleep(ctx, max(after, timeutil.Backoff(attempt, maxBackoff))) {
			return err
		}
	}
}

// survive, when deferred, turns an action's panic into its step's failure.
func survive(err *error) {
	if p := recover(); p != nil {
		*err = Permanent(fmt.Errorf("the action panicked: %v", p))
	}
}
