// Package leader picks the one controller replica that works, through a Lease.
//
// Times in the Lease are only compared for equality: a Lease has expired when
// this process has seen it unchanged for its duration, so clocks need not agree.
package leader

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	leaseDuration = 10 * time.Second
	renewDeadline = 7 * time.Second
	retryPeriod   = time.Second
	// callTimeout leaves time for another try within the renew deadline.
	callTimeout = 5 * time.Second
	// courtesy is how long a replica lets a better-placed one go first.
	courtesy = 3 * time.Second
	// During a handover the two replicas look this often, for this long.
	hurriedPeriod = 200 * time.Millisecond
	hurryFor      = 5 * time.Second
)

// Permission is what an elector needs. All but create can be limited to its own Lease.
var Permission = engine.Permission{API: "Kubernetes", Resource: "leases.coordination.k8s.io", Verbs: []string{"create", "get", "update"}, NamespaceFrom: "namespace"}

// TakeoverTime is ample for a standby to answer a yielding leader.
const TakeoverTime = hurryFor

// Options say which Lease to hold, and as whom.
type Options struct {
	Client          *kube.Client
	Namespace, Name string
	// Identity is the pod's name. A process that finds it in the Lease leads at once.
	Identity string
	Log      *slog.Logger
	// Health, which may be nil, is told whether the Lease is in reach. One failed call is not reported.
	Health func(error)
}

// Elector is one replica's part in the election.
type Elector struct {
	o      Options
	leases kube.Resource[coordinationv1.Lease]
	wake   chan struct{}

	yielding atomic.Bool
	// renewed is when the last successful renewal was sent; nil on standby.
	renewed atomic.Pointer[time.Time]

	// The rest belongs to Run.
	term       *term
	lease      *coordinationv1.Lease
	seen       observation
	hurryUntil time.Time
	failures   int
}

// term is one call of the lead function.
type term struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// New makes an elector, without using the network.
func New(o Options) *Elector {
	o.Log = o.Log.With("lease", o.Namespace+"/"+o.Name)
	return &Elector{o: o, leases: o.Client.Leases(o.Namespace), wake: make(chan struct{}, 1)}
}

// Fresh reports whether this replica is sure that it leads: it has renewed the
// Lease within 7 s, so that no other can have taken it.
func (e *Elector) Fresh() bool {
	renewed := e.renewed.Load()
	return renewed != nil && time.Since(*renewed) < renewDeadline
}

// Yield says whether this replica's own node is going. A yielding leader goes on
// leading until another replica asks for the Lease, and a yielding standby takes
// the Lease only if no other does. It does not block.
func (e *Elector) Yield(yield bool) {
	if e.yielding.Swap(yield) != yield {
		timeutil.Wake(e.wake)
	}
}

// Run calls lead for each term as leader, one at a time, until ctx ends. A term
// outlasts an outage of the API server: its context ends only with ctx, with a
// handover, or when another replica is seen to hold the Lease. The Lease is
// renewed until lead has returned, and then released.
func (e *Elector) Run(ctx context.Context, lead func(context.Context)) {
	for {
		began := time.Now()
		switch {
		case e.term != nil:
			e.report(e.renew(context.WithoutCancel(ctx)))
		case ctx.Err() != nil:
			return
		default:
			won, err := e.campaign(ctx)
			if ctx.Err() == nil {
				e.report(err)
			}
			if won {
				e.begin(ctx, lead)
			}
		}
		e.pause(ctx, began)
	}
}

// pause waits for the next try, and releases the Lease if the term ends meanwhile.
func (e *Elector) pause(ctx context.Context, lastTry time.Time) {
	period := retryPeriod
	if time.Now().Before(e.hurryUntil) {
		period = hurriedPeriod
	}
	next := time.After(time.Until(lastTry.Add(period)))
	if e.term != nil {
		select {
		case <-next:
			if !closed(e.term.done) {
				return
			}
			next = time.After(period)
		case <-e.wake:
			return
		case <-e.term.done:
		}
		e.end()
		e.release(context.WithoutCancel(ctx))
	}
	select {
	case <-next:
	case <-e.wake:
	case <-ctx.Done():
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (e *Elector) begin(ctx context.Context, lead func(context.Context)) {
	e.o.Log.Info("leading", "identity", e.o.Identity)
	ctx, cancel := context.WithCancel(ctx)
	t := &term{cancel, make(chan struct{})}
	e.term, e.hurryUntil = t, time.Time{}
	go func() {
		defer close(t.done)
		lead(ctx)
	}()
}

func (e *Elector) end() {
	e.renewed.Store(nil)
	e.term.cancel()
	<-e.term.done
	e.term, e.seen, e.hurryUntil = nil, observation{}, time.Time{}
}
