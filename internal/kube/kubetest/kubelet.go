package kubetest

import (
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Forever is the shutdown time of a pod that ignores SIGTERM.
const Forever = time.Duration(math.MaxInt64)

const shutdownAnnotation = "test.lastcall.dev/shutdown"

// Fate is what became of one pod. Its times are zero until they happen.
type Fate struct {
	// Signalled is when the pod got SIGTERM. On a dead node it never does.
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
	grace := seconds(*pod.DeletionGracePeriodSeconds)
	if fate.Signalled.IsZero() {
		fate.Signalled, fate.Grace = time.Now(), grace
	}
	// A pod without the annotation stops at once.
	shutdown, _ := time.ParseDuration(pod.Annotations[shutdownAnnotation])
	time.AfterFunc(time.Until(fate.Signalled.Add(min(shutdown, grace))), func() { c.stopped(pod) })
}

func (c *Cluster) stopped(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pods := c.tables["pods"]
	if current := pods.objects[keyOf(pod)]; current != nil && current.GetUID() == pod.UID && !c.deadNodes[pod.Spec.NodeName] {
		_ = c.delete(pods, current, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}) // Only a precondition can fail.
	}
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
