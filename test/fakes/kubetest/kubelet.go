package kubetest

import (
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Forever is the shutdown time of a pod that ignores SIGTERM.
const Forever = time.Duration(math.MaxInt64)

const shutdownAnnotation = "test.lastcall.dev/shutdown"

// Fate is what became of one pod. Its times are zero until they happen.
type Fate struct {
	// Signalled is when the pod gets SIGTERM, which is after its preStop hook. On a dead node it never does.
	Signalled time.Time
	// Grace is the grace period that it had then.
	Grace time.Duration
	// Gone is when it left the API.
	Gone time.Time
}

// Fate tells what became of the pod with this UID.
func (c *Cluster) Fate(pod *corev1.Pod) Fate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fate := c.fates[pod.UID]; fate != nil {
		return *fate
	}
	return Fate{}
}

// tend is the kubelet's view of a change to a pod.
func (c *Cluster) tend(old, pod *corev1.Pod) {
	if old == nil {
		c.fates[pod.UID] = &Fate{}
		old = pod
	}
	fate, alive := c.fates[old.UID], !c.deadNodes[old.Spec.NodeName]
	if pod == nil {
		fate.Gone = time.Now()
		if fate.Signalled.IsZero() && alive && old.Spec.NodeName != "" && !finished(old) {
			fate.Signalled = fate.Gone
		}
		return
	}
	if pod.DeletionGracePeriodSeconds == nil || !alive {
		return
	}
	if c.stopping[pod.UID] {
		return
	}
	// A pod without the annotation stops at once.
	shutdown, _ := time.ParseDuration(pod.Annotations[shutdownAnnotation])
	c.stopping[pod.UID], fate.Grace = true, seconds(*pod.DeletionGracePeriodSeconds)
	stopping := Stop(pod, fate.Grace, shutdown)
	fate.Signalled = time.Now().Add(stopping.Signal)
	exit := time.Now().Add(stopping.Exit)
	c.later(stopping.Exit+c.lag/2, pod, func(current *corev1.Pod) {
		stopped := clone(current)
		stopped.Status = stopping.Status(exit)
		c.commit(c.tables["pods"], current, stopped)
		c.later(c.lag/2, pod, func(current *corev1.Pod) {
			_ = c.delete(c.tables["pods"], current, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}) // Only a precondition can fail.
		})
	})
}

// later lets the kubelet act on a pod after a delay, if both are still there.
func (c *Cluster) later(delay time.Duration, pod *corev1.Pod, act func(current *corev1.Pod)) {
	time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if current := c.tables["pods"].objects[keyOf(pod)]; current != nil && current.GetUID() == pod.UID && !c.deadNodes[pod.Spec.NodeName] {
			act(current.(*corev1.Pod))
		}
	})
}

// defend has the kubelet put back, in its next round, the readiness of a running pod that a request has changed.
func (c *Cluster) defend(old, written *corev1.Pod) {
	if !ready(old) || ready(written) || written.Status.Phase != corev1.PodRunning {
		return
	}
	c.later(StatusPeriod-time.Since(c.started)%StatusPeriod, old, func(current *corev1.Pod) {
		if equality.Semantic.DeepEqual(current.Status, written.Status) {
			restored := clone(current)
			restored.Status = old.Status
			c.commit(c.tables["pods"], current, restored)
		}
	})
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// SlowKubelets makes kubelets as slow as real ones can be: a second to report that a pod has stopped, and another to remove it.
func (c *Cluster) SlowKubelets() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lag = 2 * time.Second
}

// KillKubelet stops a node's kubelet before the control plane has noticed: the
// Node stays Ready, and its deleted pods stay.
func (c *Cluster) KillKubelet(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadNodes[name] = true
}

// KillNode stops a node's kubelet and turns its Ready condition Unknown.
func (c *Cluster) KillNode(name string) {
	c.KillKubelet(name)
	c.SetCondition(name, corev1.NodeReady, corev1.ConditionUnknown)
}

// RebootNode brings a node back, Ready and with a new boot ID.
func (c *Cluster) RebootNode(name string) {
	Edit(c, "", name, func(node *corev1.Node) {
		node.Status.NodeInfo.BootID = fmt.Sprint("boot-after-", node.ResourceVersion)
		setCondition(node, corev1.NodeReady, corev1.ConditionTrue)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.deadNodes, name)
	for _, object := range c.tables["pods"].objects {
		if pod := object.(*corev1.Pod); pod.Spec.NodeName == name {
			delete(c.stopping, pod.UID)
			c.tend(pod, pod)
		}
	}
}

// SetCondition sets one condition of a Node.
func (c *Cluster) SetCondition(name string, condition corev1.NodeConditionType, status corev1.ConditionStatus) {
	Edit(c, "", name, func(node *corev1.Node) { setCondition(node, condition, status) })
}

func setCondition(node *corev1.Node, condition corev1.NodeConditionType, status corev1.ConditionStatus) {
	set := corev1.NodeCondition{Type: condition, Status: status, LastTransitionTime: now()}
	for i, existing := range node.Status.Conditions {
		if existing.Type == condition {
			if existing.Status != status {
				node.Status.Conditions[i] = set
			}
			return
		}
	}
	node.Status.Conditions = append(node.Status.Conditions, set)
}
