package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func recyclingAwaitMetric(t *testing.T, h *lab.Handler, want float64, name string, labels ...string) {
	t.Helper()
	lab.Await(t, func() error {
		metrics, err := h.Metrics(t.Context())
		if err == nil && metrics.Sum(name, labels...) != want {
			err = fmt.Errorf("%s%v is %v, want %v", name, labels, metrics.Sum(name, labels...), want)
		}
		return err
	})
}

// A cluster has one controller, so these take turns on a control plane of their own.
func TestRecycling(t *testing.T) {
	t.Parallel()
	plane := lab.NewPrivate(t, lab.ControlPlaneOptions{}).ControlPlane
	t.Run("a condition drains a node and shows in kubectl describe", func(t *testing.T) { recyclingByCondition(t, lab.On(t, plane)) })
	t.Run("a leader on an expiring node hands its run over", func(t *testing.T) { recyclingOfTheLeader(t, lab.On(t, plane)) })
}

func recyclingByCondition(t *testing.T, l *lab.Lab) {
	node := l.Node(lab.NodeSpec{Labels: map[string]string{"pool": l.Namespace}})
	pod := l.Pod(lab.PodSpec{Node: node.Name, App: "web"})
	// With no pipelines of its own, it uses the shipped one.
	h := l.Run(lab.HandlerOptions{PodName: "a", Config: `
version: 1
sources:
  nodeCondition:
    nodeSelector: pool=` + l.Namespace + `
    conditions: [{type: KernelDeadlock, status: True, for: 1s}]
`})
	lab.Check(t, l.Kubelet.SetCondition(t.Context(), node.Name, "KernelDeadlock", corev1.ConditionTrue))
	l.AwaitGone(pod)
	recyclingAwaitMetric(t, h, 1, "lastcall_runs_total", "pipeline", "node-condition", "outcome", "success")

	lab.Check(t, l.Kubelet.SetCondition(t.Context(), node.Name, "KernelDeadlock", corev1.ConditionFalse))
	l.AwaitCordon(node.Name, false)
	inOrder := regexp.MustCompile(`RunStarted .* lastcall .*\n.*RunSucceeded .*\n.*NodeRestored `)
	lab.Await(t, func() error {
		described, err := l.Kubectl(t.Context(), "", "describe", "node", node.Name)
		if err == nil && !inOrder.MatchString(described) {
			err = fmt.Errorf("kubectl describe node shows:\n%s", described)
		}
		return err
	})
	if listed, err := l.Kubectl(t.Context(), "", "get", "events", "-n", "default", "--field-selector", "source=lastcall"); err != nil || strings.Count(listed, "node/"+node.Name) != 3 {
		t.Errorf("want three Events, got %v:\n%s", err, listed)
	}
}

func recyclingOfTheLeader(t *testing.T, l *lab.Lab) {
	hook := lab.NewWebhook(t)
	old, other := l.Node(lab.NodeSpec{}), l.Node(lab.NodeSpec{})
	pod, budget := l.Pod(lab.PodSpec{Node: old.Name, App: "web"}), l.Budget("web")
	config := `
version: 1
sources:
  nodeAge: {nodeSelector: pool=` + l.Namespace + `, maxAge: 2s, hardDeadline: false}
pipelines:
  - name: recycle
    events: [node-expiry]
    concurrency: {limit: 1}
    steps: [{uses: cordon}, {uses: drain}]
    finally: [{uses: webhook, with: {url: "` + hook.URL + `"}}]
`
	first := l.Run(lab.HandlerOptions{PodName: "a", NodeName: old.Name, Config: config})
	recyclingAwaitMetric(t, first, 1, "lastcall_leader")
	second := l.Run(lab.HandlerOptions{PodName: "b", NodeName: other.Name, Config: config})

	l.EditNode(old.Name, func(n *corev1.Node) { n.Labels["pool"] = l.Namespace })
	recyclingAwaitMetric(t, second, 1, "lastcall_leader")
	recyclingAwaitMetric(t, first, 0, "lastcall_leader")
	l.AwaitCordon(old.Name, true)
	l.Allow(budget, 1)
	l.AwaitGone(pod)
	recyclingAwaitMetric(t, second, 1, "lastcall_runs_total", "outcome", "success")
	if calls, expiry := hook.Calls(), l.GetNode(old.Name).Annotations["lastcall.dev/expiry"]; len(calls) != 1 || !strings.Contains(expiry, `"started"`) {
		t.Errorf("%d webhooks, and the annotation is %q", len(calls), expiry)
	}
}
