package machine

import (
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file takes the node out of its load balancers, and has the stage of a pod that waits for them.

// LeavingBalancers is the stage of this file.
const LeavingBalancers StageName = "leavingBalancers"

// askAgainAfter is when another node may have come to take the traffic.
const askAgainAfter = 5 * time.Second

// balancers is how far the node is in leaving them.
type balancers struct {
	services.Balancers
	list List
	// asked is when the list was, and writing is set until [LeaveBalancers] has its answer.
	asked   time.Time
	writing bool
	// left is when the node was known to have the label, and labelled says that this drain gave it that.
	left     time.Time
	labelled bool
	// refused is when the node last had to stay, unless it has been worth waiting since.
	refused time.Time
	// abandoned says that a remover has given up on a pod.
	abandoned bool
	wake      time.Time
}

// leaveBalancers labels the node as soon as that takes traffic from no Service.
func (m *Machine) leaveBalancers() {
	b := &m.balancers
	b.wake = time.Time{}
	if !m.nodeIsAlive() || m.node.paused || b.writing {
		return
	}
	if !m.isEmptyingNode() {
		m.rejoinBalancers()
		return
	}
	if b.asked.IsZero() {
		b.asked = m.now
		m.issue(WatchBalancers{})
	}
	listed := b.list.Listed
	if b.Balancers, b.list = m.view.Balancers(); b.list.Listed && b.list.Err != nil && !listed {
		m.issue(Report{What: CannotLeaveBalancers, Err: b.list.Err})
	}
	if !b.NodePorts || m.rules.LeaveLoadBalancers == 0 || !b.left.IsZero() {
		return
	}
	need := m.needOfLocalServices()
	switch {
	case need.lasting:
		b.refused = m.now
	case need.untilPodsMove || need.until.After(m.now):
		b.refused = time.Time{}
		b.wake = need.until
	case !b.refused.IsZero() && !m.reached(b.refused.Add(askAgainAfter)):
		b.wake = b.refused.Add(askAgainAfter)
	default:
		b.writing = true
		m.issue(LeaveBalancers{RelyOn: need.relyOn})
	}
}

// isEmptyingNode is false while a remover asks for none of the pods that are left.
func (m *Machine) isEmptyingNode() bool {
	unasked := false
	for _, p := range m.pods {
		if p.Pending() && m.evictor.isDue(p) {
			return true
		}
		unasked = unasked || p.Pending()
	}
	return !unasked
}

func (m *Machine) rejoinBalancers() {
	b := &m.balancers
	if b.abandoned && (m.node.OutOfBalancers || !b.left.IsZero()) {
		m.issue(RejoinBalancers{})
		b.left = time.Time{}
	}
	b.abandoned = false
}

// localNeed is for how long the Services with a Local policy need their load balancers to go on sending to this node.
type localNeed struct {
	// lasting is for a pod that stays, and untilPodsMove for one that will not. Otherwise they do until the given time.
	lasting, untilPodsMove bool
	until                  time.Time
	// relyOn has, for each such Service, the nodes that would answer for it.
	relyOn [][]string
}

func (m *Machine) needOfLocalServices() (need localNeed) {
	for _, p := range m.pods {
		if !m.balancers.Local[p.Object.Namespace] || !placement.Ready(p.Object) || p.Fate.Signalled() || p.Exited {
			continue
		}
		m.watchServices(p)
		seen := m.view.Services(p.Object, p.since, m.now)
		if known := seen.Endpoints.Listed && (seen.Routing.Listed || !seen.Serves()); !known {
			unreadable := seen.Endpoints.Err != nil || seen.Routing.Err != nil
			need.lasting = need.lasting || unreadable
			need.untilPodsMove = true
		}
		for _, local := range seen.Local {
			if len(local.OtherNodes) == 0 {
				need.lasting = need.lasting || p.Fate.Stays()
				need.untilPodsMove = true
				continue
			}
			need.until = timeutil.Later(need.until, m.passesHealthChecksAt(p, local.Since))
			need.relyOn = append(need.relyOn, local.OtherNodes)
		}
	}
	return need
}

// passesHealthChecksAt is when a load balancer sends to a node that got its first pod at the given time. That gets a third of the time that is left.
func (m *Machine) passesHealthChecksAt(p *pod, since time.Time) time.Time {
	if since.IsZero() {
		return since
	}
	takes := m.rules.LeaveLoadBalancers
	if end := timeutil.Earlier(m.waves.schedule.End, p.hold.until); !end.IsZero() {
		takes = min(takes, end.Sub(since)/3)
	}
	return since.Add(takes)
}

func (e BalancersAnswered) applyTo(m *Machine) {
	b := &m.balancers
	b.writing = false
	if !e.Left {
		b.refused = m.now
		return
	}
	b.left = m.now
	b.labelled = e.Labelled
	b.refused = time.Time{}
}

// balancersWait is for how long the drain of an empty node lasts, so that no later step ends a machine that still gets traffic.
func (m *Machine) balancersWait() (until time.Time, waits bool) {
	b := &m.balancers
	switch {
	case b.asked.IsZero() || !m.nodeIsAlive():
		return until, false
	case !b.list.Listed || b.writing:
		until = timeutil.Later(b.asked, b.refused).Add(listPatience)
	case b.labelled && m.evictor.outlastsBalancers:
		until = b.left.Add(m.rules.LeaveLoadBalancers)
	default:
		return until, false
	}
	until = timeutil.Earlier(until, m.waves.schedule.Halfway())
	return until, !m.reached(until)
}

// staysInBalancers reports whether one that reaches every node would go on sending to this one.
func (m *Machine) staysInBalancers() bool {
	return m.balancers.ThroughAnyNode && m.balancers.left.IsZero() && !m.node.OutOfBalancers
}

// leavingBalancers is a node's last pod of a Service with a Local policy. It serves on, ready, until the load balancers have dropped the node.
type leavingBalancers struct {
	inService
	since time.Time
}

func (leavingBalancers) name() StageName { return LeavingBalancers }

// observe gives the pod the time of a Service's last one, since requests fail if either leaves too soon.
func (s leavingBalancers) observe(m *Machine, p *pod) {
	p.services.keptLong = p.services.keptLong || m.reached(s.since.Add(services.Proven))
	s.inService.observe(m, p)
}

func (s leavingBalancers) decide(m *Machine, p *pod) decision {
	if d, waits := m.awaitBalancers(p); waits {
		d.until = m.soonest(d.until, s.since.Add(services.Proven))
		return d
	}
	return enter(serving{})
}

func (m *Machine) awaitBalancers(p *pod) (d decision, waits bool) {
	b, delay := &m.balancers, m.rules.LeaveLoadBalancers
	if !m.nodeIsAlive() {
		return d, false
	}
	if !m.rules.AwaitsBalancers(&p.profile, p.services.Membership) {
		return m.awaitHealthChecks(p)
	}
	// The label may have to wait for another pod's replacement, and for the health checks of that one's node.
	until := p.since.Add(m.rules.KeepServing + 2*delay)
	switch {
	case !b.left.IsZero():
		until = b.left.Add(delay)
	case b.list.Listed && !b.NodePorts, !b.refused.IsZero() && !b.writing:
		return d, false
	}
	until = timeutil.Earlier(until, m.signalBy(p))
	until = timeutil.Earlier(until, p.hold.until)
	return wait(result.ForBalancers, until), !m.reached(until)
}

// awaitHealthChecks is for a pod that serves on by itself. Its node fails the health checks as soon as the
// pod is terminating, and a balancer may drop it sooner than it takes up a node whose pod has just turned ready.
func (m *Machine) awaitHealthChecks(p *pod) (d decision, waits bool) {
	var until time.Time
	for _, local := range p.services.Local {
		if local.LastOnNode {
			until = timeutil.Later(until, m.passesHealthChecksAt(p, local.Since))
		}
	}
	if until.IsZero() {
		return d, false
	}
	until = timeutil.Earlier(until, m.deadlines(p).LastForHook())
	until = timeutil.Earlier(until, m.signalBy(p))
	return wait(result.ForBalancers, until), !m.reached(until)
}

// balancersHaveDropped reports whether the node has had the label for as long as they are taken to need.
func (m *Machine) balancersHaveDropped() bool {
	left := m.balancers.left
	return !left.IsZero() && m.reached(left.Add(m.rules.LeaveLoadBalancers))
}
