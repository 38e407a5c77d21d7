package kubetest

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *Cluster) delete(t *table, old Object, options metav1.DeleteOptions) error {
	if p := options.Preconditions; p != nil {
		if p.UID != nil && *p.UID != old.GetUID() {
			return t.wrongUID(old, *p.UID)
		}
		if p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion() {
			return t.wrongVersion(old)
		}
	}
	if len(options.DryRun) > 0 {
		return nil
	}
	grace, began := graceOf(old, options), now().Time
	if earlier := old.GetDeletionGracePeriodSeconds(); earlier != nil {
		if grace >= *earlier || options.GracePeriodSeconds == nil && grace > 0 {
			return nil
		}
		// A shorter grace period counts from the first deletion.
		began = old.GetDeletionTimestamp().Add(-seconds(*earlier))
	}
	due := metav1.NewTime(began.Add(seconds(grace)))
	if due.Before(new(now())) {
		due, grace = now(), min(grace, 1)
	}
	object := clone(old)
	object.SetDeletionTimestamp(&due)
	object.SetDeletionGracePeriodSeconds(&grace)
	if finalized(object) {
		object = nil
	}
	c.commit(t, old, object)
	return nil
}

// graceOf is zero for all but a pod that a kubelet has to stop.
func graceOf(object Object, options metav1.DeleteOptions) int64 {
	pod, ok := object.(*corev1.Pod)
	switch {
	case !ok || pod.Spec.NodeName == "" || finished(pod):
		return 0
	case options.GracePeriodSeconds == nil:
		return *pod.Spec.TerminationGracePeriodSeconds
	case *options.GracePeriodSeconds < 0:
		return 1
	}
	return *options.GracePeriodSeconds
}

func finalized(object Object) bool {
	grace := object.GetDeletionGracePeriodSeconds()
	return grace != nil && *grace == 0 && len(object.GetFinalizers()) == 0
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// evict debits the budget before it looks at preconditions, as the real server does.
func (c *Cluster) evict(namespace, name string, options metav1.DeleteOptions) error {
	pods := c.tables["pods"]
	if err := c.admit(pods, namespace, name); err != nil {
		return err
	}
	object, err := pods.get(namespace, name)
	if err != nil {
		return err
	}
	pod := object.(*corev1.Pod)
	if pod.Status.Phase != corev1.PodPending && !finished(pod) && pod.DeletionTimestamp == nil {
		switch budgets := c.budgetsOf(pod); {
		case len(budgets) > 1:
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
				Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
			}}
		case len(budgets) == 1 && !goesUnready(pod, budgets[0]):
			if err := c.debit(budgets[0], name, len(options.DryRun) > 0); err != nil {
				return err
			}
		}
	}
	return c.delete(pods, pod, options)
}

func (c *Cluster) budgetsOf(pod *corev1.Pod) (budgets []*policyv1.PodDisruptionBudget) {
	for _, object := range c.tables["poddisruptionbudgets"].selected(selection{namespace: pod.Namespace}) {
		budget := object.(*policyv1.PodDisruptionBudget)
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && (selection{labels: selector}).has(pod) {
			budgets = append(budgets, budget)
		}
	}
	return budgets
}

// goesUnready reports whether the pod is not ready and may leave without a debit.
func goesUnready(pod *corev1.Pod, budget *policyv1.PodDisruptionBudget) bool {
	if ready(pod) {
		return false
	}
	if policy := budget.Spec.UnhealthyPodEvictionPolicy; policy != nil && *policy == policyv1.AlwaysAllow {
		return true
	}
	return budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
}

func (c *Cluster) debit(budget *policyv1.PodDisruptionBudget, pod string, dryRun bool) error {
	const mostPending = 2000
	t := c.tables["poddisruptionbudgets"]
	switch status := budget.Status; {
	case status.ObservedGeneration < budget.Generation:
		return blocked(10, "The disruption budget %s is still being processed by the server.", budget.Name)
	case status.DisruptionsAllowed < 0:
		return apierrors.NewForbidden(t.resource, budget.Name, errors.New("pdb disruptions allowed is negative"))
	case len(status.DisruptedPods) > mostPending:
		return apierrors.NewForbidden(t.resource, budget.Name, errors.New("DisruptedPods map too big"))
	case status.DisruptionsAllowed == 0:
		return blocked(0, "The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy)
	case dryRun:
		return nil
	}
	debited := clone(budget)
	debited.Status.DisruptionsAllowed--
	if debited.Status.DisruptedPods == nil {
		debited.Status.DisruptedPods = map[string]metav1.Time{}
	}
	debited.Status.DisruptedPods[pod] = now()
	c.commit(t, budget, debited)
	return nil
}

func blocked(retryAfter int, format string, args ...any) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retryAfter)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(format, args...)}}
	return err
}
