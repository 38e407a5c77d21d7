package machine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
)

// Command is something that the machine has its driver do.
type Command interface{ command() }

// The commands that fill the [View].
type (
	// WatchServices follows a namespace's EndpointSlices and Services.
	WatchServices struct{ Namespace string }
	// WatchBudgets follows a namespace's disruption budgets.
	WatchBudgets struct{ Namespace string }
	// WatchExtensions follows the cluster's mutating webhooks and aggregated APIs.
	WatchExtensions struct{}
	// WatchBalancers follows what the cluster's Services say of its load balancers.
	WatchBalancers struct{}
	// ReadHistory asks for a [HistoryRead].
	ReadHistory struct{}
	// ListPods asks for a [PodsListed] that is current.
	ListPods struct{}
	// SetLeaving says whether the other pods, of any drain, can no longer rely on this one.
	SetLeaving struct {
		Pod     *corev1.Pod
		Leaving bool
	}
)

// The commands that act on the node.
type (
	// LeaveBalancers labels the node, if another can take its traffic. Each list in RelyOn must have such a node too.
	LeaveBalancers struct{ RelyOn [][]string }
	// RejoinBalancers takes the label off, if it is this step's.
	RejoinBalancers struct{}
)

// The commands that act on a pod.
type (
	// Queue asks for a [Turn] to send a request. Those with the earliest deadline come first.
	Queue struct {
		Pod      *corev1.Pod
		Deadline time.Time
		// Force has a queue of its own, so that it never waits behind evictions that hang.
		Force bool
	}
	// Dequeue gives up the pod's place in the queue, or its turn.
	Dequeue struct{ UID types.UID }
	// Send uses a turn. Those that [Machine.Stop] returns have none, and get no reply.
	Send struct{ Request }
	// Confirm reads a pod whose eviction the watch has not shown in time.
	Confirm struct{ Pod *corev1.Pod }
	// Warn writes a warning to the pod.
	Warn struct {
		Pod     *corev1.Pod
		Warning policy.Warning
	}
	// TakeSteps starts a pod's steps. Any that were taken before Since are taken again.
	TakeSteps struct {
		Pod             *corev1.Pod
		Steps           policy.Steps
		Since, Deadline time.Time
	}
	// MoveSteps gives them another deadline.
	MoveSteps struct {
		UID      types.UID
		Deadline time.Time
	}
	// StopSteps ends them early.
	StopSteps struct {
		UID   types.UID
		Cause error
	}
)

// The commands that only tell. Their pod is the machine's own, and changes with the next call.
type (
	// Entered says that a pod is in a new stage.
	Entered struct {
		Pod   *result.Pod
		Stage StageName
	}
	// Harmed adds to the run's harm.
	Harmed struct{ engine.Harm }
	// Report says what has happened. Which of the other fields are set depends on that.
	Report struct {
		What    Happening
		Pod     *result.Pod
		Err     error
		Service string
		After   time.Duration
	}
)

// Happening is what a [Report] is about.
type Happening int

// Those up to Stuck are about a pod.
const (
	// Malformed has the fault in the pod's annotations.
	Malformed Happening = iota
	CameBack
	Blocked
	StepsFailed
	BackInService
	Surged
	// EvictedTooSoon is for a pod that a remover got before it was ready to go, this long After it first asked.
	EvictedTooSoon
	// Signalled is for a pod that was evicted or forced.
	Signalled
	DeletionFailed
	Stuck
	// CannotSettle and the next four have the cause, and may come many times.
	CannotSettle
	CannotSurge
	CannotLeaveBalancers
	CannotListExtensions
	CannotListRouters
	ServiceDown
)

// Op is what a [Request] does.
type Op int

const (
	none Op = iota
	// TakeOut makes the pod unready.
	TakeOut
	// PutBack reverts that.
	PutBack
	// Evict deletes the pod if the request is forced.
	Evict
	// MarkEvictable lets a remover's eviction through.
	MarkEvictable
	// Surge has the pod's ReplicaSet start another while it serves.
	Surge
)

// Request is the calls to the API server that make one move of a pod.
type Request struct {
	Op  Op
	Pod *corev1.Pod
	// Patience is how long to wait for the reply.
	Patience time.Duration
	// Force ignores the pod's budget. Claim says that the request uses a disruption which other blocked pods could want.
	Force, Claim bool
	// LastOf names the Services that call the request off if they have a replacement on its way.
	// With MayAskAgain, so does an API server that gives no answer about that.
	LastOf      []string
	MayAskAgain bool

	// Grace is for an eviction. Unchanged makes that fail if the kubelet has put the pod back meanwhile.
	Grace     time.Duration
	Unchanged bool
	// Unmark makes a PutBack take a remover's marks off too, and hand the pod back to its ReplicaSet.
	Unmark bool
	// Again says that a TakeOut is for a pod that its kubelet has put back. Then is what will follow it.
	Again bool
	Then  Op
}

func (WatchServices) command()   {}
func (WatchBudgets) command()    {}
func (WatchExtensions) command() {}
func (WatchBalancers) command()  {}
func (ReadHistory) command()     {}
func (LeaveBalancers) command()  {}
func (RejoinBalancers) command() {}
func (Harmed) command()          {}
func (ListPods) command()        {}
func (SetLeaving) command()      {}
func (Queue) command()           {}
func (Dequeue) command()         {}
func (Send) command()            {}
func (Confirm) command()         {}
func (Warn) command()            {}
func (TakeSteps) command()       {}
func (MoveSteps) command()       {}
func (StopSteps) command()       {}
func (Entered) command()         {}
func (Report) command()          {}
