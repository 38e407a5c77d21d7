package drain

import (
	"context"
	"math/rand/v2"
	"time"

	"go.opentelemetry.io/otel/trace"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tracedRequests bounds the spans of a pod that is refused for hours.
const tracedRequests = 10

// request is one eviction or deletion.
type request struct {
	// force deletes the pod, which no budget can refuse.
	force bool
	grace time.Duration
}

// advance queues a request for a pod of an open wave, if one is due.
func (d *drain) advance(ctx context.Context, p *pod) {
	d.begin(ctx, p)
	if !p.pending() || p.queued || p.inFlight || d.held(p) || !d.ready(ctx, p) {
		return
	}
	p.queued = true
	d.gates.evictions.Enter(d.schedule.waveEnd(p.wave), func() bool {
		return d.inbox.post(func() { d.send(ctx, p) })
	})
}

// held reports whether the pod itself, or waitFor, asks for it to be left alone for now.
func (d *drain) held(p *pod) bool {
	if pin := pinnedBy(p.object); pin != "" && !d.pointless() && !d.due(d.schedule.unpinAt(p.wave, p.grace, d.opened[p.wave])) {
		d.block(p, blocker{byAnnotation, "annotation " + pin})
		return true
	}
	return p.waitFor && !d.node.dead() && !d.due(d.schedule.lastMoment(p.wave, p.grace, d.schedule.end))
}

// pointless reports whether blockers protect nothing, as the machine is off, and may be ignored.
func (d *drain) pointless() bool { return d.node == nodeOff && d.config.Force != forceNever }

// mustForce reports whether a pod's eviction has failed and can be tried no longer.
func (d *drain) mustForce(p *pod) bool {
	return p.failures > 0 && (d.pointless() || d.due(d.schedule.forceAt(p.wave, p.grace, d.opened[p.wave])))
}

// ready reports whether it is time for the pod's first request, or for another.
func (d *drain) ready(ctx context.Context, p *pod) bool {
	if p.failures == 0 {
		return true
	}
	if d.mustForce(p) {
		return !p.deleting || d.due(p.retryAt)
	}
	if p.blocker.kind != byBudget || !p.retryAt.IsZero() {
		return d.due(p.retryAt)
	}
	a := d.budgetsOf(ctx, p).ask(p.object)
	if p.claim = a.claim; p.claim != nil {
		return true
	}
	if a.exempt != "" && a.exempt != p.exempt {
		p.exempt = a.exempt
		return true
	}
	if a.blocker != "" {
		d.block(p, blocker{byBudget, a.blocker})
	}
	// The watch is what frees a pod. This is for whatever it cannot show.
	safety := 5 * time.Second
	if a.watching {
		safety = min(time.Duration(p.failures)*20*time.Second, time.Minute)
	}
	return d.due(p.lastReply.Add(safety))
}

func (d *drain) budgetsOf(ctx context.Context, p *pod) *budgetWatch {
	namespace := p.object.Namespace
	if d.budgets[namespace] == nil {
		d.budgets[namespace] = d.watches.join(ctx, namespace, d.inbox)
	}
	return d.budgets[namespace]
}

func (d *drain) settleClaim(p *pod, outcome claimOutcome) {
	if p.claim != nil {
		d.budgets[p.object.Namespace].settle(p.claim, outcome)
		p.claim = nil
	}
}

// send uses a turn at the gate. What to ask for is decided only now, since the wait may have been long.
func (d *drain) send(ctx context.Context, p *pod) {
	d.now, p.queued = time.Now(), false
	if ctx.Err() != nil || !p.pending() || p.object.DeletionTimestamp != nil || d.held(p) {
		d.settleClaim(p, claimUnused)
		d.gates.evictions.Leave()
		return
	}
	r := request{force: d.mustForce(p), grace: d.schedule.cut(p.wave, p.grace, d.now)}
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(p.object.UID))}
	if r.grace != ownGrace(p.object) {
		options.GracePeriodSeconds = new(int64(r.grace / time.Second))
	}
	span := p.span
	if p.requests >= tracedRequests && (!r.force || p.deleting) {
		span = nil
	}
	namespace, name, patience := p.object.Namespace, p.object.Name, d.patience(p)
	p.inFlight, p.deleting = true, r.force
	p.requests++
	d.workers.Go(func() {
		answer := func(err error) { d.inbox.post(func() { d.answered(p, r, readReply(namespace, err)) }) }
		// A slow request is given up on, but not cancelled: an eviction that is cut
		// short may have used up its budget and left its pod. The watch shows a late success.
		overdue := time.AfterFunc(patience, func() { answer(errNoAnswer) })
		ctx := trace.ContextWithSpan(ctx, span)
		var err error
		done := d.gates.evictions.Use()
		if r.force {
			err = d.deps.Kube.Pods(namespace).Delete(ctx, name, options)
		} else {
			err = d.deps.Kube.Evict(ctx, namespace, name, options)
		}
		done()
		if overdue.Stop() {
			answer(err)
		}
	})
}

// patience is how long to wait for a reply: little at first, since a second
// try beats a hung request, and not far past the moment to force the pod.
func (d *drain) patience(p *pod) time.Duration {
	const least = 3 * time.Second
	patience := least * time.Duration(1+min(p.failures, 3))
	if at := d.schedule.forceAt(p.wave, p.grace, d.opened[p.wave]); at.After(d.now) {
		patience = min(patience, max(at.Sub(d.now), least))
	}
	return patience
}

func (d *drain) answered(p *pod, r request, answer reply) {
	d.now, p.inFlight = time.Now(), false
	switch {
	case answer.accepted:
		d.settleClaim(p, claimSpent)
		d.accept(p, r)
		return
	case answer.gone:
		d.settleClaim(p, claimUnused)
		p.exited = true
		return
	case answer.unsure:
		p.unsure = &r
	}
	// Neither a failed deletion nor a lost reply lifts the budget that refused the pod.
	if !r.force && (!answer.unsure || p.blocker.kind != byBudget) {
		if answer.blocker.kind != p.blocker.kind {
			p.failures = 0
		}
		d.block(p, answer.blocker)
	}
	p.failures++
	p.lastReply, p.retryAt = d.now, time.Time{}
	if answer.blocker.kind == byBudget && !r.force {
		d.settleClaim(p, claimRefused)
		return
	}
	d.settleClaim(p, claimUnused)
	p.retryAt = d.now.Add(max(answer.wait, d.backoff(p.failures)))
	if r.force {
		d.deletionFailed(p, answer.blocker)
	}
}

// backoff stays short near a deadline, since an outage may end inside a notice.
func (d *drain) backoff(failures int) time.Duration {
	most := 10 * time.Second
	if !d.schedule.end.IsZero() {
		most = min(most, max(d.schedule.end.Sub(d.now)/100, time.Second))
	}
	pause := min(50*time.Millisecond<<min(failures, 8), most)
	return pause/2 + rand.N(pause/2)
}

// accept records that a request has signalled the pod.
func (d *drain) accept(p *pod, r request) {
	p.signalled, p.given, p.unsure = fateEvicted, r.grace, nil
	p.unblock(d.now)
	if pin := pinnedBy(p.object); r.force {
		p.signalled = fateForced
	} else if pin != "" {
		p.signalled, p.blocker = fateForced, blocker{byAnnotation, "annotation " + pin}
	}
	d.announce(p)
}
