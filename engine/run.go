package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// run is the goroutine that takes one recorded run from wherever it stands to
// its end. It holds the Engine's lock except while it waits or calls out.
type run struct {
	machine  *machine
	pipeline *Pipeline
	// record follows the view, except for its Progress, which the view follows.
	record        RunRecord
	savedRevision int
	// erased is set once somebody has removed the run from the stored record.
	erased bool
	// abandoned runs belong to somebody else now. Stopped ones have no goroutine.
	abandoned, stopped bool
	// yieldUntil is when an abandoned run may be taken up again.
	yieldUntil time.Time
	resolved   bool
	// unmatched is set while no pipeline handles the event, and doubted once a step has failed on the machine's doubt.
	unmatched, doubted bool

	// ctx ends when this process leaves the run, and live also when the event ends.
	ctx, live     context.Context
	leave, finish context.CancelCauseFunc
	log           *slog.Logger
	// root is the trace's first span, and span the one that steps hang from now.
	root trace.SpanContext
	span trace.Span

	window, nominal window
	late            bool
	// tasks are the steps that have a goroutine, by name.
	tasks map[string]*task
}

// takeover is the leap in a run's revision when it is resumed. An earlier owner
// that is cut off, and goes on from memory, does not catch up with it.
const takeover = 1 << 20

func (m *machine) launch(record *RunRecord) {
	r := &run{machine: m, pipeline: m.pipelineFor(record), record: record.clone(), tasks: map[string]*task{}}
	progress := &r.record.Progress
	if r.savedRevision = progress.Revision; r.savedRevision > 0 {
		progress.Revision += takeover
	}
	r.ctx, r.leave = context.WithCancelCause(m.engine.ctx)
	r.live, r.finish = context.WithCancelCause(r.ctx)
	if r.unmatched = r.pipeline == nil; r.unmatched {
		r.pipeline = &Pipeline{Name: record.Pipeline}
	}
	m.runs[record.ID] = r
	r.follow(record)
	m.engine.work.Go(func() {
		m.engine.mu.Lock()
		defer m.engine.mu.Unlock()
		r.execute()
		r.leave(ErrShutdown)
		r.awaitTasks(func(*task) bool { return true })
		r.endSpan(true)
		r.stopped, m.active = true, time.Now()
		m.refresh()
	})
}

// overtakenBy reports whether the record holds another process's work. Revisions
// cannot tell that of two who each began the run, so the start that is stored wins.
func (r *run) overtakenBy(recorded *RunRecord) bool {
	theirs, ours := &recorded.Progress, &r.record.Progress
	return theirs.Revision > ours.Revision || recorded.started() && !theirs.Started.Equal(ours.Started)
}

func (r *run) abandon() {
	r.abandoned = true
	r.leave(ErrShutdown)
}

// follow takes in what others may have changed.
func (r *run) follow(view *RunRecord) {
	progress := r.record.Progress
	if boot := r.machine.base.Node.BootID; r.record.started() && progress.BootID == "" && boot != "" {
		// The run began before its Node could be read.
		progress.BootID = boot
		progress.Revision++
	}
	r.record = view.clone()
	r.record.Progress = progress
	switch {
	case view.Gone:
		r.finish(ErrLost)
	case !view.Live():
		r.finish(ErrWithdrawn)
	}
	r.updateWindow()
	for _, t := range r.tasks {
		t.updateDeadlines()
	}
}

// advance changes the run's progress, to be stored within the given time.
func (r *run) advance(within time.Duration, change func(*Progress)) {
	change(&r.record.Progress)
	r.record.Progress.Revision++
	r.machine.saveWithin(within)
	r.machine.refresh()
}

func (r *run) execute() {
	r.beginSpan()
	if r.unmatched && !r.awaitPipeline() {
		return
	}
	r.claim()
	r.resolve()
	progress := &r.record.Progress
	resumed := r.record.started()
	if !resumed && progress.Outcome != Failure && r.awaitStart() {
		r.announce("run started")
	} else if resumed && r.live.Err() == nil {
		r.restartBackground()
		if progress.State == StateRunning {
			// An adoption has to be stored before it is acted on.
			r.awaitSaved(r.live, time.Second)
			r.announce("run resumed")
		}
	}
	for r.ctx.Err() == nil {
		if progress.State != StateHeld {
			r.round()
		}
		if progress.State != StateHeld || !r.hold() {
			return
		}
	}
}

func (r *run) announce(message string) {
	args := []any{"effect", r.record.Event.Effect, "source", r.record.Event.Source}
	if deadline := r.record.Deadline(); !deadline.IsZero() {
		args = append(args, "deadline", deadline, "left", time.Until(deadline).Round(time.Second))
	}
	r.log.Info(message, args...)
	r.report(Report{Kind: RunStarted, Message: fmt.Sprintf("%s: %s, pipeline %s", r.record.Event.Type, message, r.pipeline.Name)})
}

// round takes the ordinary steps, unless their outcome is recorded, and then finally.
func (r *run) round() {
	if r.record.undecided() {
		outcome, message := r.takeSteps()
		r.awaitSureToLead(outcome)
		r.releaseHook()
		if r.ctx.Err() != nil {
			return
		}
		r.advance(soon, func(p *Progress) {
			p.State, p.Outcome, p.Message = StateRunning, outcome, clip(message, maxMessage)
			for i, s := range p.Steps {
				// An earlier process began the step, and it is too late to go on with it.
				if s.Outcome == Running && r.tasks[s.Name] == nil && r.live.Err() != nil {
					p.Steps[i].Outcome = Withdrawn
				}
			}
		})
	}
	r.takeFinally()
	if r.ctx.Err() != nil {
		return
	}
	state := StateFinished
	if r.live.Err() == nil && r.blocked() {
		state = StateHeld
	} else {
		r.stopEndless()
	}
	r.endSpan(false)
	now := r.machine.engine.now()
	r.advance(atOnce, func(p *Progress) { p.State, p.Finished = state, now })
	r.conclude()
}

// awaitSureToLead holds back bad news while another replica may have taken the
// run over, and done better. A leader that wakes from a freeze finds that out
// in a moment. One that is cut off cannot, so the wait is bounded.
func (r *run) awaitSureToLead(outcome Outcome) {
	if outcome == Success {
		return
	}
	patience := 2 * time.Second
	if outcome == Lost || outcome == Withdrawn {
		// No deadline presses on finally.
		patience = 20 * time.Second
	}
	until := time.Now().Add(patience)
	r.machine.await(r.ctx, func() (bool, time.Time) {
		now := time.Now()
		return r.machine.engine.sureToLead() || !now.Before(until), earlier(until, now.Add(leasePoll))
	})
}

func (r *run) conclude() {
	p := r.record.Progress
	took := p.Finished.Sub(cmp.Or(p.Opened, p.Finished))
	message := fmt.Sprintf("%s: pipeline %s ended in %s after %s", r.record.Event.Type, r.pipeline.Name, p.Outcome, took.Round(time.Millisecond))
	level, args := slog.LevelInfo, []any{"outcome", p.Outcome, "took", took.Round(time.Millisecond)}
	if p.Message != "" {
		message, args = message+": "+p.Message, append(args, "reason", p.Message)
	}
	if p.Outcome != Success && p.Outcome != Withdrawn {
		level = slog.LevelError
	}
	if p.State == StateHeld {
		message += "; the run is held until the event ends, or lastcall retry or lastcall restore"
		args = append(args, "held", true)
	}
	r.log.Log(r.ctx, level, "run finished", args...)
	r.report(Report{Kind: RunFinished, Message: message, Outcome: p.Outcome, Duration: took})
}

// interruption is the outcome of a run whose event ended or whose machine went.
func (r *run) interruption() (Outcome, string) {
	if errors.Is(context.Cause(r.live), ErrLost) {
		return Lost, ErrLost.Error()
	}
	return Withdrawn, r.record.Why
}

func (r *run) scope() Scope { return r.machine.scope(&r.record, r.pipeline) }

func (m *machine) scope(run *RunRecord, p *Pipeline) Scope {
	progress := run.Progress
	scope := Scope{
		Event: run.Event,
		Node:  m.base.Node,
		Run: RunInfo{
			ID: run.ID, Pipeline: p.Name, Outcome: cmp.Or(progress.Outcome, Running),
			Started: progress.Started, DryRun: m.engine.options.DryRun,
		},
		Steps: make(map[string]StepResult, len(p.Steps)+len(p.Finally)),
	}
	scope.Event.ID, scope.Event.Deadline = cmp.Or(run.Event.ID, run.ID), run.Deadline()
	if scope.Run.Outcome != Running {
		scope.Run.Error = progress.Message
	}
	if root := parseTrace(progress.Trace); root.IsValid() {
		scope.Run.TraceID = root.TraceID().String()
	}
	for _, steps := range [][]Step{p.Steps, p.Finally} {
		for i := range steps {
			scope.Steps[steps[i].Name] = StepResult{Outcome: Skipped}
		}
	}
	for _, step := range progress.Steps {
		scope.Steps[step.Name] = step.StepResult
	}
	return scope
}

func (r *run) report(report Report) {
	report.Scope = r.scope()
	r.machine.engine.observe(trace.ContextWithSpanContext(r.ctx, r.root), report)
}
