package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file has the stages by which a pod leaves its Services. Each ends in a request, which request.go sends.

// The stages of this file.
const (
	Serving     StageName = "serving"
	KeptServing StageName = "keptServing"
	Settling    StageName = "settling"
)

const (
	// listPatience is how long a pod waits to learn its Services and its budget.
	listPatience = 10 * time.Second
	// throttledListPatience is longer, since the list will come, and an eviction would only queue ahead of it.
	throttledListPatience = 30 * time.Second
)

// ErrNoAnswer is the cause of a request or a list that has taken too long.
var ErrNoAnswer = errors.New("the API server does not answer")

// inService is for the stages of a pod that has had its steps, and that this drain has not taken out of service.
type inService struct{}

// observe finds a pod that an earlier attempt has taken out, or another run, or a request whose reply was lost.
func (inService) observe(m *Machine, p *pod) {
	// Just after a pod is put back, the watch still shows it as out of service.
	outdated := p.Object.ResourceVersion == p.writes.replacedVersion || m.now.Before(p.retry.pausedUntil)
	if policy.TakenOut(p.Object) && !outdated {
		m.startSettling(p)
		p.stage.observe(m, p)
	}
}

// serving is a pod that only its Services keep.
type serving struct {
	inService
	// unblocked is set if it comes from being blocked.
	unblocked time.Time
}

func (serving) name() StageName { return Serving }

func (s serving) observe(m *Machine, p *pod) {
	if p.since.IsZero() {
		p.since = m.now
		m.lookAtServices(p)
	}
	if !m.evictor.hearsRefusals && m.maySurge(p) {
		m.watchBudgets(p)
	}
	s.inService.observe(m, p)
}

func (s serving) decide(m *Machine, p *pod) decision {
	if d, waits := m.awaitTurn(p); waits {
		return d
	}
	if d, waits := m.awaitWarning(p); waits {
		return d
	}
	if _, waits := m.awaitUnblocking(p); waits {
		return enter(blocked{})
	}
	if !m.nodeIsAlive() {
		return m.remove(p)
	}
	if d, waits := m.awaitBudgetList(p); waits {
		return d
	}
	if d, asks := m.awaitSurge(p); asks {
		return d
	}
	if _, waits := m.awaitOtherPods(p); waits {
		return enter(outlasting{})
	}
	if d, waits := m.awaitExtensions(p); waits {
		return d
	}
	if !placement.Ready(p.Object) {
		return m.remove(p)
	}
	signalBy := m.signalBy(p)
	if m.reached(signalBy) {
		return s.leaveAtOnce(m, p)
	}
	d := s.leaveServices(m, p)
	d.until = m.soonest(d.until, signalBy)
	return d
}

// leaveAtOnce gives the list of Services a moment, since only one from before the eviction shows that the pod takes its Service down.
func (serving) leaveAtOnce(m *Machine, p *pod) decision {
	list, until := p.services.Endpoints, p.since.Add(policy.Lead/2)
	if list.Listed || list.Err != nil || m.reached(until) {
		return m.remove(p)
	}
	return wait(result.ForRequest, until)
}

func (s serving) leaveServices(m *Machine, p *pod) decision {
	member := p.services
	// The replacement that has opened a budget may not be in the slices yet.
	replacementShown := s.unblocked.Add(services.Proven)
	lacksReplacement := len(member.Last) > 0 && !p.Times.Kept.IsZero() && !m.mustForce(p)
	switch {
	case !member.Endpoints.Listed:
		return m.awaitList(p, member.Endpoints, "EndpointSlices")
	case lacksReplacement && replacementShown.After(m.now):
		return wait(p.reasonWhileRequesting(), replacementShown)
	case m.rules.KeepServing > 0 && member.Reliable.After(m.now):
		return wait(result.ForRequest, member.Reliable)
	case len(member.Shared) > 0 && !member.Routing.Listed && (p.Settling.Time > 0 || m.rules.LeaveLoadBalancers > p.profile.Stop.Sleep):
		return m.awaitList(p, member.Routing, "Services")
	}
	if _, waits := m.awaitBalancers(p); waits {
		return enter(leavingBalancers{since: m.now})
	}
	if p.Settling.Time == 0 {
		return m.remove(p)
	}
	return m.takeOut(p)
}

// takeOut waits for the list of budgets, since a pod that is unready is evicted without a debit.
func (m *Machine) takeOut(p *pod) decision {
	if _, list := m.view.Budgets(p.Object); !list.Listed {
		return m.awaitList(p, list, "PodDisruptionBudgets")
	}
	return m.send(p, TakeOut)
}

// awaitList has a pod wait for a watch's first list, or go without it.
func (m *Machine) awaitList(p *pod, list List, what string) decision {
	if p.profile.Settle == 0 && m.rules.KeepServing == 0 {
		// Only the report of harm wants the list.
		if until := p.since.Add(time.Second); list.Err == nil && !m.reached(until) {
			return wait(p.reasonWhileRequesting(), until)
		}
		return m.remove(p)
	}
	until := p.since.Add(listPatience)
	if apierrors.IsTooManyRequests(list.Err) {
		until = p.since.Add(throttledListPatience)
	}
	if !apierrors.IsForbidden(list.Err) && !m.reached(until) {
		return wait(p.reasonWhileRequesting(), until)
	}
	d := m.remove(p)
	d.cannotSettle = fmt.Errorf("listing the %s of namespace %s: %w", what, p.Object.Namespace, cmp.Or(list.Err, ErrNoAnswer))
	return d
}

// keptServing is a Service's last ready pod, which waits for a replacement. It gets there when its request finds or starts one.
type keptServing struct {
	inService
	awaited []string
	since   time.Time
	// recheck is set while the replacement does not exist, since a quota may refuse it.
	recheck time.Time
}

func (keptServing) name() StageName { return KeptServing }

func (s keptServing) observe(m *Machine, p *pod) {
	p.services.keptLong = p.services.keptLong || m.reached(s.since.Add(services.Proven))
	if m.reached(m.historyDue(p)) {
		m.watches.historyAsked = true
		m.issue(ReadHistory{})
	}
	s.inService.observe(m, p)
}

func (s keptServing) decide(m *Machine, p *pod) decision {
	stillLast := slices.ContainsFunc(p.services.Last, func(name string) bool { return slices.Contains(s.awaited, name) })
	until := m.keepUntil(p)
	if !stillLast || !m.nodeIsAlive() || m.reached(until) || m.reached(s.recheck) {
		return enter(serving{})
	}
	return wait(result.KeptServing, m.soonest(until, s.since.Add(services.Proven), s.recheck, m.historyDue(p)))
}

// historyDue is when to find out whether a pod may wait longer than its grace period suggests. Few wait that long, and the history is large.
func (m *Machine) historyDue(p *pod) time.Time {
	if m.watches.historyAsked || p.profile.Stop.Default || !m.waves.schedule.CutsGrace() {
		return time.Time{}
	}
	return m.deadlines(p).KeepUntil(0).Add(-listPatience)
}

// seenStop is how long the pod's workload last took to stop, if that is known.
func (m *Machine) seenStop(p *pod) time.Duration {
	if len(m.watches.stops) == 0 {
		return 0
	}
	return m.watches.stops[p.Workload()]
}

// keepUntil is when a pod stops waiting for a replacement, or would if it began now.
func (m *Machine) keepUntil(p *pod) time.Time {
	until := timeutil.Earlier(p.Times.Kept, m.now).Add(m.rules.KeepServing)
	until = timeutil.Earlier(until, m.deadlines(p).KeepUntil(m.seenStop(p)))
	return timeutil.Earlier(until, p.hold.until)
}

// lastOf names the Services that would keep the pod if they had a replacement on its way.
func (m *Machine) lastOf(p *pod) []string {
	if len(p.services.Last) == 0 || p.isOut() || !m.nodeIsAlive() || m.reached(m.keepUntil(p)) {
		return nil
	}
	return p.services.Last
}

// settling is a pod that is out of service, and goes on serving until the proxies have noticed.
type settling struct {
	// takenOut is the latest time, since the kubelet may put the pod back. unlisted is when the slices showed that.
	takenOut, unlisted time.Time
	// refused is set if the pod cannot be evicted after all.
	refused bool
}

func (m *Machine) startSettling(p *pod) {
	p.Times.Out = timeutil.Earlier(p.Times.Out, m.now)
	p.since = cmp.Or(p.since, m.now)
	p.writes.touched = true
	m.watchBudgets(p)
	m.enter(p, &settling{takenOut: m.now})
}

func (p *pod) isOut() bool { return !p.Times.Out.IsZero() }

// isPutBack reports whether a pod that was taken out was last seen in service again, and not just from before that write.
func (p *pod) isPutBack() bool {
	return p.running.mayGetTraffic && p.running.resourceVersion != p.writes.replacedVersion
}

func (*settling) name() StageName { return Settling }

func (s *settling) observe(m *Machine, p *pod) {
	if p.services.listed {
		s.unlisted = time.Time{}
	} else if s.unlisted.IsZero() {
		s.unlisted = m.now
	}
}

func (s *settling) decide(m *Machine, p *pod) decision {
	signalBy := m.signalBy(p)
	if !m.nodeIsAlive() || m.reached(signalBy) {
		return m.remove(p)
	}
	d := s.settle(m, p)
	d.until = m.soonest(d.until, signalBy)
	return d
}

func (s *settling) settle(m *Machine, p *pod) decision {
	putBackByKubelet := p.isPutBack()
	settled := s.settledAt(p)
	switch {
	case m.neededAgain(p), s.refused && !m.mustForce(p):
		return m.send(p, PutBack)
	case putBackByKubelet && p.profile.Settle > 0:
		return m.takeOut(p)
	case putBackByKubelet, m.reached(settled):
		return m.remove(p)
	}
	return wait(result.Settling, settled)
}

// settledAt is when the pod has been out for its whole time, of which the last part was unbroken.
func (s *settling) settledAt(p *pod) time.Time {
	unbroken := s.takenOut.Add(policy.LongestUnbroken)
	if !s.unlisted.IsZero() {
		unbroken = timeutil.Earlier(unbroken, s.unlisted.Add(p.profile.Settle))
	}
	return timeutil.Later(unbroken, p.Times.Out.Add(p.profile.Settle))
}

// neededAgain reports whether a Service has lost the endpoints that a settling pod relied on.
func (m *Machine) neededAgain(p *pod) bool {
	itself := func(e services.Endpoint) bool { return e.UID == p.Object.UID }
	return slices.ContainsFunc(p.services.Shared, func(name string) bool {
		return m.view.Down(types.NamespacedName{Namespace: p.Object.Namespace, Name: name}, itself)
	})
}

// remove ends each of these stages.
func (m *Machine) remove(p *pod) decision {
	ownDebitBlocks := p.writes.mayHaveDebited && !p.isOut() && !m.mustForce(p)
	if ownDebitBlocks && !m.reached(m.signalBy(p)) {
		return m.send(p, PutBack)
	}
	if d, waits := m.awaitRemover(p); waits {
		return d
	}
	return m.send(p, m.evictor.removal)
}
