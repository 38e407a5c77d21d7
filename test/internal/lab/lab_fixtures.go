package lab

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node creates a node, which is deleted when the test ends.
func (l *Lab) Node(spec NodeSpec) *corev1.Node {
	l.tb.Helper()
	return l.Nodes(1, spec)[0]
}

// Nodes creates that many alike.
func (l *Lab) Nodes(count int, spec NodeSpec) []*corev1.Node {
	l.tb.Helper()
	nodes, err := l.CreateNodes(l.tb.Context(), slices.Repeat([]NodeSpec{spec}, count)...)
	Check(l.tb, err)
	l.tb.Cleanup(func() {
		ctx, cancel := cleanupContext()
		defer cancel()
		for _, node := range nodes {
			// The test may have deleted it, and one left behind harms nobody.
			_ = l.Client.Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{})
		}
	})
	return nodes
}

// Pod creates a pod, and waits for it as [Cluster.CreatePods] does.
func (l *Lab) Pod(spec PodSpec) *corev1.Pod {
	l.tb.Helper()
	return l.Pods(1, spec)[0]
}

// Pods creates that many alike.
func (l *Lab) Pods(count int, spec PodSpec) []*corev1.Pod {
	l.tb.Helper()
	spec.Namespace = cmp.Or(spec.Namespace, l.Namespace)
	pods, err := l.CreatePods(l.tb.Context(), slices.Repeat([]PodSpec{spec}, count)...)
	Check(l.tb, err)
	return pods
}

// Deployment creates a Deployment and waits until its pods are ready, which
// needs the scheduler and [WorkloadControllers].
func (l *Lab) Deployment(replicas int32, pods PodSpec) *appsv1.Deployment {
	l.tb.Helper()
	pods.Namespace = cmp.Or(pods.Namespace, l.Namespace)
	deployments := l.Client.Deployments(pods.Namespace)
	deployment, err := deployments.Create(l.tb.Context(), NewDeployment(replicas, pods))
	Check(l.tb, err)
	Await(l.tb, func() error {
		current, err := deployments.Get(l.tb.Context(), deployment.Name)
		if err != nil {
			return err
		}
		if deployment = current; current.Status.ReadyReplicas != replicas {
			return fmt.Errorf("deployment %s has %d of %d pods ready", current.Name, current.Status.ReadyReplicas, replicas)
		}
		return nil
	})
	return deployment
}

// Budget creates a closed budget for an app in the test's namespace.
func (l *Lab) Budget(app string) *policyv1.PodDisruptionBudget {
	l.tb.Helper()
	budget, err := l.CreateBudget(l.tb.Context(), l.Namespace, app)
	Check(l.tb, err)
	return budget
}

// Allow lets that many evictions through the budget; zero closes it.
func (l *Lab) Allow(budget *policyv1.PodDisruptionBudget, evictions int) {
	l.tb.Helper()
	Check(l.tb, l.AllowEvictions(l.tb.Context(), budget, evictions))
}

// GetNode reads a node as it is now.
func (l *Lab) GetNode(name string) *corev1.Node {
	l.tb.Helper()
	node, err := l.Client.Nodes().Get(l.tb.Context(), name)
	Check(l.tb, err)
	return node
}

// EditNode changes a node's metadata or spec, as an operator would.
func (l *Lab) EditNode(name string, edit func(*corev1.Node)) {
	l.tb.Helper()
	Check(l.tb, Edit(l.tb.Context(), l.Client.Nodes(), name, edit))
}

// AwaitCordon waits until the node is cordoned, or until it is not.
func (l *Lab) AwaitCordon(node string, cordoned bool) {
	l.tb.Helper()
	Eventually(l.tb, fmt.Sprintf("node %s to have unschedulable: %t", node, cordoned), func() bool {
		return l.GetNode(node).Spec.Unschedulable == cordoned
	})
}

// AwaitSignalled waits until each pod has had its SIGTERM.
func (l *Lab) AwaitSignalled(pods ...*corev1.Pod) {
	l.tb.Helper()
	Check(l.tb, l.WaitSignalled(l.tb.Context(), pods...))
}

// AwaitGone waits until each pod has left the API.
func (l *Lab) AwaitGone(pods ...*corev1.Pod) {
	l.tb.Helper()
	Check(l.tb, l.WaitGone(l.tb.Context(), pods...))
}
