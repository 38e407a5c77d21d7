package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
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

// prepareUndo returns a function that needs no lock. A step for each pod is undone for all its pods at once.
func (m *machine) prepareUndo(entry UndoEntry) func(context.Context) error {
	var undos []func(context.Context) error
	var step, podStep *Step
	var neighbours []Step
	var scope Scope
	run, log := m.view.Run(entry.Run), m.log().With("step", entry.Step)
	if run != nil {
		if p := m.facts().pipelineFor(run); p != nil {
			scope, step = m.facts().scope(run, p), p.step(entry.Step)
			podStep, neighbours = p.podStep(entry.Step)
		}
	}
	switch {
	case step != nil && step.Action.Undo != nil:
		undos = append(undos, m.undoCall(run, stepLimits{step: step}, scope, run.Progress.step(step.Name), log))
	case podStep != nil && podStep.Action.Undo != nil:
		for _, pod := range run.Progress.Pods {
			if s := findStep(pod.Steps, podStep.Name); s != nil && s.Outcome != Skipped {
				of := stepLimits{step: podStep, pod: &podSteps{Pod: pod.Pod, round: pod.Round}}
				undos = append(undos, m.undoCall(run, of, scope.forPod(pod.Pod, neighbours, pod.Steps), s, log.With("pod", pod.Namespace+"/"+pod.Name)))
			}
		}
	default:
		log.Warn("cannot undo a step that the configuration does not have")
		return func(context.Context) error { return errors.ErrUnsupported }
	}
	return func(ctx context.Context) error {
		var all sync.WaitGroup
		faults := make([]error, len(undos))
		for i, undo := range undos {
			all.Go(func() { faults[i] = undo(ctx) })
		}
		all.Wait()
		return errors.Join(faults...)
	}
}

// undoCall takes a nil record if the step's is lost.
func (m *machine) undoCall(run *RunRecord, of stepLimits, scope Scope, record *StepRecord, log *slog.Logger) func(context.Context) error {
	call := &Call{Scope: scope, Step: of.step.Name, IdempotencyKey: stepKey(run.ID, of.id()), Started: time.Now()}
	hide := &redact.Secrets{}
	state := fixedRunner{scope: scope, deadlines: Deadlines{Step: call.Started.Add(undoTimeout)}}
	if record != nil {
		state.state = record.State
	}
	call.Runner = state
	call.secrets = hide
	root := parseTrace(run.Progress.Trace)
	return func(ctx context.Context) error {
		ctx, span := m.engine.options.Tracer.Start(trace.ContextWithSpanContext(ctx, root), "undo "+call.Step)
		defer span.End()
		ctx, cancel := context.WithDeadlineCause(ctx, state.deadlines.Step, ErrTimeout)
		defer cancel()
		return undoOnce(ctx, of.step, call, hide, log.With("trace_id", call.Run.TraceID))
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
