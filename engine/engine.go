package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Options set up an [Engine]. Role, Pipelines and Store are required.
type Options struct {
	Role      Role
	Pipelines []*Pipeline
	Store     Store
	// EventTypes are those that the configuration declares, each with its usual effect.
	EventTypes map[EventType]Effect
	// Installation tells a controller from others in the cluster. Its replicas share it.
	Installation string
	// DryRun makes steps say what they would do. The stored records are neither read nor written.
	DryRun bool
	Log    *slog.Logger
	Tracer trace.Tracer
	// ReuseSpan returns a context in which the next root span gets the given
	// ids. It lets a resumed run end the span that a crashed process began.
	ReuseSpan func(context.Context, trace.SpanContext) context.Context
	// Observe must not block or call the Engine.
	Observe func(context.Context, Report)
	// Resolve looks up what a notice leaves out: its Deadline, Group and
	// Attributes. It is called beside the first steps, and retried like one.
	Resolve func(context.Context, Event, *Pipeline) (Event, error)
	// LeaseValid, if set, is false while another replica may have taken over.
	// New events are handled meanwhile, but no recorded run is resumed, no slot
	// is given out, and a run that has not succeeded waits a little before it says so.
	LeaseValid func() bool
	// Limiter, if set, is asked before a run starts that is [Pipeline.Voluntary].
	Limiter Limiter
	// Previous is the Engine that this one replaces, whose Wait has returned. The runs that
	// it finished for machines with no Node are in no store, and would otherwise be repeated.
	Previous *Engine
}

// Engine runs pipelines for the events that it is told of as a [Sink], and
// resumes those in the store. A controller has one for each term as leader.
type Engine struct {
	policy
	options Options
	ctx     context.Context
	// writes outlasts ctx by a moment, for the last state of each run.
	writes     context.Context
	stopWrites context.CancelFunc
	work       sync.WaitGroup

	// mu guards everything below, and every machine and run. Nothing that can wait is done under it.
	mu       sync.Mutex
	machines map[string]*machine
	slots    slots
	clock    time.Time
	// takingSteps counts the runs that are in a round.
	takingSteps int
}

var _ Sink = (*Engine)(nil)

// Start resumes the recorded runs and takes events until ctx ends. A
// controller's store must be filled by then, so that every slot is counted.
func Start(ctx context.Context, options Options) *Engine {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Tracer == nil {
		options.Tracer = noop.Tracer{}
	}
	if options.DryRun {
		options.Store = newScratchStore(options.Store)
	}
	e := &Engine{options: options, machines: map[string]*machine{}, slots: newSlots()}
	e.policy = options.policy()
	e.writes, e.stopWrites = context.WithCancel(context.WithoutCancel(ctx))
	// Whatever ended ctx, steps are to see it as a shutdown.
	var shutDown context.CancelCauseFunc
	e.ctx, shutDown = context.WithCancelCause(context.WithoutCancel(ctx))
	e.work.Go(func() {
		<-ctx.Done()
		e.mu.Lock()
		defer e.mu.Unlock()
		shutDown(ErrShutdown)
	})

	// Runs cannot ask for a slot until the lock is released, and all are counted.
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, instance := range options.Store.Instances() {
		e.machine(instance).refresh()
	}
	if options.Previous != nil {
		e.inherit(options.Previous)
		// Otherwise each Engine would keep all before it in memory.
		e.options.Previous = nil
	}
	return e
}

// inherit takes over the finished runs that only the previous Engine's memory has.
// The notice of an unfinished one was not acknowledged, so it comes again.
func (e *Engine) inherit(previous *Engine) {
	previous.mu.Lock()
	defer previous.mu.Unlock()
	for _, old := range previous.machines {
		if _, stored := e.options.Store.Get(old.instance); !stored {
			m := e.machine(old.instance)
			m.base.Record.Runs = slices.DeleteFunc(old.view.clone().Runs, func(r RunRecord) bool { return !r.finished() })
			m.active = old.active
			m.refresh()
		}
	}
}

// Wait returns once the context has ended, every step has stopped, and the
// records are written or a short time for that has passed. Unfinished runs are
// left for the next Engine, without their finally steps.
func (e *Engine) Wait() {
	const lastWrites = 3 * time.Second
	<-e.ctx.Done()
	giveUp := time.AfterFunc(lastWrites, e.stopWrites)
	defer giveUp.Stop()
	e.work.Wait()
	e.stopWrites()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, m := range e.machines {
		m.wakeAt(time.Time{})
	}
}

// Finish is for a process on the machine itself that is told to stop. If the
// machine is shutting down, or a run's hard deadline is near, no next process
// will come: Finish then returns once those runs have had their finally steps.
func (e *Engine) Finish(shuttingDown bool) {
	// Together these fit in a pod's default grace period.
	const near, forSteps, forFinally = 30 * time.Second, 20 * time.Second, 5 * time.Second
	e.mu.Lock()
	defer e.mu.Unlock()
	stepsEnd := time.Now().Add(forSteps)
	end := stepsEnd.Add(forFinally)
	var last []*run
	for _, m := range e.machines {
		for _, r := range m.runs {
			if r.record.Progress.State == StateRunning && !r.exited && (shuttingDown || r.deadlineWithin(near)) {
				r.log.Info("the machine is about to go, so the run is finished first")
				r.window.steps, r.window.end = timeutil.Earlier(r.window.steps, stepsEnd), timeutil.Earlier(r.window.end, end)
				last = append(last, r)
			}
		}
	}
	for _, r := range last {
		r.machine.refresh()
		r.machine.await(e.ctx, func() (bool, time.Time) { return r.exited || r.record.Progress.State != StateRunning, end })
	}
}

// Changed tells the Engine that the store has news of an instance's Node.
func (e *Engine) Changed(instance string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	if e.machines[e.key(instance)] == nil {
		if stored, _ := e.options.Store.Get(instance); len(stored.Record.Runs)+len(stored.Record.Undo) == 0 {
			return
		}
	}
	e.machine(instance).refresh()
}

// Runs counts this Engine's unfinished runs by [RunState].
func (e *Engine) Runs() map[string]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	counts := map[string]int{string(StateWaiting): 0, string(StateRunning): 0, string(StateHeld): 0}
	for _, m := range e.machines {
		for _, r := range m.runs {
			if state := r.record.Progress.State; state != "" && state != StateFinished && !r.exited {
				counts[string(state)]++
			}
		}
	}
	return counts
}

// Busy reports whether any run is doing more than wait, or waits with a deadline that is near.
func (e *Engine) Busy() bool {
	// This covers a spot notice.
	const near = 3 * time.Minute
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, m := range e.machines {
		for _, r := range m.runs {
			if r.record.Progress.State == StateRunning && !r.exited && (!r.idle() || r.deadlineWithin(near)) {
				return true
			}
		}
	}
	return false
}

// key puts all of an agent's events on its one machine, whatever its source calls it.
func (e *Engine) key(instance string) string {
	if e.role == Agent {
		return ""
	}
	return instance
}

func (e *Engine) machine(instance string) *machine {
	m := e.machines[e.key(instance)]
	if m == nil {
		m = &machine{engine: e, instance: instance, runs: map[string]*run{}, released: map[string]releasedRun{}, changed: make(chan struct{})}
		e.machines[e.key(instance)] = m
		m.load()
		m.compose()
	}
	return m
}

// now never repeats itself, so that it orders what the Engine is told.
func (e *Engine) now() time.Time {
	now := time.Now().UTC()
	if !now.After(e.clock) && e.clock.Sub(now) < time.Second {
		now = e.clock.Add(time.Nanosecond)
	}
	e.clock = now
	return now
}

func (e *Engine) observe(ctx context.Context, report Report) {
	if e.options.Observe != nil {
		report.Steps = nil
		e.options.Observe(ctx, report)
	}
}

func (e *Engine) leaseValid() bool { return e.options.LeaseValid == nil || e.options.LeaseValid() }

// goLocked starts work that has the lock except while it waits.
func (e *Engine) goLocked(work func()) {
	e.work.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		work()
	})
}

// unlocked runs a function that may wait, from code that has the lock.
func (e *Engine) unlocked(wait func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	wait()
}
