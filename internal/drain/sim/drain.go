package sim

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// drain plays a machine until the node is empty, the step's time is up, or nothing more can happen.
func (w *world) drain(d Drain) *result.Drain {
	w.pass(d.Start)
	m, end := w.start(d), policy.TimeUp(d.Deadlines)
	for {
		commands, wake := m.Advance(w.now)
		w.carryOut(commands)
		if len(w.events) > 0 {
			w.deliver(m)
			continue
		}
		if m.Done() {
			break
		}
		if len(w.timers) > 0 {
			wake = timeutil.Earlier(wake, w.timers[0].at)
		}
		wake = timeutil.Earlier(wake, end)
		if wake.IsZero() {
			break
		}
		w.pass(timeutil.Later(wake, w.now))
		w.deliver(m)
		if wake.Equal(end) {
			break
		}
	}
	var cause error
	if !m.Done() {
		cause = engine.ErrTimeout
	}
	w.carryOut(m.Stop(w.now, cause))
	return m.Result()
}

// start returns a machine that has seen the node's pods.
func (w *world) start(d Drain) *machine.Machine {
	w.playing = d
	w.now = d.Start
	w.events = nil
	objects := make([]*corev1.Pod, 0, len(w.pods))
	for _, p := range w.pods {
		if !p.gone {
			objects = append(objects, p.object)
			w.prepare(p)
		}
	}
	m := machine.New(d.Rules, view{w}, d.Start, d.Deadlines)
	m.Handle(w.now, machine.NodeChanged{Node: d.Node})
	w.carryOut(m.Handle(w.now, machine.PodsListed{Pods: objects, Current: true}))
	return m
}

func (w *world) prepare(p *pod) {
	rules, first := w.playing.Rules, p.forecast == nil
	p.forecast = &Pod{Profile: rules.Profile(p.object), Workload: p.workload, Ready: p.replicas.readyAtFirst, Timing: p.timing}
	p.forecast.Own = rules.Own != nil && rules.Own(p.object)
	for _, b := range p.budgets {
		p.forecast.Budgets = append(p.forecast.Budgets, b.original)
	}
	if deleted := p.object.DeletionTimestamp; first && deleted != nil {
		w.exit(p, deleted.Time)
	} else if first {
		w.complete(p)
	}
}

func (w *world) deliver(m *machine.Machine) {
	for i := 0; i < len(w.events); i++ {
		w.carryOut(m.Handle(w.now, w.events[i]))
	}
	w.events = w.events[:0]
}

func (w *world) carryOut(commands []machine.Command) {
	for _, command := range commands {
		switch c := command.(type) {
		case machine.SetLeaving:
			w.indexes[c.Pod.Namespace].SetLeaving(c.Pod.UID, c.Leaving)
		case machine.Queue:
			w.tell(machine.Turn{UID: c.Pod.UID})
		case machine.Send:
			w.serve(c.Request)
		case machine.LeaveBalancers:
			// Each node is judged as if it alone were lost.
			w.tell(machine.BalancersAnswered{Left: true, Labelled: !w.playing.Node.OutOfBalancers})
		case machine.ReadHistory:
			w.tell(w.stopTimes())
		case machine.Warn:
			w.byUID[c.Pod.UID].forecast.Warned = true
			w.tell(machine.Warned{})
		case machine.TakeSteps:
			w.takeSteps(c)
		case machine.Entered:
			w.entered(w.byUID[c.Pod.Object.UID], c.Stage)
		case machine.Report:
			w.note(c)
		}
	}
}

func (w *world) stopTimes() machine.HistoryRead {
	stops := machine.HistoryRead{}
	for _, p := range w.pods {
		stops[p.workload] = p.timing.Stop
	}
	return stops
}

func (w *world) entered(p *pod, stage machine.StageName) {
	switch stage {
	case machine.Outlasting:
		p.forecast.Outlasts = true
	case machine.Completing:
		p.forecast.Completes = true
	case machine.LeavingBalancers:
		p.forecast.AwaitsBalancers = true
	case machine.Unrequested:
		// A remover asks for every pod at once, and never gives up.
		const never = 365 * 24 * time.Hour
		w.tell(machine.EvictionRequested{UID: p.object.UID, Since: w.now, Last: w.now.Add(never), Until: w.playing.Rules.HoldUntil(p.object, w.now, nil)})
	}
}

func (w *world) note(r machine.Report) {
	switch r.What {
	case machine.Malformed:
		p := w.byUID[r.Pod.Object.UID].forecast
		p.Faults = append(p.Faults, r.Err)
	case machine.Signalled:
		w.byUID[r.Pod.Object.UID].forecast.Forced = r.Pod.Fate == result.Forced
	}
}

func (w *world) takeSteps(c machine.TakeSteps) {
	p := w.byUID[c.Pod.UID]
	steps, takes := Steps{Steps: c.Steps, Start: w.now, Deadline: c.Deadline}, p.timing.Steps
	if takes == 0 {
		seen := placement.PodOf(c.Pod)
		seen.Deadline = c.Deadline
		steps.Plans = w.playing.PlanSteps(seen, c.Steps, w.now)
	}
	for _, plan := range steps.Plans {
		takes = max(takes, plan.Starts+plan.Gets)
	}
	p.forecast.Steps = steps
	w.at(timeutil.Earlier(w.now.Add(takes), c.Deadline), func() { w.tell(machine.StepsEnded{UID: c.Pod.UID}) })
}

// view is a [machine.View] whose watches have their lists from the start, and whose queues are empty.
type view struct{ *world }

var exact = machine.List{Listed: true, Exact: true}

func (v view) Services(pod *corev1.Pod, since, now time.Time) machine.Services {
	seen := machine.Services{Endpoints: exact, Routing: exact}
	if index := v.indexes[pod.Namespace]; index != nil {
		seen.Membership = index.Membership(pod, since, now)
	}
	return seen
}

func (v view) Down(service types.NamespacedName, except func(services.Endpoint) bool) bool {
	return v.indexes[service.Namespace].Down(service.Name, except)
}

func (v view) Budgets(pod *corev1.Pod) (budgets.Advice, machine.List) {
	return v.byUID[pod.UID].advice(), exact
}

func (v view) Extensions() (services.Extensions, machine.List) { return v.snapshot.Extensions, exact }
func (v view) Balancers() (services.Balancers, machine.List)   { return v.snapshot.Balancers, exact }
func (v view) Warning() policy.Warning                         { return v.playing.Warning }
func (view) EvictionsHang(*corev1.Pod) bool                    { return false }
func (view) QueueFits(time.Time, int, time.Duration) bool      { return true }
