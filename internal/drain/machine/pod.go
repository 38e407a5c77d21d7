package machine

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// pod is one UID's way off the node. It has what outlasts a stage.
type pod struct {
	result.Pod
	profile policy.Profile
	stage   stage
	// until is the end of its present wait.
	until time.Time
	// since is when nothing but its Services and its budget kept it any more.
	since time.Time
	// deleted is when its first deletion was made, by the API server's clock.
	deleted time.Time
	// running is its last version before that, or zero if it was never seen so.
	running version
	// stepsRunning is set until its steps have ended, which may be after their stage.
	stepsRunning bool

	services podServices
	request  request
	retry    retry
	writes   writes
	warning  warning
	hold     hold
	surge    surge
}

// version is what the machine keeps of an earlier object, since a controller drains thousands of pods at once.
type version struct {
	resourceVersion          string
	readiness                policy.Readiness
	mayGetTraffic, evictable bool
}

func versionOf(object *corev1.Pod) version {
	return version{object.ResourceVersion, policy.ReadinessOf(object), policy.MayGetTraffic(object), policy.Evictable(object)}
}

// StageName is a word in docs/architecture.md's diagram.
type StageName string

// stage is one part of a pod's way off the node.
type stage interface {
	name() StageName
	// observe brings the stage up to date, and issues the commands that follow from being in it.
	// It is called ahead of each decision, and so also right after the pod has entered the stage.
	observe(m *Machine, p *pod)
	// decide changes nothing.
	decide(m *Machine, p *pod) decision
}

// stateless is for a stage that has nothing to observe.
type stateless struct{}

func (stateless) observe(*Machine, *pod) {}

// decision is one of three things: the next stage, a request, or a wait. Make it with [enter], [Machine.send] or [wait].
type decision struct {
	next stage

	op Op
	// cannotSettle is why a pod is removed without regard to its Services.
	cannotSettle error

	reason result.Reason
	// until is the first time at which the decision may change although nothing else has.
	until time.Time
	// blocker is set if the reason is [result.Blocked], and there is news of what blocks the pod.
	blocker result.Blocker
}

func enter(next stage) decision { return decision{next: next} }

func wait(reason result.Reason, until time.Time) decision {
	return decision{reason: reason, until: until}
}

func (p *pod) done() bool {
	_, is := p.stage.(done)
	return is
}

func (m *Machine) deadlines(p *pod) policy.Deadlines {
	d := m.waves.schedule.For(&p.profile)
	if m.leftItsWave(p) {
		return d.WithAllTime()
	}
	return d
}

// signalBy is when the pod's Services stop counting. One that has waited for something else until then still gets to settle.
func (m *Machine) signalBy(p *pod) time.Time {
	d := m.deadlines(p)
	by := d.SignalBy()
	if by.IsZero() {
		return by
	}
	if p.services.keptLong {
		by = timeutil.Later(by, d.KeepUntil(m.seenStop(p)))
	}
	settled := p.services.freed.Add(min(p.Settling.SetAside(), policy.LongestUnbroken))
	if p.services.freed.IsZero() || !settled.After(by) {
		return by
	}
	return timeutil.Later(by, timeutil.Earlier(settled, d.Latest()))
}

// stepsBy is the pod's own deadline, which leaves it its grace period, or its time to settle within a remover's hold.
func (m *Machine) stepsBy(p *pod) time.Time {
	return timeutil.Earlier(m.deadlines(p).StepsBy(), p.hold.stepsBy(p.profile.Stop.Settling))
}

// block records what keeps a pod on the node, and tells of it when it is of a new kind.
func (m *Machine) block(p *pod, by result.Blocker) {
	news := by.Kind != p.Blocked.By.Kind
	p.Blocked.By = by
	p.Blocked.Unready = by.Kind == result.ByBudget && !placement.Ready(p.Object) && !policy.TakenOut(p.Object)
	if !p.isBlocked() {
		p.Blocked.Since = m.now
	}
	if news {
		m.issue(Report{What: Blocked, Pod: &p.Pod})
	}
}

func (m *Machine) unblock(p *pod) {
	if p.isBlocked() {
		p.Blocked.Total += m.now.Sub(p.Blocked.Since)
		p.Blocked.Since = time.Time{}
	}
}

func (p *pod) isBlocked() bool { return !p.Blocked.Since.IsZero() }

// refusedByBudget reports whether a budget is the last thing that blocked the pod.
func (p *pod) refusedByBudget() bool { return p.Blocked.By.Kind == result.ByBudget }
