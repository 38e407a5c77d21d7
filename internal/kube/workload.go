package kube

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workload is the object of which a pod is a replica. A pod with no controller is its own.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// String is KIND/NAME.
func (w Workload) String() string { return w.Kind + "/" + w.Name }

// WorkloadOf reads only the pod: a Deployment or an Argo Rollout names its ReplicaSets after itself and a label of their pods.
func WorkloadOf(pod *corev1.Pod) Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		// A surge hands a pod from its ReplicaSet to its Deployment.
		if i := slices.IndexFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "Deployment" }); i >= 0 {
			return Workload{pod.Namespace, "Deployment", pod.OwnerReferences[i].Name}
		}
		return Workload{pod.Namespace, "Pod", pod.Name}
	}
	if owner.Kind == "ReplicaSet" {
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
			return Workload{pod.Namespace, "Deployment", name}
		}
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels["rollouts-pod-template-hash"]); ok {
			return Workload{pod.Namespace, "Rollout", name}
		}
	}
	return Workload{pod.Namespace, owner.Kind, owner.Name}
}
