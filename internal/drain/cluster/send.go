package cluster

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/gate"
)

// tracedRequests bounds the spans of a pod that is refused for hours.
const tracedRequests = 10

// podRequests is one pod's place in a queue, and what it has sent.
type podRequests struct {
	// ticket counts its places, of which only the latest is good. turn is set while the machine decides what to use it for.
	ticket int
	turn   *gate.Turn
	count  int
	forced bool
	// overdue cancels the requests that were given up on.
	overdue []context.CancelFunc
}

func (d *drain) queue(ctx context.Context, c machine.Queue) {
	uid := c.Pod.UID
	if d.requests[uid] == nil {
		d.requests[uid] = &podRequests{}
	}
	p := d.requests[uid]
	ticket := p.ticket
	use := func(turn *gate.Turn) {
		if p.ticket != ticket || ctx.Err() != nil {
			turn.Leave()
			return
		}
		p.turn = turn
		d.deciding.Lock()
		defer d.deciding.Unlock()
		d.handle(ctx, machine.Turn{UID: uid})
	}
	grant := func(turn *gate.Turn) bool { return d.inbox.post(func() { use(turn) }) }
	if c.Force {
		d.Gates.Deletions.Enter(c.Deadline, grant)
	} else {
		d.Gates.Evictions.Enter(c.Deadline, grant, quotasOf(c.Pod)...)
	}
}

func (p *podRequests) dequeue() {
	p.ticket++
	if p.turn != nil {
		p.turn.Leave()
		p.turn = nil
	}
}

// send uses the pod's turn.
func (d *drain) send(ctx context.Context, asked machine.Request) {
	p, r := d.requests[asked.Pod.UID], d.requestFor(asked)
	turn, resolve := p.turn, d.claim(asked)
	p.turn = nil
	var span trace.Span
	if firstForced := asked.Force && !p.forced; p.count < tracedRequests || firstForced {
		span = d.reporter.spans[asked.Pod.UID]
	}
	p.count++
	p.forced = asked.Force && asked.Op == machine.Evict
	if asked.Force {
		// They can achieve nothing now, and each has a seat in the API server that the deletions need.
		for _, cancel := range p.overdue {
			cancel()
		}
		p.overdue = nil
	}
	tell := func(reply machine.Reply) {
		d.inbox.post(func() {
			resolve(outcomeOf(asked, reply))
			d.handle(ctx, machine.Replied{UID: asked.Pod.UID, Reply: reply})
		})
	}
	sending, cancel := context.WithCancel(trace.ContextWithSpan(ctx, span))
	d.workers.Go(func() {
		defer cancel()
		// A slow request is given up on, but not cancelled: an eviction that is cut
		// short may have used up its budget and left its pod. The watch shows a late success.
		overdue := time.AfterFunc(asked.Patience, func() {
			if !asked.Force {
				d.inbox.post(func() { p.overdue = append(p.overdue, cancel) })
			}
			tell(r.unanswered())
		})
		done := turn.Use()
		reply := r.perform(sending)
		if reply.Blocker == throttling {
			d.Gates.Evictions.Throttled()
		}
		done()
		if overdue.Stop() {
			tell(reply)
		}
	})
}

func (d *drain) requestFor(asked machine.Request) *request {
	r := &request{Request: asked, client: d.Deps.Kube, call: d.Call}
	if asked.Op != machine.TakeOut && asked.Op != machine.PutBack {
		return r
	}
	advice, _ := d.view.Budgets(asked.Pod)
	if b := advice.Sole(); b != nil {
		r.budget = d.view.budgets.joined[b.Namespace].reservation(d.Deps.Kube, b, asked.Pod)
	}
	return r
}

// claim keeps the other blocked pods from the disruption that a request is about to use.
func (d *drain) claim(r machine.Request) (resolve func(claimOutcome)) {
	if r.Claim {
		if advice, _ := d.view.Budgets(r.Pod); advice.Open {
			return d.view.budgets.joined[r.Pod.Namespace].claim(advice.Sole(), r.Pod)
		}
	}
	return func(claimOutcome) {}
}

// confirm reads a pod whose eviction the watch has not shown in time.
func (d *drain) confirm(ctx context.Context, evicted *corev1.Pod) {
	const patience = 2 * time.Second
	reading, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer := machine.Confirmed{UID: evicted.UID}
	switch current, err := d.Deps.Kube.Pods(evicted.Namespace).Get(reading, evicted.Name); {
	case ctx.Err() != nil:
		return
	case apierrors.IsNotFound(err):
		answer.Terminating = true
	case err != nil:
		answer.Failure = readReply(evicted.Namespace, err).Blocker
	default:
		answer.Terminating = current.UID != evicted.UID || current.DeletionTimestamp != nil
	}
	d.post(ctx, answer)
}
