package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
)

// EachPod is one entry of a drain's eachPod.
type EachPod struct {
	Selection
	Steps []string `json:"steps" required:"true" format:"step" doc:"The steps, in order. They also see pod."`
}

// Among picks the entry's steps out of all of a drain's.
func (e EachPod) Among(all []engine.Step) []engine.Step {
	return slices.DeleteFunc(slices.Clone(all), func(step engine.Step) bool { return !slices.Contains(e.Steps, step.Name) })
}

// PodOf is what a pod's steps see of it, less its deadline.
func PodOf(pod *corev1.Pod) engine.Pod {
	p := engine.Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), IP: pod.Status.PodIP,
		Labels: pod.Labels, Annotations: maps.Clone(pod.Annotations),
	}
	// It is a copy of the manifest, with any secrets in its environment.
	delete(p.Annotations, corev1.LastAppliedConfigAnnotation)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		p.Owner = engine.Owner{Kind: owner.Kind, Name: owner.Name}
	}
	return p
}
