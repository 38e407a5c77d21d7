package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/internal/redact"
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

func (m *machine) planUndo() undoPlan {
	if len(m.view.Undo) == 0 || m.engine.ctx.Err() != nil {
		return undoPlan{kept: slices.Clone(m.view.Undo)}
	}
	return m.facts().planUndo(m.undoer.resting)
}

func (m *machine) reverting() bool { return len(m.planUndo().kept) < len(m.view.Undo) }

// superviseUndo starts the next step's Undo, or stops one for a new event. It returns when to look again.
func (m *machine) superviseUndo() time.Time {
	u, plan := &m.undoer, m.planUndo()
	maps.DeleteFunc(u.resting, func(key [2]string, _ time.Time) bool {
		return plan.allowed && !slices.ContainsFunc(m.view.Undo, func(entry UndoEntry) bool { return entry.key() == key })
	})
	switch {
	case !plan.allowed && u.cancel != nil:
		u.cancel(ErrWithdrawn)
	case len(plan.kept) < len(m.view.Undo):
		m.saveWithin(noDelay)
	case plan.step != nil && u.cancel == nil:
		m.undoStep(*plan.step)
	}
	return plan.next
}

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
		run := m.view.Run(entry.Run)
		switch expired := run == nil || time.Since(run.Ended) >= undoKept; {
		case err == nil || expired && ctx.Err() == nil:
			if err != nil {
				m.log().Error("giving up on undoing a step", "step", entry.Step)
			}
			m.change(undone{entry})
			m.saveWithin(noDelay)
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
	run := m.view.Run(entry.Run)
	var p *Pipeline
	var step *Step
	if run != nil {
		if p = m.facts().pipelineFor(run); p != nil {
			step = p.step(entry.Step)
		}
	}
	if step == nil || step.Action.Undo == nil {
		return func(context.Context) error {
			log.Warn("cannot undo a step that the configuration does not have")
			return errors.ErrUnsupported
		}
	}
	call := &Call{Scope: m.facts().scope(run, p), Step: step.Name, IdempotencyKey: stepKey(run.ID, step.Name), Started: time.Now()}
	state := fixedRunner{scope: call.Scope, deadlines: Deadlines{Step: call.Started.Add(undoTimeout)}, hide: &redact.Secrets{}}
	if s := run.Progress.step(step.Name); s != nil {
		state.state = s.State
	}
	call.Runner = state
	root := parseTrace(run.Progress.Trace)
	return func(ctx context.Context) error {
		ctx, span := e.options.Tracer.Start(trace.ContextWithSpanContext(ctx, root), "undo "+step.Name)
		defer span.End()
		ctx, cancel := context.WithDeadlineCause(ctx, state.deadlines.Step, ErrTimeout)
		defer cancel()
		return undoOnce(ctx, step, call, state.hide, log.With("trace_id", call.Run.TraceID))
	}
}

func undoOnce(ctx context.Context, step *Step, call *Call, hide *redact.Secrets, log *slog.Logger) error {
	err := retry(ctx, nil, func(attempt int) (err error) {
		defer survive(&err)
		settings, err := step.settings(call.Scope, hide)
		if err != nil {
			return err
		}
		call.Attempt, call.Log = attempt, hide.Logger(log)
		return step.Action.Undo(ctx, call, settings)
	}, func(int, error) {})
	if err == nil {
		log.Info("step undone")
		return nil
	}
	text := clip(hide.Text(err.Error()), maxMessage)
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
