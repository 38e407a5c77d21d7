package machine

import (
	"errors"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file decides when a stage's request is sent, and with what force and grace period. reply.go takes in the answer.

// watchLag is how long the watches are given to show a write of ours.
const watchLag = 2 * time.Second

// longestStall is how long a Service's last pod waits to hear whether it has a replacement.
const longestStall = 15 * time.Second

var (
	errTooSlow        = errors.New("the API server is too slow to settle every pod and still evict them all in time")
	errTooSlowToSurge = errors.New("the API server is too slow to start replacements first and still evict every pod in time")
)

// requestState is how far a pod's one request is. The pod's stage decides nothing until that is idle again.
type requestState int

const (
	idle requestState = iota
	// queued waits for a turn, and sent for the reply.
	queued
	sent
	// accepted is an eviction whose pod is not yet seen to be terminating.
	accepted
)

type request struct {
	state requestState
	// forcing says which queue the pod is in.
	forcing bool
	// last is the latest that was sent, and count how many were.
	last  *sentRequest
	count int
	// unsure is an eviction that may have signalled the pod.
	unsure *Request
	// readAt is when the watch should have shown an accepted one. It is zero once the pod is being read instead.
	readAt time.Time
}

// sentRequest has saw in place of its pod.
type sentRequest struct {
	Request
	saw version
}

func (r *request) lastWasDeletion() bool { return r.last != nil && r.last.Force && r.last.Op == Evict }

// retry spaces out a pod's requests.
type retry struct {
	// failures counts those since the kind of trouble last changed.
	failures  int
	lastReply time.Time
	// at is zero if the pod waits for its budget instead.
	at time.Time
	// exempt is the last reason that a budget gave for not blocking the pod, and that the pod has acted on.
	exempt string
	// pausedUntil follows a request that found the pod changed, which is no failure.
	pausedUntil time.Time
	// staleVersion is the version that it named. Another request that names it can only fail too.
	staleVersion string
}

// writes is what a drain has done to a pod's status and to its budget.
type writes struct {
	// replacedVersion is the version that the last write to the status replaced.
	replacedVersion string
	// touched is set once a request may have changed either, and mayHaveDebited while a failed one may have left a debit.
	touched, mayHaveDebited bool
	// failures counts the requests to settle the pod that have failed.
	failures int
}

// send is a stage's decision for a request. It is a wait if the last one was too recent.
func (m *Machine) send(p *pod, op Op) decision {
	if op == PutBack {
		return decision{op: op}
	}
	if until, paused := m.pausedUntil(p); paused {
		return wait(p.reasonWhileRequesting(), until)
	}
	if d, waits := m.awaitRetry(p); waits {
		return wait(p.reasonWhileRequesting(), d.until)
	}
	return decision{op: op}
}

func (p *pod) reasonWhileRequesting() result.Reason {
	switch {
	case p.isOut():
		return result.Settling
	case p.isBlocked():
		return result.Blocked
	}
	return result.ForRequest
}

// pausedUntil gives the watch time to show the change that a request has run into.
func (m *Machine) pausedUntil(p *pod) (until time.Time, paused bool) {
	until = p.retry.pausedUntil
	if until.IsZero() {
		return until, false
	}
	if p.retry.staleVersion == p.Object.ResourceVersion {
		until = until.Add(policy.LongestUnbroken)
	}
	until = timeutil.Earlier(until, m.signalBy(p))
	return until, !m.reached(until)
}

// awaitRetry has a pod whose last request failed wait until another may do better.
func (m *Machine) awaitRetry(p *pod) (d decision, waits bool) {
	if p.retry.failures == 0 {
		return d, false
	}
	forceAt := m.forceAt(p)
	forcing := m.machineIsOff() || m.reached(forceAt)
	switch {
	case forcing && !p.request.lastWasDeletion():
		return d, false
	case !p.retry.at.IsZero():
		return wait(result.Blocked, m.soonest(p.retry.at, forceAt)), !m.reached(p.retry.at)
	case forcing || !p.refusedByBudget():
		return d, false
	}
	return m.awaitBudget(p, forceAt)
}

func (m *Machine) awaitBudget(p *pod, forceAt time.Time) (d decision, waits bool) {
	advice, list := m.view.Budgets(p.Object)
	newlyExempt := advice.Exempt != "" && advice.Exempt != p.retry.exempt
	if advice.Open || newlyExempt {
		return d, false
	}
	again := p.tryAnywayAt(list)
	d = wait(result.Blocked, m.soonest(again, forceAt))
	if len(advice.Covering) > 0 {
		d.blocker = result.Blocker{Kind: result.ByBudget, Text: advice.Describe()}
	}
	return d, !m.reached(again)
}

// tryAnywayAt is for whatever the watch of budgets cannot show.
func (p *pod) tryAnywayAt(list List) time.Time {
	switch {
	case list.Exact:
		return time.Time{}
	case !list.Listed || list.Err != nil:
		return p.retry.lastReply.Add(5 * time.Second)
	}
	return p.retry.lastReply.Add(min(time.Duration(p.retry.failures)*20*time.Second, time.Minute))
}

// mustForce reports whether a pod's eviction has failed and can be tried no longer.
func (m *Machine) mustForce(p *pod) bool {
	return p.retry.failures > 0 && (m.machineIsOff() || m.reached(m.forceAt(p)))
}

func (m *Machine) forceAt(p *pod) time.Time {
	at := m.deadlines(p).ForceAt()
	if p.refusedByBudget() && !p.isOut() {
		return timeutil.Earlier(at, m.rules.ForceUnreadyAt(p.Object))
	}
	return at
}

func (m *Machine) queue(p *pod) {
	p.request.state = queued
	p.request.forcing = m.mustForce(p)
	p.until = m.reviewAt(p)
	// A pod that is out of service goes first. In a long queue its kubelet would put it back, and its settling would be wasted.
	deadline := timeutil.Earlier(p.Times.Out, m.waves.schedule.WaveEnd(p.profile.Wave))
	m.issue(Queue{Pod: p.Object, Deadline: deadline, Force: p.request.forcing})
}

func (m *Machine) dequeue(p *pod) {
	if p.request.state == queued {
		p.request.state = idle
		m.issue(Dequeue{p.Object.UID})
	}
}

// reviewQueued stops a pod's wait for an eviction once it is time to force it, if its own have failed or those ahead of it hang.
func (m *Machine) reviewQueued(p *pod) {
	p.until = m.reviewAt(p)
	if p.request.forcing || !m.reached(m.deadlines(p).ForceAt()) {
		return
	}
	if p.retry.failures == 0 {
		if !m.view.EvictionsHang(p.Object) {
			return
		}
		p.retry.failures++
		m.block(p, result.Blocker{Kind: result.ByError, Text: "error: the API server does not answer evictions"})
	}
	m.dequeue(p)
}

// reviewAt is the time to force a queued pod, and from then on every second.
func (m *Machine) reviewAt(p *pod) time.Time {
	at := m.deadlines(p).ForceAt()
	if m.reached(at) {
		return m.now.Add(time.Second)
	}
	return at
}

// applyTo decides afresh, since the wait may have been long.
func (e Turn) applyTo(m *Machine) {
	p := m.byUID[e.UID]
	p.request.state = idle
	op := none
	if p.Pending() && p.Object.DeletionTimestamp == nil {
		m.lookAtServices(p)
		op = m.decide(p).op
	}
	if op == TakeOut && !m.hasTimeToSettle(p) {
		p.profile.Settle = 0
		m.issue(Report{What: CannotSettle, Err: errTooSlow})
		m.lookAtServices(p)
		op = m.decide(p).op
	}
	if op == Surge && !m.hasTimeToSettle(p) {
		p.Surge.WhyNot = errTooSlowToSurge.Error()
		m.issue(Report{What: CannotSurge, Err: errTooSlowToSurge})
		op = none
	}
	if op == none {
		m.issue(Dequeue{p.Object.UID})
		return
	}
	r := m.requestFor(p, op)
	if r.Claim {
		advice, _ := m.view.Budgets(p.Object)
		p.retry.exempt = advice.Exempt
	}
	if !r.Unmark && op != Surge {
		m.setLeaving(p, true)
	}
	p.request.state = sent
	p.request.last = &sentRequest{r, p.running}
	p.request.last.Pod = nil
	p.request.count++
	p.writes.touched = p.writes.touched || op == TakeOut
	p.until = time.Time{}
	m.issue(Send{r})
}

// hasTimeToSettle reports whether the pods queued behind this one could all settle too, and keep their grace periods.
// To settle takes a second turn, which in a storm would otherwise cost the last pods their SIGTERM.
func (m *Machine) hasTimeToSettle(p *pod) bool {
	end := m.deadlines(p).End()
	return m.view.QueueFits(end, 2, max(end.Sub(m.signalBy(p)), 0))
}

func (m *Machine) requestFor(p *pod, op Op) Request {
	r := Request{Op: op, Pod: p.Object, Patience: leastPatience}
	if op == PutBack {
		r.Unmark = p.stage.name() == Returning
		return r
	}
	r.Patience = m.patience(p)
	r.MayAskAgain = p.Times.Kept.IsZero() || m.now.Sub(p.Times.Kept) < longestStall
	if op == Surge {
		return m.surgeRequest(p, r)
	}
	r.Force = m.mustForce(p)
	r.Claim = !r.Force && p.retry.failures > 0 && p.refusedByBudget()
	r.LastOf = m.lastOf(p)
	if op == TakeOut {
		r.Again = p.isOut()
		r.Then = m.evictor.removal
		return r
	}
	r.Grace = m.deadlines(p).Grace(m.now)
	hasTime := m.nodeIsAlive() && !m.reached(m.signalBy(p))
	r.Unchanged = hasTime && policy.TakenOut(p.Object)
	return r
}

const leastPatience = 3 * time.Second

// patience is how long to wait for a reply: little at first, since a second
// try beats a hung request, and not far past the moment to force the pod.
func (m *Machine) patience(p *pod) time.Duration {
	patience := leastPatience * time.Duration(1+min(p.retry.failures, 3))
	if at := m.deadlines(p).ForceAt(); at.After(m.now) {
		patience = min(patience, max(at.Sub(m.now), leastPatience))
	}
	return patience
}
