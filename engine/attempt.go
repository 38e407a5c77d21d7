package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// attempts calls the action until it succeeds or may not be tried again.
func (t *task) attempts() (outputs json.RawMessage, err error) {
	r, e, action := t.run, t.run.machine.engine, t.step.Action
	if action.Undo != nil && !e.options.DryRun {
		entry := UndoEntry{Run: r.record.ID, Step: t.step.Name, At: e.now()}
		r.machine.amend(&amendment{apply: func(record *Record) {
			// The run is missing if another process has claimed its event first.
			if record.run(entry.Run) != nil && !slices.ContainsFunc(record.Undo, entry.same) {
				record.Undo = append(record.Undo, entry)
			}
		}})
		r.awaitSaved(t.ctx, time.Second)
	}
	if cause := context.Cause(t.ctx); cause != nil && !errors.Is(cause, ErrTimeout) {
		return nil, cause
	}
	call := Call{Step: t.step.Name, IdempotencyKey: t.key(), Started: r.record.Progress.step(t.step.Name).Started, Runner: t}
	e.unlocked(func() {
		err = retry(t.ctx, t.step.Retries, func(attempt int) error {
			if t.lacksNode() {
				return Permanent(errNoNode)
			}
			call := call
			call.Scope, call.Attempt = t.Current(), attempt
			settings, err := t.step.settings(call.Scope)
			t.hide.add(settings.Secrets)
			if err != nil {
				return fmt.Errorf("rendering its settings: %w", settingsError(err))
			}
			call.Log = t.hide.logger(t.log)
			latest, err := t.invoke(&call, settings.JSON)
			if len(latest) > 0 {
				outputs = t.hide.json(latest)
			}
			return err
		}, t.retrying)
	})
	return outputs, err
}

// lacksNode reports a Node that went between two attempts. Its name may be another machine's by now.
func (t *task) lacksNode() bool {
	defer t.lock()()
	return t.step.Action.Traits.Has(NeedsNode) && !t.run.machine.hasNode()
}

// key is new for each round only where the step says something new: how the round ended.
func (t *task) key() string {
	key := stepKey(t.run.record.ID, t.step.Name)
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
	plan := Plan{Summary: action.Summary}
	if action.Plan != nil {
		if plan, err = action.Plan(t.ctx, call, config); err != nil {
			return nil, err
		}
	}
	call.Log.Info("dry run: "+plan.Summary, "details", plan.Details, "warnings", plan.Warnings)
	return nil, nil
}

func (t *task) retrying(attempt int, err error) {
	text := clip(t.hide.text(err.Error()), maxMessage)
	// A long outage is worth a line now and then, not one for each attempt.
	if attempt&(attempt-1) == 0 {
		t.log.Warn("step failed and will be tried again", "attempt", attempt, "error", text)
	}
	t.Progress(fmt.Sprintf("attempt %d failed: %s", attempt, text))
}

// stepKey is safe in a header, whatever the step is called.
func stepKey(run, step string) string { return run + "-" + deriveID(step)[:8] }
