package testcmd

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// traceID stands in for the id that a real run would get.
const traceID = "0123456789abcdef0123456789abcdef"

// run is what the engine did with a case's event.
type run struct {
	// pipeline is nil if none matched.
	pipeline    *engine.Pipeline
	startsAfter time.Duration
	outcome     engine.Outcome
	reason      string
	held        bool
	// steps are those that were not skipped, in the pipeline's order, with each pod's after their drain.
	steps []stepRun
}

type stepRun struct {
	name string
	// pod is NAMESPACE/NAME in a step under eachPod.
	pod      string
	action   *engine.Action
	outcome  engine.Outcome
	reason   string
	attempts int
	settings engine.Settings
}

func (s stepRun) title() string {
	if s.pod != "" {
		return s.name + " for " + s.pod
	}
	return s.name
}

// rehearsal puts one case through the real engine, with stubs for the actions.
type rehearsal struct {
	*testCase
	outside func(work func())
	over    chan struct{}

	mu       sync.Mutex
	result   run
	pipeline string
	steps    map[[2]string]stepRun
}

func rehearse(ctx context.Context, config *pipelines.Config, c *testCase) (result run) {
	inVirtualTime(c.start(), func(outside func(func())) {
		r := &rehearsal{testCase: c, outside: outside, over: make(chan struct{}, 1), steps: map[[2]string]stepRun{}}
		// The virtual clock does not move while anything waits on a context from outside it.
		ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
		event, node := c.scene(config)
		e := engine.Start(ctx, engine.Options{
			Role: config.Role, EventTypes: config.EventTypes, Pipelines: r.stubbed(config.Pipelines), Store: &store{node: node}, Observe: r.observe,
		})
		e.Notify(event)
		if c.WithdrawAfter != nil {
			defer time.AfterFunc(*c.WithdrawAfter, func() { e.Withdraw(event) }).Stop()
		}
		<-r.over
		settle()
		result = r.summary(config.Pipelines)
		result.held = e.Runs()[string(engine.StateHeld)] > 0
		stop()
		e.Wait()
	})
	return result
}

func (r *rehearsal) observe(_ context.Context, report engine.Report) {
	if report.Kind == engine.StepFinished {
		r.note(report.Step, report.Pod, func(s *stepRun) { s.outcome, s.reason = report.Outcome, report.Message })
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch report.Kind {
	case engine.RunStarted:
		r.result.startsAfter = time.Since(r.start()).Round(time.Millisecond)
	case engine.RunFinished, engine.EventUnmatched:
		r.pipeline, r.result.outcome, r.result.reason = report.Run.Pipeline, report.Outcome, report.Run.Error
		timeutil.Wake(r.over)
	}
}

func (r *rehearsal) note(step string, pod *engine.Pod, change func(*stepRun)) {
	key := [2]string{step}
	if pod != nil {
		key[1] = pod.Namespace + "/" + pod.Name
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.steps[key]
	change(&s)
	r.steps[key] = s
}

func (r *rehearsal) summary(all []*engine.Pipeline) run {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := r.result
	i := slices.IndexFunc(all, func(p *engine.Pipeline) bool { return p.Name == r.pipeline })
	if i < 0 {
		return result
	}
	result.pipeline = all[i]
	add := func(step engine.Step, pod string) {
		if s, began := r.steps[[2]string{step.Name, pod}]; began && s.outcome != engine.Skipped {
			s.name, s.pod, s.action = step.Name, pod, step.Action
			result.steps = append(result.steps, s)
		}
	}
	for _, step := range slices.Concat(all[i].Steps, all[i].Finally) {
		add(step, "")
		for _, pod := range r.Pods {
			for _, inner := range step.EachPod {
				add(inner, pod.title())
			}
		}
	}
	return result
}

func (r *rehearsal) stubbed(all []*engine.Pipeline) (copies []*engine.Pipeline) {
	for _, original := range all {
		p := *original
		p.Steps, p.Finally = r.stubSteps(p.Steps), r.stubSteps(p.Finally)
		copies = append(copies, &p)
	}
	return copies
}
