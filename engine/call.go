package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

// Call is one attempt at one step. Its context carries the step's span, and is
// cancelled when the step's time is up; since that time can move, ask
// [Call.Deadlines] for it, not the context.
type Call struct {
	// Scope is as it stood when the attempt began.
	Scope
	// Step is the step's name.
	Step string
	// IdempotencyKey is the same for every attempt at this step, across crashes and replicas.
	IdempotencyKey string
	// Attempt counts from 1.
	Attempt int
	// Started is when the step's first attempt began, before any crash.
	Started time.Time
	// Log carries the run's names and trace id, and hides the step's secrets.
	Log *slog.Logger
	// Runner connects the call to its run. Without one, the event's deadline
	// is the only one, and progress and state go nowhere.
	Runner Runner
	// EachPod has the steps that the settings name, for [Call.TakeFor].
	EachPod []Step

	// task is nil unless the call is part of a live run in this process.
	task *task
	// secrets are those that Log and [Call.Hide] hide. It is nil until there is one, if the engine did not make the call.
	secrets *redact.Secrets
}

// Runner is the run's side of a [Call]. The Call's methods describe it.
type Runner interface {
	Deadlines() Deadlines
	Current() Scope
	Progress(message string)
	Remember(ctx context.Context, state json.RawMessage) error
	Recall() json.RawMessage
}

// Deadlines are the times by which a step must be done.
type Deadlines struct {
	// Step is when the step's context is cancelled; zero if never.
	Step time.Time
	// Hard is when the provider takes the machine, less the time kept for
	// finally steps. It is zero if there is no such time, or none is known yet.
	Hard time.Time
	// Changed is closed when either has moved.
	Changed <-chan struct{}
}

// Deadlines returns the step's present deadlines.
func (c *Call) Deadlines() Deadlines {
	if c.Runner == nil {
		return Deadlines{Step: c.Event.Deadline, Hard: c.Event.Deadline}
	}
	return c.Runner.Deadlines()
}

// Current returns the scope as it stands now, for a step that waits on it.
func (c *Call) Current() Scope {
	if c.Runner == nil {
		return c.Scope
	}
	return c.Runner.Current()
}

// Progress says in one line what the step is doing or waiting for. It shows in
// the trace and in "lastcall status", and never blocks.
func (c *Call) Progress(message string) {
	if c.Runner != nil {
		c.Runner.Progress(message)
	}
}

// Remember keeps a small value for later attempts and for Undo, in place of
// the last one. Call it before the change that it describes. It waits briefly
// for the value to be stored, and goes on from memory if that fails. The value
// is stored on the Node, so it must hold no secret; it fails over 16 KiB,
// or over 256 bytes in a pod's step.
func (c *Call) Remember(ctx context.Context, state any) error {
	encoded, err := json.Marshal(state)
	if err != nil {
		return Permanent(fmt.Errorf("encoding the step's state: %w", err))
	}
	if c.Runner == nil {
		return nil
	}
	return c.Runner.Remember(ctx, encoded)
}

// Recall fills state from what was remembered, and reports whether there was
// anything. A kubelet can edit its own Node, so check the value before acting on it.
func (c *Call) Recall(state any) bool {
	if c.Runner == nil {
		return false
	}
	encoded := c.Runner.Recall()
	return len(encoded) > 0 && json.Unmarshal(encoded, state) == nil
}

// Hide takes the step's secrets out of a text. The run does that for logs,
// errors, progress and outputs, but it never sees a span that the step starts.
func (c *Call) Hide(text string) string {
	if c.secrets == nil {
		return text
	}
	return c.secrets.Text(text)
}

// KeepSecret has the run hide more values, for an action that knows its secret settings only once it runs.
func (c *Call) KeepSecret(values ...string) {
	if c.secrets == nil {
		c.secrets = &redact.Secrets{}
	}
	c.secrets.Add(values...)
}

// NeedsUndo has a [SeldomUndone] step undone if the machine stays. Call it before the change.
func (c *Call) NeedsUndo(ctx context.Context) {
	if t := c.task; t != nil {
		defer t.lock()()
		t.run.enterUndo(ctx, c.Step)
	}
}

// Idle says whether a built-in step only waits, and would lose nothing if it were stopped and resumed.
func (c *Call) Idle(idle bool) {
	if t := c.task; t != nil {
		t.idle.Store(idle)
	}
}

// fixedRunner is the [Runner] of an Undo or a preview, in which nothing moves and nothing is kept.
type fixedRunner struct {
	scope     Scope
	deadlines Deadlines
	state     json.RawMessage
}

func (f fixedRunner) Deadlines() Deadlines                          { return f.deadlines }
func (f fixedRunner) Current() Scope                                { return f.scope }
func (fixedRunner) Progress(string)                                 {}
func (fixedRunner) Remember(context.Context, json.RawMessage) error { return nil }
func (f fixedRunner) Recall() json.RawMessage                       { return f.state }
