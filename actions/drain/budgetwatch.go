package drain

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// budgetWatch follows one namespace's budgets, and shares what they allow among the blocked pods of all drains.
type budgetWatch struct {
	watch
	budgets []*budget
	claims  map[*claim]struct{}
	// turns has a [reservation]'s turn for each budget.
	turns map[string]chan struct{}
}

// claim is one of a budget's allowed disruptions, set aside for a pod until the status shows what became of it.
type claim struct {
	budget  *budget
	pod     string
	outcome claimOutcome
}

type claimOutcome int

const (
	claimOpen claimOutcome = iota
	claimUsed
	claimRefused
	claimUnused
)

func newBudgetWatch() *budgetWatch {
	return &budgetWatch{claims: map[*claim]struct{}{}, turns: map[string]chan struct{}{}}
}

func (w *budgetWatch) follow(ctx context.Context, client *kube.Client, namespace string) {
	follow(ctx, client.Budgets(namespace), metav1.ListOptions{}, kube.Follower[policyv1.PodDisruptionBudget]{
		Replace: func(all []*policyv1.PodDisruptionBudget) { w.change(func() { w.replace(all) }) },
		Update:  func(b *policyv1.PodDisruptionBudget) { w.change(func() { w.update(b) }) },
		Delete:  func(b *policyv1.PodDisruptionBudget) { w.change(func() { w.remove(b.Namespace + "/" + b.Name) }) },
		Health:  func(err error) { w.change(func() { w.trouble = err }) },
	})
}

func (w *budgetWatch) replace(all []*policyv1.PodDisruptionBudget) {
	w.listed, w.budgets = true, nil
	clear(w.claims)
	for _, b := range all {
		w.budgets = append(w.budgets, newBudget(b))
	}
}

func (w *budgetWatch) remove(name string) {
	w.budgets = slices.DeleteFunc(w.budgets, func(b *budget) bool { return b.name == name })
}

func (w *budgetWatch) update(object *policyv1.PodDisruptionBudget) {
	b := newBudget(object)
	// Each eviction is debited in a write of its own. While the allowance is
	// falling, a used claim's debit may be in a version that is yet to come.
	falling := slices.ContainsFunc(w.budgets, func(old *budget) bool { return old.name == b.name && old.allowed > b.allowed })
	maps.DeleteFunc(w.claims, func(c *claim, _ struct{}) bool {
		_, debited := object.Status.DisruptedPods[c.pod]
		return c.budget.name == b.name && (debited || c.outcome == claimRefused || c.outcome == claimUsed && !falling)
	})
	w.remove(b.name)
	w.budgets = append(w.budgets, b)
}

// advice is what the budgets say of a blocked pod.
type advice struct {
	// watching is false while changes to budgets may go unseen.
	watching bool
	// blocker describes the budgets that cover the pod, and is empty if none is known.
	blocker string
	// exempt is set if no budget stands in the way. It changes when the reason for that does.
	exempt string
	// claim is set if a disruption was set aside for the pod. It must be resolved.
	claim *claim
}

func (w *budgetWatch) ask(pod *corev1.Pod) advice {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := advice{watching: w.listed && w.trouble == nil}
	if !w.listed {
		return a
	}
	found := covering(w.budgets, pod)
	if len(found) == 0 {
		a.exempt = "no budget"
		return a
	}
	a.blocker = describeBudgets(found)
	switch b := found[0]; {
	case len(found) > 1:
	case b.exempts(pod):
		a.exempt = b.version
	case b.allowed > 0 && b.allowed > w.claimed(b):
		a.claim = &claim{budget: b, pod: pod.Name}
		w.claims[a.claim] = struct{}{}
	}
	return a
}

// reservation returns the pod's one budget, if it has that, and the means to debit it.
func (w *budgetWatch) reservation(client *kube.Client, pod *corev1.Pod) (*budget, *reservation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := covering(w.budgets, pod)
	if len(found) != 1 {
		return nil, nil
	}
	_, name, _ := strings.Cut(found[0].name, "/")
	if w.turns[name] == nil {
		w.turns[name] = make(chan struct{}, 1)
	}
	return found[0], &reservation{client.Budgets(pod.Namespace), name, pod.Name, w.turns[name]}
}

func (w *budgetWatch) claimed(b *budget) (count int) {
	for c := range w.claims {
		if c.budget.name == b.name {
			count++
		}
	}
	return count
}

// resolve says what became of a claim. A refused one stands until the status
// that misled us changes, so that the other blocked pods do not try in turn.
func (w *budgetWatch) resolve(c *claim, outcome claimOutcome) {
	w.change(func() {
		c.outcome = outcome
		if outcome == claimUnused || outcome == claimRefused && !slices.Contains(w.budgets, c.budget) {
			delete(w.claims, c)
		}
	})
}
