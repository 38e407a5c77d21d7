package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// Unit tests trust the in-memory API server, so it has to answer like the real one.
func TestInMemoryServerAnswersLikeTheRealOne(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{})
	pod := l.Pod(lab.PodSpec{Node: node.Name, App: "web", StopTime: lab.Forever})

	memory := kubetest.New()
	kubetest.Add(memory, node)
	current, err := l.Client.Pods(pod.Namespace).Get(t.Context(), pod.Name)
	lab.Check(t, err)
	kubetest.Shutdown(kubetest.Forever)(current)
	kubetest.Add(memory, current)

	want := kubetestTranscript(t, l.Client, node, pod)
	if diff := cmp.Diff(want, kubetestTranscript(t, memory.Client(), node, pod)); diff != "" {
		t.Errorf("-real +in memory:\n%s", diff)
	}
}

func kubetestTranscript(t *testing.T, client *kube.Client, node *corev1.Node, pod *corev1.Pod) (lines []string) {
	ctx, pods, budgets := t.Context(), client.Pods(pod.Namespace), client.Budgets(pod.Namespace)
	note := func(what string, err error) {
		var code int32
		if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
			code = refusal.ErrStatus.Code
		}
		after, _ := apierrors.SuggestsClientDelay(err)
		lines = append(lines, fmt.Sprintf("%.80s: %d, after %d, budget %t", what, code, after, apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)))
	}
	for _, patch := range []string{
		`{"metadata":{"resourceVersion":"1"}}`,
		`{"metadata":{"uid":"other"}}`,
		`{"metadata":{"uid":"other","resourceVersion":"1"}}`,
		`{"metadata":{"labels":{"at":"12:00"}}}`,
		`{"metadata":{"annotations":{"big":"` + strings.Repeat("x", 256<<10) + `"}}}`,
		`{"spec":{"taints":[{"key":"a","effect":"NoSchedule"},{"key":"a","effect":"NoSchedule"}]}}`,
		`{"spec":{"unschedulable":true}}`,
	} {
		_, err := client.Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(patch))
		note(patch, err)
	}
	_, err := client.Nodes().Patch(ctx, node.Name, types.JSONPatchType, []byte(`[{"op":"test","path":"/metadata/uid","value":"other"}]`))
	note("failed test", err)
	note("deletion of a successor", client.Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions("other")))

	evict := func(what string, uid types.UID) {
		note(what, client.Evict(ctx, pod.Namespace, pod.Name, *metav1.NewPreconditionDeleteOptions(string(uid))))
	}
	allow := func(evictions int32) {
		lab.Check(t, lab.Edit(ctx, budgets, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: b.Generation, DisruptionsAllowed: evictions}
		}, "status"))
	}
	budget := lab.NewBudget(pod.Namespace, "web", 1)
	kubetestCreate(ctx, t, budgets, budget)
	evict("stale budget", pod.UID)
	allow(0)
	evict("closed budget", pod.UID)
	allow(1)
	evict("other UID", "other")
	evict("after that debit", pod.UID)
	allow(1)
	budget.Name = "second"
	kubetestCreate(ctx, t, budgets, budget)
	evict("two budgets", pod.UID)
	lab.Check(t, budgets.Delete(ctx, budget.Name, metav1.DeleteOptions{}))
	evict("open budget", pod.UID)
	evict("already stopping", pod.UID)
	for _, grace := range []int64{60, 25} {
		lab.Check(t, pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(grace)))
		stopping, err := pods.Get(ctx, pod.Name)
		lab.Check(t, err)
		lines = append(lines, fmt.Sprintf("a grace of %d leaves %d", grace, *stopping.DeletionGracePeriodSeconds))
	}
	lab.Check(t, pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	evict("gone", pod.UID)
	return lines
}

func kubetestCreate(ctx context.Context, t *testing.T, budgets kube.Resource[policyv1.PodDisruptionBudget], budget *policyv1.PodDisruptionBudget) {
	t.Helper()
	_, err := budgets.Create(ctx, budget)
	lab.Check(t, err)
}
