package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

const (
	maxMessage = 1 << 10
	maxState   = 16 << 10
	// maxPodState lets a full node's pods fit into the record.
	maxPodState = 256
)

var (
	// errNoLongerNeeded stops an endless step, which is how it succeeds.
	errNoLongerNeeded = errors.New("the step is no longer needed")
	errNoNode         = errors.New("the instance has no Node")
)

// task is one step while it runs.
type task struct {
	run *run
	stepLimits
	ctx    context.Context
	cancel context.CancelCauseFunc
	span   trace.Span
	log    *slog.Logger
	hide   redact.Secrets

	// forDrain says that the step's deadline is when the drain has to start.
	forDrain  bool
	deadlines Deadlines
	moved     chan struct{}
	timer     *time.Timer
	// idle is what the step has last told [Call.Idle].
	idle atomic.Bool
}

func (t *task) endless() bool { return t.step.Action.Traits.Has(Endless) }

// records returns those of the run's steps, or of the step's pod.
func (t *task) records() *[]StepRecord {
	progress := &t.run.record.Progress
	if t.pod != nil {
		return &progress.pod(t.pod.UID).Steps
	}
	return &progress.Steps
}

func (t *task) record() *StepRecord { return findStep(*t.records(), t.step.Name) }

func (t *task) scope() Scope {
	if t.pod != nil {
		return t.run.scope().forPod(t.pod.Pod, t.pod.steps, *t.records())
	}
	return t.run.scope()
}

// take runs a step that has not finished, and waits for it unless it is in the background.
func (r *run) take(ctx context.Context, limits stepLimits) {
	step, e, now := limits.step, r.machine.engine, time.Now()
	t := &task{run: r, stepLimits: limits.startingAt(now)}
	if s := t.record(); s != nil && s.Outcome != Running || r.tasks[t.id()] != nil {
		return
	} else if s == nil {
		*t.records() = append(*t.records(), StepRecord{Name: step.Name, StepResult: StepResult{Outcome: Running}})
	}
	if t.log = r.log.With("step", step.Name); t.pod != nil {
		t.log = t.log.With("pod", t.pod.Namespace+"/"+t.pod.Name)
	} else {
		ctx = trace.ContextWithSpan(ctx, r.span)
	}
	ctx, t.span = e.options.Tracer.Start(ctx, step.Name, trace.WithAttributes(attribute.String("lastcall.action", step.Action.Name)))
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	r.tasks[t.id()] = t
	t.updateDeadlines()
	s := t.record()
	s.Started = cmp.Or(s.Started, now.UTC())
	if r.save(t.pace(longDelay)); step.Background {
		e.goLocked(t.execute)
	} else {
		t.execute()
	}
}

func (t *task) execute() {
	r := t.run
	result := StepResult{Outcome: Skipped}
	why, err := t.whySkipped()
	if why == "" && err == nil {
		t.log.Debug("step started")
		t.estimateDrain()
		t.runAheadOfDrain()
		result.Outputs, err = t.attempts()
		if result.Outcome = Success; errors.Is(err, errNoNode) {
			result.Outcome, why, err = Skipped, errNoNode.Error(), nil
		}
	}
	if errors.Is(err, ErrLost) {
		r.machine.stopAwaitingNode()
	}
	cause := context.Cause(t.ctx)
	t.cancel(errNoLongerNeeded)
	if t.timer != nil {
		t.timer.Stop()
	}
	delete(r.tasks, t.id())

	// An endless step that returns because it was stopped has not finished.
	if errors.Is(cause, ErrShutdown) && (err != nil || t.endless()) {
		t.span.SetAttributes(attribute.Bool("lastcall.interrupted", true))
		t.span.End()
		r.machine.refresh()
		return
	}
	if err != nil {
		result.Outcome, result.Error = t.judge(err, cause)
	}
	t.finish(result, why)
}

func (t *task) whySkipped() (string, error) {
	r, m := t.run, t.run.machine
	if why, err := t.step.whySkipped(t.scope(), r.record.Destructive); why != "" || err != nil || !t.step.Action.Traits.Has(NeedsNode) {
		return why, err
	}
	if !m.await(t.ctx, func() (bool, time.Time) { return m.known(), time.Time{} }) && !m.known() {
		return "", errors.New("the Node could not be read")
	}
	if err := t.awaitIdentity(); err != nil {
		return "", err
	}
	if !m.hasNode() {
		return errNoNode.Error(), nil
	}
	return "", nil
}

// awaitIdentity fails if the instance may have a Node that cannot be found. A new
// Node has no provider ID for some seconds, so it gets a while to have one.
func (t *task) awaitIdentity() error {
	const patience = 30 * time.Second
	r, m := t.run, t.run.machine
	if r.record.Event.Type.Properties().Launch {
		return nil
	}
	until := time.Now().Add(patience)
	m.await(t.ctx, func() (bool, time.Time) { return m.unidentified == nil || r.failedUnidentified, until })
	r.failedUnidentified = m.unidentified != nil
	return m.unidentified
}

// judge gives the outcome of a step that returned an error.
func (t *task) judge(err, cause error) (Outcome, string) {
	text := clip(t.hide.Text(err.Error()), maxMessage)
	bare := errors.Is(err, context.Canceled) || errors.Is(err, cause)
	switch {
	case errors.Is(cause, errNoLongerNeeded):
		return Success, ""
	case errors.Is(cause, ErrWithdrawn), errors.Is(cause, ErrLost), t.pod != nil && cause != nil && !errors.Is(cause, ErrTimeout):
		return Withdrawn, cause.Error()
	case errors.Is(cause, ErrTimeout) && t.forDrain && bare && t.pod != nil:
		return Timeout, "stopped to leave the pod its grace period"
	case errors.Is(cause, ErrTimeout) && t.forDrain && bare:
		return Timeout, "stopped to leave the drain its time"
	case errors.Is(cause, ErrTimeout) && errors.Is(err, context.Canceled):
		return Timeout, ErrTimeout.Error() + ": " + text
	case errors.Is(cause, ErrTimeout):
		return Timeout, text
	}
	return Failure, text
}

func (t *task) finish(result StepResult, whySkipped string) {
	const brief = 250 * time.Millisecond
	r, traits := t.run, t.step.Action.Traits
	now, within := time.Now().UTC(), shortDelay
	if traits.Has(EditsNode) || result.Outcome == Skipped || t.pod != nil {
		within = longDelay
	}
	s := t.record()
	s.StepResult, s.Finished, s.Message = result, now, whySkipped
	s.GaveWay = result.Outcome == Timeout && t.forDrain && traits.Has(Waits) && t.pod == nil
	record, completed := *s, traits.Has(CompletesHook) && result.Outcome == Success
	if completed {
		r.record.Progress.Slot = ""
	}
	r.save(t.pace(within))

	took := now.Sub(record.Started)
	level, args := slog.LevelInfo, []any{"outcome", result.Outcome, "took", took.Round(time.Millisecond)}
	t.span.SetAttributes(attribute.String("lastcall.outcome", string(result.Outcome)))
	if reason := cmp.Or(result.Error, whySkipped); reason != "" {
		args = append(args, "reason", reason)
		t.span.SetAttributes(attribute.String("lastcall.reason", reason))
	}
	if record.failed() {
		level = slog.LevelWarn
		t.span.SetStatus(codes.Error, result.Error)
	}
	t.span.End()
	t.log.Log(t.ctx, level, "step finished", args...)
	r.report(Report{
		Kind: StepFinished, Scope: t.scope(), Step: t.step.Name, Action: t.step.Action.Name,
		Outcome: result.Outcome, GaveWay: record.GaveWay, Message: result.Error, Duration: took,
	})

	if completed && !t.step.Background {
		r.stopEndless()
	}
	// The outside world notices when such a step is repeated, so narrow the moment in which a crash would do that.
	if result.Outcome == Success && !t.step.Background && !traits.Has(NeedsNode|Waits) && t.pod == nil {
		r.awaitSaved(r.ctx, brief)
	}
}
