// Package budgets reads what PodDisruptionBudgets say about evictions. It does no I/O and reads no clock.
package budgets

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/internal/placement"
)

// Budget is a PodDisruptionBudget's selector and status.
type Budget struct {
	Namespace, Name, Version string
	Selector                 labels.Selector
	// Wants is how many of its Pods must be ready, and Ready how many are. Allowed is how many ready ones may go.
	Wants, Ready, Pods, Allowed int
	// AlwaysAllowsUnready is its unhealthyPodEvictionPolicy.
	AlwaysAllowsUnready bool
	// Failure is the disruption controller's message if it cannot work the budget out. It then allows nothing.
	Failure string
	// Debited has the pods that are debited already, and when. It is empty while the budget lacks pods even so.
	Debited map[string]time.Time
}

// Of reads the object.
func Of(object *policyv1.PodDisruptionBudget) *Budget {
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil {
		selector = labels.Nothing()
	}
	policy, status := object.Spec.UnhealthyPodEvictionPolicy, object.Status
	b := &Budget{
		Namespace: object.Namespace, Name: object.Name, Version: object.ResourceVersion, Selector: selector,
		Wants: int(status.DesiredHealthy), Ready: int(status.CurrentHealthy), Pods: int(status.ExpectedPods),
		AlwaysAllowsUnready: policy != nil && *policy == policyv1.AlwaysAllow, Debited: map[string]time.Time{},
	}
	if status.ObservedGeneration >= object.Generation {
		b.Allowed = int(status.DisruptionsAllowed)
	}
	if c := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Reason == policyv1.SyncFailedReason {
		b.Failure = c.Message
	}
	if b.Ready >= b.Wants {
		for pod, at := range status.DisruptedPods {
			b.Debited[pod] = at.Time
		}
	}
	return b
}

// Title is NAMESPACE/NAME.
func (b *Budget) Title() string { return b.Namespace + "/" + b.Name }

// Remedy is for a budget that has a Failure. Only that form needs no scale subresource of the pods' owner.
const Remedy = "give it a whole number in minAvailable"

// OpensWithSurge reports whether the budget wants exactly as many ready pods as there are.
func (b *Budget) OpensWithSurge() bool { return b.Failure == "" && b.Pods > 0 && b.Wants == b.Pods }

// LetsUnreadyGo reports whether the API server evicts an unready pod without a debit.
func (b *Budget) LetsUnreadyGo() bool {
	return b.AlwaysAllowsUnready || b.Wants > 0 && b.Ready >= b.Wants
}

// Exempts reports whether the pod's eviction takes nothing more from the budget.
func (b *Budget) Exempts(pod *corev1.Pod) bool {
	if !b.Debited[pod.Name].IsZero() {
		return true
	}
	return b.LetsUnreadyGo() && !placement.Ready(pod)
}

// Covering returns the budgets, all of the pod's namespace, that its eviction is checked against.
func Covering(all []*Budget, pod *corev1.Pod) (found []*Budget) {
	if pod.Status.Phase == corev1.PodPending {
		return nil
	}
	for _, b := range all {
		if b.Selector.Matches(labels.Set(pod.Labels)) {
			found = append(found, b)
		}
	}
	return found
}

// Advice is what the budgets say of one pod.
type Advice struct {
	// Covering has the pod's budgets.
	Covering []*Budget
	// Exempt is set if no budget stands in the way. It changes when the reason for that does.
	Exempt string
	// Open says that the pod's one budget has a disruption which no other pod has claimed.
	Open bool
}

// Advise judges a pod by the budgets that cover it. claimed counts a budget's disruptions that its status is yet to show as used.
func Advise(covering []*Budget, pod *corev1.Pod, claimed func(*Budget) int) Advice {
	a := Advice{Covering: covering}
	switch {
	case len(covering) == 0:
		a.Exempt = "no budget"
	case len(covering) > 1:
	case covering[0].Exempts(pod):
		a.Exempt = covering[0].Version
	default:
		a.Open = covering[0].Allowed > claimed(covering[0])
	}
	return a
}

// Sole is nil unless exactly one budget covers the pod.
func (a Advice) Sole() *Budget {
	if len(a.Covering) != 1 {
		return nil
	}
	return a.Covering[0]
}

// Describe names the budgets as a blocker.
func (a Advice) Describe() string {
	switch b := a.Sole(); {
	case b == nil:
	case b.Failure != "":
		return fmt.Sprintf("budget %s, which Kubernetes cannot work out (%.200s); %s", b.Title(), b.Failure, Remedy)
	default:
		return "budget " + b.Title()
	}
	var names []string
	for _, b := range a.Covering {
		names = append(names, b.Title())
	}
	slices.Sort(names)
	return "overlapping budgets " + strings.Join(names, " and ")
}
