package cluster

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// budgetWatch follows one namespace's budgets, and shares what they allow among the blocked pods of all drains.
type budgetWatch struct {
	watch
	budgets []*budgets.Budget
	claims  map[*claim]struct{}
	// turns has a [reservation]'s turn for each budget.
	turns map[string]chan struct{}
}

// claim is one of a budget's allowed disruptions, set aside for a pod until the status shows what became of it.
type claim struct {
	budget  *budgets.Budget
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

func outcomeOf(r machine.Request, reply machine.Reply) claimOutcome {
	switch {
	case reply.Accepted && r.Op != machine.MarkEvictable:
		return claimUsed
	case reply.Blocker.Kind == result.ByBudget:
		return claimRefused
	}
	return claimUnused
}

func newBudgetWatch() *budgetWatch {
	return &budgetWatch{claims: map[*claim]struct{}{}, turns: map[string]chan struct{}{}}
}

func (w *budgetWatch) follow(ctx context.Context, client *kube.Client, namespace string) {
	follow(ctx, w.evictions, client.Budgets(namespace), metav1.ListOptions{}, kube.Follower[policyv1.PodDisruptionBudget]{
		Replace: func(all []*policyv1.PodDisruptionBudget) { w.change(func() { w.replace(all) }) },
		Update:  func(b *policyv1.PodDisruptionBudget) { w.change(func() { w.update(b) }) },
		Delete:  func(b *policyv1.PodDisruptionBudget) { w.change(func() { w.remove(b.Name) }) },
		Health:  func(err error) { w.change(func() { w.list.Err = err }) },
	})
}

func (w *budgetWatch) replace(all []*policyv1.PodDisruptionBudget) {
	w.list.Listed = true
	w.budgets = nil
	clear(w.claims)
	for _, b := range all {
		w.budgets = append(w.budgets, budgets.Of(b))
	}
}

func (w *budgetWatch) remove(name string) {
	w.budgets = slices.DeleteFunc(w.budgets, func(b *budgets.Budget) bool { return b.Name == name })
}

func (w *budgetWatch) update(object *policyv1.PodDisruptionBudget) {
	b := budgets.Of(object)
	// Each eviction is debited in a write of its own. While the allowance is
	// falling, a used claim's debit may be in a version that is yet to come.
	falling := slices.ContainsFunc(w.budgets, func(old *budgets.Budget) bool { return old.Name == b.Name && old.Allowed > b.Allowed })
	maps.DeleteFunc(w.claims, func(c *claim, _ struct{}) bool {
		_, debited := object.Status.DisruptedPods[c.pod]
		shown := debited || c.outcome == claimUsed && !falling
		return c.budget.Name == b.Name && (shown || c.outcome == claimRefused)
	})
	w.remove(b.Name)
	w.budgets = append(w.budgets, b)
}

func (w *budgetWatch) advise(pod *corev1.Pod) (budgets.Advice, machine.List) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.list.Listed {
		return budgets.Advice{}, w.list
	}
	return budgets.Advise(budgets.Covering(w.budgets, pod), pod, w.claimed), w.list
}

func (w *budgetWatch) claimed(b *budgets.Budget) (count int) {
	for c := range w.claims {
		if c.budget.Name == b.Name {
			count++
		}
	}
	return count
}

// claim sets one of a budget's disruptions aside. The result says what became of it. A refused
// one stands until the status that misled us changes, so that the other blocked pods do not try in turn.
func (w *budgetWatch) claim(b *budgets.Budget, pod *corev1.Pod) (resolve func(claimOutcome)) {
	c := &claim{budget: b, pod: pod.Name}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.claims[c] = struct{}{}
	return func(outcome claimOutcome) {
		w.change(func() {
			c.outcome = outcome
			statusChanged := !slices.Contains(w.budgets, b)
			if outcome == claimUnused || outcome == claimRefused && statusChanged {
				delete(w.claims, c)
			}
		})
	}
}

// reservation returns the means to debit a pod from its one budget.
func (w *budgetWatch) reservation(client *kube.Client, b *budgets.Budget, pod *corev1.Pod) *reservation {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.turns[b.Name] == nil {
		w.turns[b.Name] = make(chan struct{}, 1)
	}
	return &reservation{budgets: client.Budgets(pod.Namespace), budget: b.Name, pod: pod.Name, debited: b.Debited[pod.Name], turn: w.turns[b.Name]}
}
