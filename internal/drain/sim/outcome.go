package sim

import (
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Outcome is what a node's drains do.
type Outcome struct {
	// Drain, Takes and Pods are of the last one. Earlier has the pods that were gone before it.
	Drain         *result.Drain
	Takes         time.Duration
	Pods, Earlier []*Pod
	// Down has the workloads that are left with no ready pod, be it by a drain or by the loss of the node. DownInDrain has those of the last drain.
	Down, DownInDrain []kube.Workload
	// WentDown has the Services that a drain leaves with no ready endpoint, as NAMESPACE/NAME.
	WentDown []string
}

// Names sorts workloads as NAMESPACE/NAME.
func Names(workloads []kube.Workload) []string {
	names := []string{}
	for _, w := range workloads {
		names = append(names, w.Namespace+"/"+w.Name)
	}
	slices.Sort(names)
	return names
}

// Pod is what a drain does to one pod.
type Pod struct {
	// Pod has the object as the snapshot does.
	*result.Pod
	Profile  policy.Profile
	Workload kube.Workload
	// Ready counts the workload's ready pods, on any node.
	Ready   int
	Timing  Timing
	Budgets []*budgets.Budget
	// Own says that it is lastcall's. Forced holds also where a dead node hides that in the fate.
	Own, Forced, Warned bool
	// These say that it was in the stage of that name.
	Outlasts, Completes, AwaitsBalancers bool
	Steps                                Steps
	// Faults are in its annotations.
	Faults []error
}

// Steps are those that a pod gets.
type Steps struct {
	policy.Steps
	// Plans are asked for only if the timing does not say how long the steps take.
	Plans           []engine.StepPreview
	Start, Deadline time.Time
}

// StaysBlocked reports whether the pod is forced, or left behind for what blocks it.
func (p *Pod) StaysBlocked() bool {
	return p.Forced || p.Fate == result.Left && p.Reason == result.Blocked
}

// BudgetNeverOpens reports whether the pod has one budget, which wants all of its pods ready.
func (p *Pod) BudgetNeverOpens() bool {
	return len(p.Budgets) == 1 && p.Budgets[0].Wants >= p.Budgets[0].Pods
}

// add takes in a drain that has just been played.
func (o *Outcome) add(w *world, played *result.Drain) {
	for _, p := range o.Pods {
		if !slices.ContainsFunc(played.Pods, func(other *result.Pod) bool { return other.Object.UID == p.Object.UID && !other.Fate.Stays() }) {
			o.Earlier = append(o.Earlier, p)
		}
	}
	o.Pods = make([]*Pod, len(played.Pods))
	for i, seen := range played.Pods {
		p := w.byUID[seen.Object.UID]
		p.forecast.Pod = seen
		o.Pods[i] = p.forecast
	}
	o.Drain = played
	o.Takes = w.now.Sub(w.playing.Start)
	o.DownInDrain = slices.Clone(w.down[len(o.Down):])
	o.Down = w.down
	o.WentDown = append(o.WentDown, played.WentDown...)
}

// ServicesDown names the Services that a pod, as their last, leaves with no ready endpoint.
func (o *Outcome) ServicesDown(p *Pod) (down []string) {
	for _, name := range p.Services {
		servesLonger := func(other *Pod) bool {
			sibling := other.Object.Namespace == p.Object.Namespace && slices.Contains(other.Services, name)
			return sibling && other.Times.Unserving().After(p.Times.Unserving())
		}
		if slices.Contains(o.WentDown, p.Object.Namespace+"/"+name) && !slices.ContainsFunc(o.Pods, servesLonger) {
			down = append(down, name)
		}
	}
	return down
}

// All has each pod once, as the last drain that does not skip it leaves it.
func (o *Outcome) All() []*Pod {
	all := slices.Clone(o.Earlier)
	for _, p := range o.Pods {
		if !slices.ContainsFunc(o.Earlier, func(other *Pod) bool { return other.Object == p.Object }) {
			all = append(all, p)
		}
	}
	return all
}
