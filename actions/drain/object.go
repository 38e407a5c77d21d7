package drain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/placement"
)

// pins are the annotations, with their values, by which a pod asks not to be moved.
var pins = [][2]string{
	{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
	{"karpenter.sh/do-not-disrupt", "true"},
	{"karpenter.sh/do-not-evict", "true"},
}

// strip keeps only what this package reads, since a controller holds thousands of pods at once.
func strip(pod *corev1.Pod) {
	kept := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: pod.Labels,
			OwnerReferences: pod.OwnerReferences, Finalizers: pod.Finalizers,
			DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
		},
		Spec: corev1.PodSpec{
			PriorityClassName:             pod.Spec.PriorityClassName,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase},
	}
	for _, key := range []string{pinnedBy(pod), corev1.MirrorPodAnnotationKey} {
		if value, ok := pod.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	if toleratesCordon(pod) {
		kept.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	if placement.Ready(pod) {
		kept.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	*pod = kept
}

// pinnedBy returns the annotation that blocks the pod's eviction, if any.
func pinnedBy(pod *corev1.Pod) string {
	for _, pin := range pins {
		if strings.EqualFold(pod.Annotations[pin[0]], pin[1]) {
			return pin[0]
		}
	}
	return ""
}

func ownGrace(pod *corev1.Pod) time.Duration {
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		// The API sets no upper limit, and sums of durations must not overflow.
		const year = 365 * 24 * 60 * 60
		return time.Duration(min(max(*seconds, 0), year)) * time.Second
	}
	return corev1.DefaultTerminationGracePeriodSeconds * time.Second
}

// onlyFinalizersRemain reports whether a deleted pod's containers have exited,
// while its object is kept for some controller that a drain cannot hurry.
func onlyFinalizersRemain(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp != nil && len(pod.Finalizers) > 0 && (placement.Finished(pod) || grace != nil && *grace == 0)
}

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule) &&
			(t.Key == corev1.TaintNodeUnschedulable || t.Key == "" && t.Operator == corev1.TolerationOpExists)
	})
}

// ownerOf returns the UID of the pod's controller, which is empty for a bare pod.
func ownerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}
