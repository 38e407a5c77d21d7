package machine

import (
	"cmp"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file has the last two stages, which a pod may reach from any other, and gives each pod its fate.

// The stages of this file.
const (
	Terminating StageName = "terminating"
	Done        StageName = "done"
)

// StuckAfter is how long past its grace period a pod is waited for. Its containers are
// dead by then, and what keeps it, such as a volume that will not unmount, needs no protecting.
const StuckAfter = time.Minute

// followTermination comes ahead of all decisions, since other pods may wait for this one to be gone.
func (m *Machine) followTermination(p *pod) {
	m.noticeTermination(p)
	switch _, is := p.stage.(terminating); {
	case !is:
	case p.Exited:
		m.finish(p, p.Fate)
	case m.reached(m.awaitedUntil(p)):
		if m.node.State != policy.NodeUnwell {
			m.issue(Report{What: Stuck, Pod: &p.Pod})
		}
		m.finish(p, result.Requested)
	}
}

// noticeTermination finds a pod that is stopping or gone, whoever did that. A reply that is on its way decides first who gets the credit.
func (m *Machine) noticeTermination(p *pod) {
	if p.Fate != "" || p.request.state == sent {
		return
	}
	switch deleted := p.Object.DeletionTimestamp != nil; {
	case !deleted && !p.Exited:
	case !deleted && placement.Finished(p.Object) && !policy.StoppedByShutdown(p.Object):
		m.startTerminating(p, result.Completed)
	case p.request.unsure != nil:
		m.signalled(p, p.request.unsure)
	case policy.Evicted(p.Object):
		m.evictor.evictedByAnother(m, p)
	default:
		m.startTerminating(p, result.Deleted)
	}
}

// signalled records that a request of this drain has signalled the pod.
func (m *Machine) signalled(p *pod, r *Request) {
	fate := result.Evicted
	if pin, _ := m.rules.Pin(p.Object, m.now); r.Force {
		fate = result.Forced
	} else if pin != "" {
		fate = result.Forced
		p.Blocked.By = result.Pin(pin)
	}
	p.Grace.Given = cmp.Or(p.Grace.Given, r.Grace)
	m.startTerminating(p, fate)
	m.issue(Report{What: Signalled, Pod: &p.Pod})
}

// startTerminating gives a pod the fate that it keeps if it exits.
func (m *Machine) startTerminating(p *pod, fate result.Fate) {
	p.Fate = fate
	p.Reason = result.ForExit
	p.Times.Signalled = m.now
	m.unblock(p)
	m.harmAtSignal(p)
	if fate != result.Completed && len(p.Services) > 0 {
		m.expose(p)
	}
	m.enter(p, terminating{})
	p.request.state = idle
	p.hold.lapses = time.Time{}
}

// terminating is a pod that has been signalled, and has not exited.
type terminating struct{ stateless }

func (terminating) name() StageName { return Terminating }

func (terminating) decide(m *Machine, p *pod) decision {
	return wait(result.ForExit, m.awaitedUntil(p))
}

// awaitedUntil is zero on a dead node, where the drain ends without the pod unless the node comes back.
func (m *Machine) awaitedUntil(p *pod) time.Time {
	graceEnds := p.Object.DeletionTimestamp
	switch {
	case graceEnds == nil || m.node.State.Dead():
		return time.Time{}
	case m.node.State == policy.NodeUnwell:
		return graceEnds.Time
	}
	return graceEnds.Add(StuckAfter)
}

// done is a pod that is no longer the drain's concern.
type done struct{ stateless }

func (done) name() StageName { return Done }

func (done) decide(_ *Machine, p *pod) decision { return wait(p.Reason, time.Time{}) }

// finish gives a pod its last fate.
func (m *Machine) finish(p *pod, fate result.Fate) {
	m.unblock(p)
	// Its address may soon be another pod's.
	m.stopSteps(p, errPodGone)
	p.Fate = fate
	p.Grace.CutShort = m.wasCutShort(p)
	m.harmAtExit(p)
	p.hold.lapses = time.Time{}
	if p.Exited {
		p.Times.Gone = m.now
	}
	m.enter(p, done{})
}

// giveUp gives a pod its fate when the drain stops.
func (m *Machine) giveUp(p *pod) {
	if p.done() {
		return
	}
	// A kubelet takes up to a second more to delete a pod that it has reported as stopped.
	p.Exited = p.Exited || placement.Finished(p.Object)
	m.followTermination(p)
	switch p.stage.name() {
	case Done:
	case Unrequested, Returning:
		p.Reason = result.ForRemover
		m.finish(p, result.Skipped)
	case Terminating:
		if m.node.State.Dead() {
			m.finish(p, result.Requested)
		} else {
			m.finish(p, result.Stopping)
		}
	default:
		m.finish(p, result.Left)
	}
}

// mustPutBack reports whether a pod that the drain leaves behind may be out of service, or debited from its budget.
func (m *Machine) mustPutBack(p *pod) bool {
	touched := p.writes.touched || policy.TakenOut(p.Object)
	return touched && p.Fate == result.Left && m.nodeIsAlive()
}

// wasCutShort reports whether a pod got less grace than it wanted, and used all of it.
func (m *Machine) wasCutShort(p *pod) bool {
	killed, finished := policy.LastExit(p.Object)
	switch {
	case policy.StoppedByShutdown(p.Object) && !m.node.shutdown.IsZero():
		// The kubelet has a limit of its own then. Both times are in whole seconds.
		had := finished.Sub(timeutil.Earlier(m.node.shutdown, p.deleted))
		return killed && (p.Grace.Cut() || had < p.Grace.Wanted-time.Second)
	case !p.Grace.Cut():
		return false
	case !finished.IsZero():
		// A hook that is cut off is followed by SIGTERM, at which the container may exit by itself.
		hookCutOff := p.profile.Stop.Overrun > 0 && !finished.Before(p.deleted.Add(p.Grace.Given))
		return killed || hookCutOff
	case m.node.State.Dead() || p.deleted.IsZero():
		return false
	}
	return m.now.Sub(p.deleted) >= max(p.Grace.Given, policy.LeastGrace)
}
