// Package machine makes a drain's decisions. It takes the time and an event, and returns commands and the time to wake.
// It has no client, clock, log or goroutine, so that the live drain and the simulation can both drive it.
//
// Each pod is in one stage. A stage decides what the pod does next: it goes on to another stage,
// has a request sent, or waits for a reason until a time.
package machine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// linger is how long a drain stays after its list, for a pod that the scheduler placed just before the cordon.
const linger = 250 * time.Millisecond

// Machine is one attempt at emptying a node. A zero time, wherever it stands, means never.
type Machine struct {
	rules   *policy.Rules
	evictor evictor
	view    View
	// now is the time of the present call, and commands are what it will return.
	now      time.Time
	commands []Command

	result   result.Drain
	pods     []*pod
	byUID    map[types.UID]*pod
	list     list
	node     node
	waves    waves
	watches  watches
	warnings warnings
	outages  outages

	balancers balancers
}

// New starts a drain that began at the given time, which may be that of an earlier attempt.
func New(rules *policy.Rules, view View, started time.Time, deadlines engine.Deadlines) *Machine {
	m := &Machine{rules: rules, evictor: evictors[rules.Evictor], view: view, byUID: map[types.UID]*pod{}}
	m.result.Started = started
	for _, wave := range rules.Waves {
		m.result.Waves = append(m.result.Waves, wave.Name)
	}
	m.waves.schedule = policy.NewSchedule(started, len(rules.Waves))
	m.waves.schedule.SetDeadlines(deadlines, rules, started)
	return m
}

// Handle takes in an event. The commands of any call must be carried out before the next, which reuses their slice.
// [Machine.Advance] must follow the last event.
func (m *Machine) Handle(now time.Time, event Event) []Command {
	m.begin(now)
	event.applyTo(m)
	return m.commands
}

// Advance does what is due. It must be called again at the time that it returns, or when the [View] changes.
func (m *Machine) Advance(now time.Time) (commands []Command, wake time.Time) {
	m.begin(now)
	if m.result.Listed.IsZero() {
		return nil, time.Time{}
	}
	for _, p := range m.pods {
		m.followTermination(p)
		m.noticeAbandonment(p)
		// One that is queued looks when its turn comes.
		if p.Pending() && p.request.state == idle {
			m.lookAtServices(p)
		}
	}
	m.warnPods()
	m.leaveBalancers()
	m.openWaves()
	// A pod that stays for the others' sake, may open the next wave.
	for opened := true; opened; opened = m.openWaves() {
		for _, p := range m.pods {
			m.advance(p)
		}
	}
	m.findOutages()
	m.result.AwaitsBalancers = false
	if m.empty() {
		m.confirmList()
		_, m.result.AwaitsBalancers = m.balancersWait()
	}
	return m.commands, m.wake()
}

// Done reports whether the node is empty, and gets no more traffic.
func (m *Machine) Done() bool { return m.empty() && m.list.current && !m.result.AwaitsBalancers }

// Stop gives each remaining pod its fate, and puts those that stay back in service. The cause is nil for a machine that is done.
func (m *Machine) Stop(now time.Time, cause error) []Command {
	m.begin(now)
	for _, p := range m.pods {
		m.giveUp(p)
	}
	m.findOutages()
	m.harmAtStop(cause)
	m.result.AwaitsBalancers = false
	for _, p := range m.pods {
		p.Replacement = m.replacementTime(p)
		m.setLeaving(p, false)
		if m.mustPutBack(p) {
			m.issue(Send{m.requestFor(p, PutBack)})
		}
	}
	return m.commands
}

// KnowsServices reports whether it is known what routes to each pod, so that one which left now would have its harm told.
func (m *Machine) KnowsServices() bool {
	unknown := func(p *pod) bool {
		list := p.services.Endpoints
		return p.Pending() && placement.Ready(p.Object) && !list.Listed && list.Err == nil
	}
	return !m.result.Listed.IsZero() && !slices.ContainsFunc(m.pods, unknown)
}

// Result is what has happened so far. It changes with each call.
func (m *Machine) Result() *result.Drain { return &m.result }

// Needs is the time that the waves would like for the pods which the machine has looked at.
func (m *Machine) Needs() time.Duration { return m.waves.schedule.Needs() }

func (m *Machine) begin(now time.Time) {
	m.now = now
	// A command that stayed in the array would keep its version of a pod in memory.
	clear(m.commands)
	m.commands = m.commands[:0]
}

func (m *Machine) issue(command Command) { m.commands = append(m.commands, command) }

// advance has one pod do what is due.
func (m *Machine) advance(p *pod) {
	if p.done() {
		return
	}
	switch p.request.state {
	case accepted:
		m.confirm(p)
	case queued:
		m.reviewQueued(p)
	}
	if p.request.state != idle {
		return
	}
	if d := m.decide(p); d.op != none {
		m.queue(p)
	}
}

// decide takes a pod through its stages until one has it wait or has a request for it.
func (m *Machine) decide(p *pod) decision {
	for {
		p.stage.observe(m, p)
		d := p.stage.decide(m, p)
		if d.next == nil {
			m.note(p, d)
			return d
		}
		m.enter(p, d.next)
	}
}

// enter moves a pod to a stage, and drops what belonged to the last.
func (m *Machine) enter(p *pod, next stage) {
	m.dequeue(p)
	changed := p.stage == nil || p.stage.name() != next.name()
	if _, is := next.(serving); is && p.stage.name() != Settling && p.stage.name() != LeavingBalancers {
		p.services.freed = m.now
	}
	p.stage = next
	p.until = time.Time{}
	if changed {
		m.issue(Entered{&p.Pod, next.name()})
	}
}

// note keeps why a pod waits and until when. The alarm, the progress line and the step's error all come from that.
func (m *Machine) note(p *pod, d decision) {
	p.Reason = d.reason
	p.until = d.until
	if d.op != none {
		p.Reason = p.reasonWhileRequesting()
	}
	if d.blocker.Kind != "" {
		m.block(p, d.blocker)
	}
	if d.cannotSettle != nil {
		m.issue(Report{What: CannotSettle, Err: d.cannotSettle})
		if !p.services.Endpoints.Listed && !p.profile.ServesOn && p.profile.Stop.Sleep == 0 {
			m.harm(result.ServicesUnknown)
		}
	}
}

// empty reports whether nothing is left to wait for, as far as the list of pods shows.
func (m *Machine) empty() bool {
	return m.reached(m.lingersUntil()) && !m.awaitsWarnings()
}

// lingersUntil is zero while a pod is awaited.
func (m *Machine) lingersUntil() time.Time {
	if m.result.Listed.IsZero() {
		return time.Time{}
	}
	for _, p := range m.pods {
		requested := m.node.State.Dead() && p.Fate != ""
		if !p.done() && !requested {
			return time.Time{}
		}
	}
	return m.result.Listed.Add(linger)
}

// wake is the end of the first wait that has one.
func (m *Machine) wake() time.Time {
	balancersBy, _ := m.balancersWait()
	wake := m.soonest(m.lingersUntil(), m.nextWaveBy(), m.balancers.wake, balancersBy)
	if m.awaitsWarnings() {
		wake = m.soonest(wake, m.warnings.until)
	}
	for _, p := range m.pods {
		if !p.done() {
			wake = m.soonest(wake, p.until, p.hold.lapses)
		}
	}
	return wake
}

func (m *Machine) nodeIsAlive() bool { return m.node.State == policy.NodeAlive }

func (m *Machine) reached(at time.Time) bool { return !at.IsZero() && !at.After(m.now) }

// soonest is the first of the times that are still to come.
func (m *Machine) soonest(times ...time.Time) (first time.Time) {
	for _, at := range times {
		if at.After(m.now) {
			first = timeutil.Earlier(first, at)
		}
	}
	return first
}
