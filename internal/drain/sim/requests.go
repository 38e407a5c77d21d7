package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
)

// This file plays the API server and the kubelet.

var (
	takenOut = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: policy.SettlingReason}}
	evicted  = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: policy.ByEvictionAPI}}
)

// serve answers a request at once. The machine hears of the pod's change only after the reply, as it does with a watch.
func (w *world) serve(r machine.Request) {
	p := w.byUID[r.Pod.UID]
	reply := w.reply(p, r)
	w.tell(machine.Replied{UID: r.Pod.UID, Reply: reply})
	if !reply.Accepted || r.Op == machine.Surge {
		return
	}
	switch r.Op {
	case machine.TakeOut:
		w.takeOut(p)
	case machine.PutBack:
		p.object.Status.Conditions = p.original.conditions
		w.setInService(p, true)
	case machine.Evict, machine.MarkEvictable:
		// A remover evicts a pod as soon as it may.
		w.delete(p, r.Grace)
	}
	w.changed(p)
}

func (w *world) reply(p *pod, r machine.Request) machine.Reply {
	awaited := slices.DeleteFunc(slices.Clone(r.LastOf), func(service string) bool { return !w.replacementComing(p, service) })
	if len(awaited) > 0 {
		return machine.Reply{Awaited: awaited}
	}
	if r.Op == machine.Surge {
		return w.surge(p)
	}
	if r.Op == machine.PutBack || r.Force || p.budgetsAllow(r.Op) {
		return machine.Reply{Accepted: true}
	}
	return machine.Reply{Blocker: result.Blocker{Kind: result.ByBudget, Text: p.advice().Describe()}}
}

// replacementComing is what the live drain finds out from the pods that a Service selects.
func (w *world) replacementComing(p *pod, name string) bool {
	selector := w.snapshot.selectors[p.object.Namespace][name]
	if len(selector) == 0 {
		return false
	}
	for _, other := range w.pods {
		sibling := other != p && other.object.Namespace == p.object.Namespace && slices.Contains(other.services, name)
		if sibling && policy.Replaceable(other.object) || other == p && p.replaced {
			return true
		}
	}
	selects := labels.SelectorFromValidatedSet(selector)
	return slices.ContainsFunc(w.snapshot.unready[p.object.Namespace], func(other *corev1.Pod) bool {
		return selects.Matches(labels.Set(other.Labels)) && policy.PromisesEndpoint(other, w.now)
	})
}

func (p *pod) advice() budgets.Advice {
	return budgets.Advise(p.covering, p.object, func(*budgets.Budget) int { return 0 })
}

func (p *pod) budgetsAllow(op machine.Op) bool {
	advice := p.advice()
	debitedAlready := op == machine.TakeOut && !p.healthy && advice.Sole() != nil
	return advice.Open || advice.Exempt != "" || debitedAlready
}

func (w *world) setInService(p *pod, in bool) {
	w.setEndpoint(p, in)
	w.setServing(p, in)
	p.setHealthy(in)
}

func (w *world) takeOut(p *pod) {
	p.object.Status.Conditions = takenOut
	w.setInService(p, false)
	if w.kubeletWrites.IsZero() {
		return
	}
	next := w.kubeletWrites
	for !next.After(w.now) {
		next = next.Add(policy.StatusPeriod)
	}
	w.at(next, func() {
		if policy.TakenOut(p.object) {
			p.object.Status.Conditions = p.original.conditions
			w.setEndpoint(p, true)
			w.changed(p)
		}
	})
}

func (w *world) delete(p *pod, grace time.Duration) {
	p.object.Status.Conditions = evicted
	p.object.DeletionTimestamp = &metav1.Time{Time: w.now.Add(grace)}
	p.object.DeletionGracePeriodSeconds = new(int64(grace / time.Second))
	w.setInService(p, false)

	stops := max(grace, policy.LeastGrace) + p.forecast.Profile.Stop.Overrun
	if p.timing.Stop > 0 {
		stops = min(p.timing.Stop, stops+policy.Slack)
	}
	w.exit(p, w.now.Add(stops))
	if !p.replaced && policy.Replaceable(p.object) {
		w.startReplacement(p)
	}
}

// complete has a Job's pod succeed when its work is expected to be done, unless it is stopped first.
func (w *world) complete(p *pod) {
	if !p.timing.Completes.After(w.now) {
		return
	}
	w.at(p.timing.Completes, func() {
		if p.object.DeletionTimestamp == nil {
			p.object.Status.Phase = corev1.PodSucceeded
			w.setInService(p, false)
			w.changed(p)
		}
	})
}

// exit has a deleted pod go at the given time, unless its node is dead.
func (w *world) exit(p *pod, at time.Time) {
	if w.playing.Node.State.Dead() {
		return
	}
	w.at(at, func() {
		p.gone = true
		w.tell(machine.PodRemoved{Pod: p.object})
	})
}
