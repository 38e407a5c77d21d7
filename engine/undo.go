package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

const (
	// undoTimeout bounds one try at a step's Undo, so that a dead endpoint cannot keep a node cordoned.
	undoTimeout = time.Minute
	// undoPatience is how long a failed Undo rests, and how long another process gets to do its part.
	undoPatience = 5 * time.Minute
	// undoKept is how long after its event an Undo that keeps failing is given up.
	undoKept = 24 * time.Hour
)

// undoer is the state of a machine's undoing, which takes one step at a time.
type undoer struct {
	cancel context.CancelCauseFunc
	// resting holds when each failed Undo is next tried, by run and step.
	resting map[[2]string]time.Time
}

func (u UndoEntry) key() [2]string { return [2]string{u.Run, u.Step} }

func (u UndoEntry) same(other UndoEntry) bool {
	return u.key() == other.key() && len(u.Edit)+len(other.Edit) == 0
}

// mayUndo reports whether the node has no started, live event. If only time
// can change the answer, it also says when.
func (m *machine) mayUndo() (bool, time.Time) {
	if len(m.view.Undo) == 0 || !m.present || m.engine.ctx.Err() != nil {
		return false, time.Time{}
	}
	var until time.Time
	for i := range m.view.Runs {
		run := &m.view.Runs[i]
		// A run of ours with no state is about to start, or to say that it waits.
		switch begun := run.started() || m.owns(run) && run.Progress.State == ""; {
		case begun && (run.Live() || m.owns(run) && !run.finished()):
			return false, time.Time{}
		case begun && !run.finished():
			until = later(until, run.Ended.Add(undoPatience))
		}
	}
	for _, entry := range m.view.Undo {
		// The write that records an edit's run may still be on its way.
		if run := m.view.run(entry.Run); run == nil {
			until = later(until, entry.At.Add(undoPatience))
		} else if run.Live() {
			return false, time.Time{}
		}
	}
	if time.Now().Before(until) {
		return false, until
	}
	return true, time.Time{}
}

// nextUndo returns the index of the newest step that has to be undone before
// older changes are, or -1. If the step is another process's, it also says how long to wait for that.
func (m *machine) nextUndo() (index int, until time.Time) {
	now := time.Now()
	for i, entry := range slices.Backward(m.view.Undo) {
		run := m.view.run(entry.Run)
		switch {
		case len(entry.Edit) > 0, now.Before(m.undoer.resting[entry.key()]):
		case run == nil || m.owns(run):
			return i, time.Time{}
		case now.Before(run.Ended.Add(undoPatience)):
			return i, run.Ended.Add(undoPatience)
		}
	}
	return -1, time.Time{}
}

// withoutRevertible is the undo list less the edits whose turn it is. Storing it reverts them.
func (m *machine) withoutRevertible() []UndoEntry {
	entries := slices.Clone(m.view.Undo)
	if may, _ := m.mayUndo(); !may {
		return entries
	}
	step, _ := m.nextUndo()
	kept := slices.DeleteFunc(entries[step+1:], func(entry UndoEntry) bool { return len(entry.Edit) > 0 })
	return entries[:step+1+len(kept)]
}

// superviseUndo starts the next step's Undo, or stops one for a new event. It returns when to look again.
func (m *machine) superviseUndo() time.Time {
	u := &m.undoer
	may, next := m.mayUndo()
	if !may {
		if u.cancel != nil {
			u.cancel(ErrWithdrawn)
		}
		return next
	}
	for key, at := range u.resting {
		if !slices.ContainsFunc(m.view.Undo, func(entry UndoEntry) bool { return entry.key() == key }) {
			delete(u.resting, key)
		} else if time.Now().Before(at) {
			next = earlier(next, at)
		}
	}
	index, until := m.nextUndo()
	if m.reverting() {
		m.saveWithin(atOnce)
	} else if index >= 0 && until.IsZero() && u.cancel == nil {
		m.undoStep(m.view.Undo[index])
	}
	return earlier(next, until)
}

// givenBack reports whether a run is over and undone, but for steps whose Undo has failed.
func (m *machine) givenBack(run *RunRecord) bool {
	return !run.Live() && run.finished() && !slices.ContainsFunc(m.view.Undo, func(u UndoEntry) bool {
		return u.Run == run.ID && (len(u.Edit) > 0 || m.undoer.resting[u.key()].IsZero())
	})
}

func (m *machine) reverting() bool { return len(m.withoutRevertible()) < len(m.view.Undo) }

func (m *machine) undoStep(entry UndoEntry) {
	e, u := m.engine, &m.undoer
	ctx, cancel := context.WithCancelCause(e.ctx)
	u.cancel = cancel
	undo := m.prepareUndo(entry)
	e.work.Go(func() {
		defer cancel(nil)
		err := undo(ctx)
		e.mu.Lock()
		defer e.mu.Unlock()
		u.cancel = nil
		// Even a permanent error may be mended by the next rollout. Without its run, an entry says too little to act on.
		run := m.view.run(entry.Run)
		switch expired := run == nil || time.Since(run.Ended) >= undoKept; {
		case err == nil || expired && ctx.Err() == nil:
			if err != nil {
				m.log().Error("giving up on undoing a step", "step", entry.Step)
			}
			m.amend(&amendment{apply: func(record *Record) { record.Undo = slices.DeleteFunc(record.Undo, entry.same) }})
			m.saveWithin(atOnce)
		case ctx.Err() == nil:
			if u.resting == nil {
				u.resting = map[[2]string]time.Time{}
			}
			u.resting[entry.key()] = time.Now().Add(undoPatience)
		}
		m.refresh()
	})
}

// prepareUndo returns a function that needs no lock.
func (m *machine) prepareUndo(entry UndoEntry) func(context.Context) error {
	e, log := m.engine, m.log().With("step", entry.Step)
	run := m.view.run(entry.Run)
	var p *Pipeline
	var step *Step
	if run != nil {
		if p = m.pipelineFor(run); p != nil {
			step = p.step(entry.Step)
		}
	}
	if step == nil || step.Action.Undo == nil {
		return func(context.Context) error {
			log.Warn("cannot undo a step that the configuration does not have")
			return errors.ErrUnsupported
		}
	}
	call := &Call{Scope: m.scope(run, p), Step: step.Name, IdempotencyKey: stepKey(run.ID, step.Name), Started: time.Now()}
	state := undoRunner{scope: call.Scope, deadline: call.Started.Add(undoTimeout), hide: &redactor{}}
	if s := run.Progress.step(step.Name); s != nil {
		state.state = s.State
	}
	call.Runner = state
	root := parseTrace(run.Progress.Trace)
	return func(ctx context.Context) error {
		ctx, span := e.options.Tracer.Start(trace.ContextWithSpanContext(ctx, root), "undo "+step.Name)
		defer span.End()
		ctx, cancel := context.WithDeadlineCause(ctx, state.deadline, ErrTimeout)
		defer cancel()
		return undoOnce(ctx, step, call, state.hide, log.With("trace_id", call.Run.TraceID))
	}
}

func undoOnce(ctx context.Context, step *Step, call *Call, hide *redactor, log *slog.Logger) error {
	err := retry(ctx, nil, func(attempt int) (err error) {
		defer survive(&err)
		settings, err := step.settings(call.Scope)
		hide.add(settings.Secrets)
		if err != nil {
			return settingsError(err)
		}
		call.Attempt, call.Log = attempt, hide.logger(log)
		return step.Action.Undo(ctx, call, settings.JSON)
	}, func(int, error) {})
	if err == nil {
		log.Info("step undone")
		return nil
	}
	text := clip(hide.text(err.Error()), maxMessage)
	trace.SpanFromContext(ctx).SetStatus(codes.Error, text)
	log.Error("cannot undo the step", "error", text)
	return err
}

func (m *machine) restored() {
	var last RunRecord
	for _, run := range m.view.Runs {
		if run.Ended.After(last.Ended) {
			last = run
		}
	}
	why := cmp.Or(last.Why, "no event is left")
	ctx := trace.ContextWithSpanContext(m.engine.ctx, parseTrace(last.Progress.Trace))
	if trace.SpanContextFromContext(ctx).IsValid() {
		_, span := m.engine.options.Tracer.Start(ctx, "restored")
		span.End()
	}
	m.log().InfoContext(ctx, "node restored", "reason", why)
	m.engine.observe(ctx, Report{Kind: NodeRestored, Scope: Scope{Node: m.base.Node}, Message: "every change is reverted: " + why})
}

// undoRunner is the [Runner] of an Undo, which can recall and nothing more.
type undoRunner struct {
	scope    Scope
	deadline time.Time
	state    json.RawMessage
	hide     *redactor
}

func (u undoRunner) Hide(text string) string { return u.hide.text(text) }

func (u undoRunner) Deadlines() Deadlines                          { return Deadlines{Step: u.deadline} }
func (u undoRunner) Current() Scope                                { return u.scope }
func (undoRunner) Progress(string)                                 {}
func (undoRunner) Remember(context.Context, json.RawMessage) error { return nil }
func (u undoRunner) Recall() json.RawMessage                       { return u.state }
