package machine

import (
	"errors"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// mostFailedWrites is how many requests to settle a pod may fail before it leaves without.
	mostFailedWrites = 3
	// evictAgainAfter leaves a webhook that has taken an eviction over the time to see to the pod.
	evictAgainAfter = 30 * time.Second
	// betweenReads is how long a watch that is seen to lag gets to catch up.
	betweenReads = 10 * time.Second
)

var takenOver = result.Blocker{Kind: result.ByError, Text: "an admission webhook, which accepted the eviction and left the pod running"}

func (e Replied) applyTo(m *Machine) {
	p := m.byUID[e.UID]
	r := &p.request.last.Request
	p.request.state = idle
	if r.Op == Surge {
		m.surgeAnswered(p, e.Reply)
		return
	}
	if e.Warning != nil && !e.WriteFailed {
		m.issue(Report{What: CannotSettle, Err: e.Warning})
	}
	switch {
	case r.Op == PutBack:
		m.putBack(p)
	case len(e.Awaited) > 0:
		m.keepServing(p, e.Awaited, e.Uncreated)
	case e.Gone:
		p.Exited = true
	case !e.Accepted:
		m.failed(p, r, e.Reply)
	case r.Op == TakeOut:
		m.takenOut(p, r)
	case r.Op == MarkEvictable:
		m.markedEvictable(p)
	case r.Force:
		m.signalled(p, r)
	default:
		m.awaitTermination(p, r)
		return
	}
	// A request that got no answer may yet take the pod out.
	stays := p.Pending() && !p.isOut() && !p.isMarked()
	if stays && !e.Unsure {
		m.setLeaving(p, false)
	}
}

func (m *Machine) keepServing(p *pod, awaited []string, uncreated bool) {
	p.Times.Kept = timeutil.Earlier(p.Times.Kept, m.now)
	p.retry.exempt = ""
	kept := keptServing{awaited: awaited, since: m.now}
	if uncreated {
		kept.recheck = m.now.Add(max(watchLag, m.now.Sub(p.Times.Kept)))
	}
	m.enter(p, kept)
}

func (m *Machine) takenOut(p *pod, r *Request) {
	p.writes.replacedVersion = p.request.last.saw.resourceVersion
	if !r.Force {
		m.succeeded(p)
	}
	m.startSettling(p)
}

func (m *Machine) succeeded(p *pod) {
	p.retry.failures = 0
	m.unblock(p)
}

// putBack takes the request to have worked. If it has not, the kubelet and the disruption controller do the same, only later.
func (m *Machine) putBack(p *pod) {
	p.writes.mayHaveDebited = false
	wasOut := p.isOut()
	if wasOut {
		m.issue(Report{What: BackInService, Pod: &p.Pod})
		p.Times.Out = time.Time{}
		p.writes.replacedVersion = p.request.last.saw.resourceVersion
		p.retry.pausedUntil = m.now.Add(watchLag)
		p.since = time.Time{}
	}
	if s, is := p.stage.(returning); is {
		m.enter(p, unrequested(s))
	} else if wasOut {
		m.enter(p, serving{})
	}
}

func (m *Machine) failed(p *pod, r *Request, reply Reply) {
	if reply.Stale && (r.Op == TakeOut || r.Unchanged) {
		m.pause(p, reply)
		return
	}
	if r.Op == TakeOut || p.isOut() {
		gaveUp := m.settlingFailed(p, r, reply)
		if gaveUp && r.Op == TakeOut {
			return
		}
	}
	if reply.Unsure && r.Op == Evict {
		p.request.unsure = r
	}
	// Neither a failed deletion nor a lost reply lifts the budget that refused the pod.
	budgetStands := r.Force || reply.Unsure && p.refusedByBudget()
	if !budgetStands {
		if reply.Blocker.Kind != p.Blocked.By.Kind {
			p.retry.failures = 0
		}
		m.block(p, reply.Blocker)
	}
	p.retry.failures++
	p.retry.lastReply = m.now
	if reply.Blocker.Kind == result.ByBudget && !r.Force {
		p.retry.at = time.Time{}
		m.watchBudgets(p)
		return
	}
	p.retry.at = m.now.Add(max(reply.RetryAfter, m.backoff(p.retry.failures)))
	if r.Force {
		m.result.DeletionError = reply.Blocker.Text
		m.issue(Report{What: DeletionFailed, Pod: &p.Pod, Err: errors.New(reply.Blocker.Text)})
	}
}

// pause follows a request that found the pod or its budget changed. The watch is about to show how.
func (m *Machine) pause(p *pod, reply Reply) {
	p.retry.exempt = ""
	p.retry.pausedUntil = m.now.Add(m.backoff(p.request.count / 2))
	if !reply.OfBudget {
		p.retry.staleVersion = p.request.last.saw.resourceVersion
	}
}

// settlingFailed takes in a failed request for a pod that is out of service or was to be. It reports whether the pod now does without settling.
func (m *Machine) settlingFailed(p *pod, r *Request, reply Reply) (gaveUp bool) {
	p.writes.mayHaveDebited = p.writes.mayHaveDebited || reply.MayHaveDebited
	if reply.Blocker.Kind == result.ByBudget {
		// The API server debits even an unready pod from a budget that wants none, so settling would trap the pod.
		advice, _ := m.view.Budgets(p.Object)
		if b := advice.Sole(); p.isOut() && b != nil && b.Wants == 0 {
			p.profile.Settle = 0
		}
		p.backToService()
		return false
	}
	if reply.WriteFailed || p.isOut() {
		p.writes.failures++
	}
	// A webhook that denies evictions may need a real one to start its own work, such as moving a VM.
	outOfTime := r.Force && r.Op == TakeOut
	if !reply.Denied && !outOfTime && p.writes.failures < mostFailedWrites {
		return false
	}
	if reply.WriteFailed {
		m.issue(Report{What: CannotSettle, Err: reply.Warning})
	}
	p.profile.Settle = 0
	p.retry.exempt = ""
	p.backToService()
	return true
}

// backToService has a settling pod put back, since it cannot be evicted after all.
func (p *pod) backToService() {
	if s, is := p.stage.(*settling); is {
		s.refused = true
	}
}

// backoff stays short near a deadline, since an outage may end inside a notice.
func (m *Machine) backoff(failures int) time.Duration {
	most := 10 * time.Second
	if end := m.waves.schedule.End; !end.IsZero() {
		most = min(most, max(end.Sub(m.now)/100, time.Second))
	}
	return timeutil.Backoff(failures, most)
}

// awaitTermination takes in that an eviction was accepted. A mutating webhook may have made
// it a dry run, so the pod counts as signalled only once it is seen to be terminating.
func (m *Machine) awaitTermination(p *pod, r *Request) {
	p.request.state = accepted
	p.request.unsure = r
	p.Reason = result.ForTermination
	p.request.readAt = m.now.Add(watchLag)
}

// confirm reads a pod whose eviction the watch has not shown. In a storm that only lags, so one read stands for all the node's pods.
func (m *Machine) confirm(p *pod) {
	if p.request.readAt.IsZero() {
		return
	}
	p.until = p.request.readAt
	if m.list.nextRead.After(p.until) && !m.list.leftRunning {
		turn := timeutil.Earlier(m.list.nextRead, m.deadlines(p).ForceAt())
		p.until = timeutil.Later(p.until, turn)
	}
	if !m.reached(p.until) {
		return
	}
	p.until = time.Time{}
	p.request.readAt = time.Time{}
	m.list.nextRead = m.now.Add(betweenReads)
	m.issue(Confirm{p.Object})
}

func (e Confirmed) applyTo(m *Machine) {
	p := m.byUID[e.UID]
	if p.request.state != accepted {
		return
	}
	if e.Terminating {
		m.signalled(p, p.request.unsure)
		return
	}
	p.request.state = idle
	p.retry.failures++
	p.retry.lastReply = m.now
	if e.Failure.Kind != "" {
		m.block(p, e.Failure)
		p.retry.at = m.now.Add(m.backoff(p.retry.failures))
		return
	}
	// The pod is the webhook's now, and serves until that or the deadline ends it.
	m.block(p, takenOver)
	m.list.leftRunning = true
	p.retry.at = m.now.Add(evictAgainAfter)
	p.profile.Settle = 0
	p.backToService()
}
