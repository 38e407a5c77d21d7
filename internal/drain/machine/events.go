package machine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
)

// Event is something that a driver tells the machine.
type Event interface{ applyTo(*Machine) }

// The events that come by themselves.
type (
	// PodsListed has all of the node's pods. Current says that the list is not from a cache that may lag.
	PodsListed struct {
		Pods    []*corev1.Pod
		Current bool
	}
	// PodChanged has a new or changed pod. The machine reads no earlier object of that pod again.
	PodChanged struct{ Pod *corev1.Pod }
	// PodRemoved has the last state of a pod whose object is gone.
	PodRemoved struct{ Pod *corev1.Pod }
	// WatchFailed says why the pods cannot be seen, or with nil that they can again.
	WatchFailed struct{ Err error }
	// NodeChanged must come before the first list, unless the node is alive.
	NodeChanged struct{ policy.Node }
	// DeadlinesMoved has the step's.
	DeadlinesMoved struct{ engine.Deadlines }
	// Paused keeps each pod that is in service as it is, or lets it go on.
	Paused bool
)

// The events of a drain whose pods a remover evicts.
type (
	// EvictionRequested says when the remover first and last asked for a pod, and until when it is refused.
	EvictionRequested struct {
		UID                types.UID
		Since, Last, Until time.Time
	}
	// EvictionWithdrawn says that no such request is on record.
	EvictionWithdrawn struct{ UID types.UID }
)

// The events that answer commands.
type (
	// Turn answers [Queue]. The machine uses it with [Send], or gives it back with [Dequeue].
	Turn struct{ UID types.UID }
	// Replied answers [Send].
	Replied struct {
		UID types.UID
		Reply
	}
	// Confirmed answers [Confirm]. Failure is set if the pod could not be read.
	Confirmed struct {
		UID         types.UID
		Terminating bool
		Failure     result.Blocker
	}
	// StepFailed may precede StepsEnded.
	StepFailed struct {
		UID         types.UID
		Step, Error string
	}
	// StepsEnded answers [TakeSteps].
	StepsEnded struct{ UID types.UID }
	// Warned answers [Warn], whether or not that worked.
	Warned struct{}
	// BalancersAnswered answers [LeaveBalancers]. Left says that the node has the label, and Labelled that it had not before.
	BalancersAnswered struct{ Left, Labelled bool }
	// HistoryRead answers [ReadHistory].
	HistoryRead result.StopTimes
)

// Reply is the meaning of the API server's answer to a [Request].
type Reply struct {
	// Gone means that the pod's UID no longer exists.
	Accepted, Gone bool
	// Awaited has the Services for whose sake nothing was done, as each has a replacement on its way.
	// Uncreated says that it has not been seen to exist, so that the question has to be asked again.
	Awaited   []string
	Uncreated bool
	// WhyNot says why a second copy of the pod would be unsafe or useless.
	WhyNot string

	// Blocker is why the request failed. RetryAfter is the least time until it is worth asking again.
	Blocker    result.Blocker
	RetryAfter time.Duration
	// Unsure means that the request may have taken effect all the same, and MayHaveDebited that it may have left a debit in the pod's budget.
	Unsure, MayHaveDebited bool
	// Stale means that the pod, or with OfBudget its budget, had changed since it was seen.
	Stale, OfBudget bool
	// Denied means that an admission rule refuses the request.
	Denied bool
	// WriteFailed says that a write to settle the pod failed. Warning is why the pod's Services may suffer.
	WriteFailed bool
	Warning     error
}

// View is what the watches, which all the drains of a process share, have shown so far. Reading it changes nothing.
// A namespace shows nothing until the machine has asked for its watch.
type View interface {
	// Services is for a pod that has wanted to leave since the given time.
	Services(pod *corev1.Pod, since, now time.Time) Services
	// Down reports whether a Service is known to have no ready endpoint but those that are excepted.
	Down(service types.NamespacedName, except func(services.Endpoint) bool) bool
	Budgets(pod *corev1.Pod) (budgets.Advice, List)
	Extensions() (services.Extensions, List)
	Balancers() (services.Balancers, List)
	// Warning is what the run's event says now.
	Warning() policy.Warning
	// EvictionsHang reports whether the requests that are queued ahead of the pod's get no answers.
	EvictionsHang(pod *corev1.Pod) bool
	// QueueFits reports whether those who are queued after the given deadline could each take that many turns, with the margin to spare.
	QueueFits(after time.Time, turns int, margin time.Duration) bool
}

// List is the state of a watch. Err is why changes may go unseen just now.
type List struct {
	Listed bool
	Err    error
	// Exact says that no change can go unseen, as in a simulation.
	Exact bool
}

// Services is a pod's place in them, with the state of the two watches that show it.
type Services struct {
	services.Membership
	Endpoints, Routing List
}

// applyTo has the rest of the drain's time divided afresh.
func (e DeadlinesMoved) applyTo(m *Machine) {
	m.waves.schedule.SetDeadlines(e.Deadlines, m.rules, m.now)
}

func (e WatchFailed) applyTo(m *Machine) { m.result.WatchError = e.Err }

func (e HistoryRead) applyTo(m *Machine) { m.watches.stops = e }

func (e Paused) applyTo(m *Machine) { m.node.paused = bool(e) }

// node is what a drain knows of its node.
type node struct {
	policy.Node
	// shutdown is when it was first seen to be shutting down.
	shutdown time.Time
	paused   bool
}

func (e NodeChanged) applyTo(m *Machine) {
	m.node.State = e.State
	m.node.Cilium = m.node.Cilium || e.Cilium
	m.node.OutOfBalancers = e.OutOfBalancers
	m.result.NodeDead = e.State.Dead()
	if e.State == policy.NodeShuttingDown && m.node.shutdown.IsZero() {
		m.node.shutdown = m.now
	}
}
