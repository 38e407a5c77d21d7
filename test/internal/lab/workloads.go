package lab

import (
	"cmp"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Owner is what a pod belongs to. The owning object does not exist, so the
// garbage collector would remove such a pod: where it runs, use Bare or a Deployment.
type Owner string

// The owners.
const (
	ReplicaSet  Owner = "ReplicaSet"
	StatefulSet Owner = "StatefulSet"
	DaemonSet   Owner = "DaemonSet"
	Job         Owner = "Job"
	// Mirror is the API's copy of a static pod.
	Mirror Owner = "Node"
	// Bare is a pod with no owner.
	Bare Owner = "none"
)

// Forever as a pod's StartTime keeps it Pending, and as its StopTime makes it use all of its grace period.
const Forever = 1000 * time.Hour

// These annotations tell the [Kubelet] how a pod behaves. They travel with a Deployment's template.
const (
	startTimeAnnotation = "lab.test/start-time"
	stopTimeAnnotation  = "lab.test/stop-time"
)

// PodSpec describes a pod. Its zero value is a ReplicaSet's pod with a unique name.
type PodSpec struct {
	Name, Namespace string
	// Node is the node's name. Empty leaves the pod to the scheduler.
	Node string
	// App becomes the label "app", which budgets and Deployments select.
	App                 string
	Labels, Annotations map[string]string
	Owner               Owner
	// PriorityClass is, for instance, system-cluster-critical.
	PriorityClass string
	// Grace is terminationGracePeriodSeconds; zero means the usual 30 s.
	Grace time.Duration
	// StartTime is how long the pod takes to become Ready, and StopTime how long to exit after SIGTERM.
	StartTime, StopTime time.Duration
	// CPU is the pod's request, as a quantity.
	CPU string
	// Edit changes anything else.
	Edit func(*corev1.Pod)
}

// NewPod builds a pod without creating it.
func NewPod(spec PodSpec) *corev1.Pod {
	app := cmp.Or(spec.App, "app")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: cmp.Or(spec.Name, UniqueName(app)), Namespace: cmp.Or(spec.Namespace, metav1.NamespaceDefault),
			Labels: map[string]string{"app": app}, Annotations: map[string]string{},
		},
		Spec: corev1.PodSpec{
			NodeName: spec.Node, PriorityClassName: spec.PriorityClass,
			TerminationGracePeriodSeconds: new(int64(cmp.Or(spec.Grace, 30*time.Second).Seconds())),
			Containers:                    []corev1.Container{{Name: "main", Image: "registry.example.com/" + app + ":1"}},
		},
	}
	maps.Copy(pod.Labels, spec.Labels)
	maps.Copy(pod.Annotations, spec.Annotations)
	for key, d := range map[string]time.Duration{startTimeAnnotation: spec.StartTime, stopTimeAnnotation: spec.StopTime} {
		if d > 0 {
			pod.Annotations[key] = d.String()
		}
	}
	if spec.CPU != "" {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(spec.CPU)}
	}
	setOwner(pod, cmp.Or(spec.Owner, ReplicaSet), app)
	if spec.Edit != nil {
		spec.Edit(pod)
	}
	return pod
}

func setOwner(pod *corev1.Pod, owner Owner, name string) {
	version := "apps/v1"
	switch owner {
	case Bare:
		return
	case Job:
		version = "batch/v1"
	case Mirror:
		version, name = "v1", pod.Spec.NodeName
		pod.Annotations[corev1.MirrorPodAnnotationKey] = "lab"
	}
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: version, Kind: string(owner), Name: name, UID: types.UID("uid-of-" + name), Controller: new(true),
	}}
}

// NewDeployment builds a Deployment, named after the pods' App, without creating it.
func NewDeployment(replicas int32, pods PodSpec) *appsv1.Deployment {
	pod := NewPod(pods)
	app := pod.Labels["app"]
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app, Namespace: pod.Namespace},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations},
				Spec:       pod.Spec,
			},
		},
	}
}

// ServicePort is the port of every Service, and of the pods behind it.
const ServicePort = 8080

// NewService builds a Service, named after the app, without creating it.
func NewService(namespace, app string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app, Namespace: namespace},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: ServicePort}}},
	}
}

// NewBudget builds a PodDisruptionBudget, named after the app, without creating it.
func NewBudget(namespace, app string, minAvailable int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app, Namespace: namespace},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(minAvailable)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		},
	}
}
