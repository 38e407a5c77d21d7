package kubetest

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Namespace is where fixtures go unless told otherwise.
const Namespace = "default"

// Operator is the field manager of the changes that fixtures make.
const Operator = "kubectl"

// Add stores an object, status included. Like all fixtures it is not a
// request: it is neither logged nor intercepted.
func Add[T Object](c *Cluster, object T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return clone(must(c.create(c.tableOf(object), clone(object), Operator))).(T)
}

// Get returns a copy of an object, or nil.
func Get[T any](c *Cluster, namespace, name string) *T {
	c.mu.Lock()
	defer c.mu.Unlock()
	object, err := c.tableOf(new(T)).get(namespace, name)
	if err != nil {
		return nil
	}
	return any(clone(object)).(*T)
}

// List returns copies of all objects of a type, by namespace and name.
func List[T any](c *Cluster) (objects []*T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range c.tableOf(new(T)).selected(selection{}) {
		objects = append(objects, any(clone(object)).(*T))
	}
	return objects
}

// Edit changes an object, status included. The function must not call the cluster.
func Edit[T any](c *Cluster, namespace, name string, edit func(*T)) *T {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tableOf(new(T))
	old := must(t.get(namespace, name))
	object := clone(old)
	edit(any(object).(*T))
	return any(clone(must(c.replace(t, old, object, Operator)))).(*T)
}

// Remove takes away the object of this type and name at once, if there is one.
func (c *Cluster) Remove(object Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tableOf(object)
	if old := t.objects[keyOf(object)]; old != nil {
		c.commit(t, old, nil)
	}
}

// Node returns a copy of a Node, or nil.
func (c *Cluster) Node(name string) *corev1.Node { return Get[corev1.Node](c, "", name) }

// Pod returns a copy of a pod in [Namespace], or nil.
func (c *Cluster) Pod(name string) *corev1.Pod { return Get[corev1.Pod](c, Namespace, name) }

// AddNode adds a Ready Node whose machine is the EC2 instance i-NAME.
func (c *Cluster) AddNode(name string, edits ...func(*corev1.Node)) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}, Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1a/i-" + name},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "boot-1", OperatingSystem: "linux"}},
	}
	setCondition(node, corev1.NodeReady, corev1.ConditionTrue)
	return Add(c, edited(node, edits))
}

// AddPod adds a running, ready pod without an owner. It has the label app=NAME
// and 30 s of grace, and stops as soon as it is signalled.
func (c *Cluster) AddPod(node, name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	return Add(c, edited(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "app"}}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}, edits))
}

// App sets a pod's app label, by which budgets select.
func App(app string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels["app"] = app }
}

// InNamespace sets a pod's namespace.
func InNamespace(namespace string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Namespace = namespace }
}

// Annotated adds an annotation to a pod.
func Annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// Grace sets a pod's termination grace period.
func Grace(d time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(d / time.Second)) }
}

// Shutdown sets how long a pod takes to stop, if its grace period lasts.
func Shutdown(d time.Duration) func(*corev1.Pod) { return Annotated(shutdownAnnotation, d.String()) }

// OwnedBy gives a pod a controller, such as a "DaemonSet", whose UID is its name.
func OwnedBy(kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

// Unready makes a pod not ready.
func Unready(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
}

// AddBudget adds a budget for the pods labelled app=NAME that allows this many evictions.
func (c *Cluster) AddBudget(name string, allowed int32, edits ...func(*policyv1.PodDisruptionBudget)) *policyv1.PodDisruptionBudget {
	return Add(c, edited(&policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}},
		Status:     allowing(allowed, 1),
	}, edits))
}

// Allow opens a budget in [Namespace] for this many evictions, or closes it with zero.
func (c *Cluster) Allow(name string, allowed int32) {
	Edit(c, Namespace, name, func(budget *policyv1.PodDisruptionBudget) { budget.Status = allowing(allowed, budget.Generation) })
}

func allowing(allowed int32, generation int64) policyv1.PodDisruptionBudgetStatus {
	return policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: generation, DisruptionsAllowed: allowed,
		DesiredHealthy: 1, CurrentHealthy: 1 + allowed, ExpectedPods: 1 + allowed,
	}
}

func edited[T any](object *T, edits []func(*T)) *T {
	for _, edit := range edits {
		edit(object)
	}
	return object
}
