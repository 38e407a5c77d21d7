package machine

import (
	"errors"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
)

// This file has what a remover adds: two events, the two stages of a pod that it does not ask for, and a mark in place of the eviction.

// The stages of this file.
const (
	Unrequested StageName = "unrequested"
	Returning   StageName = "returning"
)

var errAbandoned = errors.New("the remover no longer asks for the pod")

// evictor is all that depends on who sends the evictions.
type evictor struct {
	firstStage stage
	// removal is the request for a pod that is ready to go.
	removal Op
	// hearsRefusals says that the drain gets the budgets' answers, and outlastsBalancers that the machine ends no sooner than it does.
	hearsRefusals, outlastsBalancers bool
	// isDue reports whether a pod is known to be leaving.
	isDue func(*pod) bool
	// evictedByAnother takes in an eviction that the drain did not send.
	evictedByAnother func(*Machine, *pod)
}

var evictors = map[policy.Evictor]evictor{
	policy.Lastcall: {
		firstStage: waiting{}, removal: Evict, hearsRefusals: true, outlastsBalancers: true,
		isDue:            func(*pod) bool { return true },
		evictedByAnother: func(m *Machine, p *pod) { m.startTerminating(p, result.Deleted) },
	},
	policy.Remover: {
		firstStage: unrequested{}, removal: MarkEvictable,
		isDue:            func(p *pod) bool { return !p.hold.since.IsZero() },
		evictedByAnother: (*Machine).evictedByRemover,
	},
}

// hold is a remover's wish to evict one pod. It is zero while there is none.
type hold struct {
	// since is when the remover first asked, and the webhook refuses it until the other time.
	since, until time.Time
	// lapses is when the wish counts as given up, unless the remover has asked again.
	lapses time.Time
	// mark is as the pod was when it was last marked as evictable, at markedAt.
	mark     policy.Readiness
	markedAt time.Time
}

// stepsBy leaves the pod its time to settle, up to half of the hold.
func (h hold) stepsBy(settling time.Duration) time.Time {
	if h.until.IsZero() {
		return time.Time{}
	}
	return h.until.Add(-min(settling, h.until.Sub(h.since)/2))
}

// isMarked reports whether this drain has marked the pod as it was last seen running.
func (p *pod) isMarked() bool {
	return !p.hold.markedAt.IsZero() && p.hold.mark == p.running.readiness
}

// unrequested is a pod that the remover does not ask for. lapsed tells the last request that it gave up on.
type unrequested struct {
	stateless
	lapsed time.Time
}

func (unrequested) name() StageName { return Unrequested }

func (unrequested) decide(_ *Machine, p *pod) decision {
	if p.hold.since.IsZero() {
		return wait(result.ForRemover, time.Time{})
	}
	return enter(waiting{})
}

// returning is a pod that the remover has given up on, until it is back in service and unmarked.
type returning struct {
	stateless
	lapsed time.Time
}

func (returning) name() StageName { return Returning }

func (returning) decide(m *Machine, p *pod) decision { return m.send(p, PutBack) }

func (e EvictionRequested) applyTo(m *Machine) {
	p := m.byUID[e.UID]
	lapses := e.Last.Add(policy.AbandonedAfter)
	if !p.Pending() || p.stage.name() == Returning {
		return
	}
	if s, is := p.stage.(unrequested); is && s.lapsed.Equal(lapses) {
		return
	}
	// Two replicas may each write a first request, but only moments apart.
	if !p.hold.since.IsZero() && e.Since.Sub(p.hold.since) > policy.AbandonedAfter {
		if p.request.state == sent {
			return
		}
		m.startOver(p)
		m.enter(p, waiting{})
	}
	p.hold.since = e.Since
	p.hold.until = e.Until
	p.hold.lapses = lapses
}

func (e EvictionWithdrawn) applyTo(m *Machine) {
	if p := m.byUID[e.UID]; p.Pending() && !p.hold.since.IsZero() {
		p.hold.lapses = m.now
	}
}

// noticeAbandonment gives a pod back, as if it had never been asked for.
func (m *Machine) noticeAbandonment(p *pod) {
	lapsed := p.hold.lapses
	if !m.reached(lapsed) || p.request.state == sent {
		return
	}
	m.result.Abandoned = append(m.result.Abandoned, &p.Pod)
	m.balancers.abandoned = true
	m.unblock(p)
	m.startOver(p)
	m.watchBudgets(p)
	m.enter(p, returning{lapsed: lapsed})
}

// startOver forgets what was done for an earlier request.
func (m *Machine) startOver(p *pod) {
	m.stopSteps(p, errAbandoned)
	p.hold = hold{}
	p.warning = warning{}
	p.retry.failures = 0
	p.since = time.Time{}
	p.Times.Kept = time.Time{}
	p.Surge = result.Surge{}
	p.surge = surge{}
}

func (m *Machine) markedEvictable(p *pod) {
	p.hold.mark = p.request.last.saw.readiness
	p.hold.markedAt = m.now
	m.succeeded(p)
}

// awaitRemover has a pod wait that is marked as evictable, or whose mark the watch has yet to show.
func (m *Machine) awaitRemover(p *pod) (d decision, waits bool) {
	if p.hold.since.IsZero() {
		return d, false
	}
	if p.running.evictable {
		return wait(result.ForEviction, time.Time{}), true
	}
	shownBy := p.hold.markedAt.Add(watchLag)
	return wait(result.ForEviction, shownBy), p.isMarked() && !m.reached(shownBy)
}

func (m *Machine) evictedByRemover(p *pod) {
	marked := p.running.evictable || p.isMarked()
	preparing := p.isOut() || p.awaitsSteps() || !p.Times.Kept.IsZero() || len(p.services.Shared) > 0
	if preparing && !marked && !p.hold.since.IsZero() {
		m.issue(Report{What: EvictedTooSoon, Pod: &p.Pod, After: m.now.Sub(p.hold.since)})
	}
	// Only the mark shows that it had settled: its kubelet may have put it back, and the watch may show the eviction late.
	if !marked {
		p.Times.Out = time.Time{}
	}
	m.startTerminating(p, result.Evicted)
	m.issue(Report{What: Signalled, Pod: &p.Pod})
}
