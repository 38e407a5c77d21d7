package drain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// budget is what a PodDisruptionBudget's status says about evictions.
type budget struct {
	name, version string
	selector      labels.Selector
	// allowed is how many ready pods may go, and unreadyMayGo whether others can go without counting.
	allowed      int
	unreadyMayGo bool
	// needsNone says that the budget wants no pod to be ready. The API server then debits even an unready one.
	needsNone bool
	// reserved has the pods that are debited already, and when. It is empty while the budget lacks pods even so.
	reserved map[string]time.Time
	counts   deps.Budget
}

func newBudget(b *policyv1.PodDisruptionBudget) *budget {
	selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
	if err != nil {
		selector = labels.Nothing()
	}
	policy, status := b.Spec.UnhealthyPodEvictionPolicy, b.Status
	out := &budget{
		name: b.Namespace + "/" + b.Name, version: b.ResourceVersion, selector: selector,
		needsNone: status.DesiredHealthy == 0, reserved: map[string]time.Time{},
		counts: deps.Budget{Name: b.Name, Wants: int(status.DesiredHealthy), Ready: int(status.CurrentHealthy), Pods: int(status.ExpectedPods)},
		unreadyMayGo: policy != nil && *policy == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy,
	}
	if status.ObservedGeneration >= b.Generation {
		out.allowed = int(status.DisruptionsAllowed)
	}
	if status.CurrentHealthy >= status.DesiredHealthy {
		for pod, at := range status.DisruptedPods {
			out.reserved[pod] = at.Time
		}
	}
	return out
}

// exempts reports whether the pod's eviction takes nothing more from the budget.
func (b *budget) exempts(pod *corev1.Pod) bool {
	return b.unreadyMayGo && !placement.Ready(pod) || !b.reserved[pod.Name].IsZero()
}

// covering returns the budgets, all of the pod's namespace, that its eviction is checked against.
func covering(budgets []*budget, pod *corev1.Pod) []*budget {
	if pod.Status.Phase == corev1.PodPending {
		return nil
	}
	var found []*budget
	for _, b := range budgets {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			found = append(found, b)
		}
	}
	return found
}

// describeBudgets names what blocks a pod.
func describeBudgets(budgets []*budget) string {
	if len(budgets) == 1 {
		return "budget " + budgets[0].name
	}
	var names []string
	for _, b := range budgets {
		names = append(names, b.name)
	}
	slices.Sort(names)
	return "overlapping budgets " + strings.Join(names, " and ")
}
