package policy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file reads a pod's status.

// SettlingReason marks the conditions that a drain has set false.
const SettlingReason = "Settling"

// RoutedBy are the conditions by which endpoints are chosen. Services go by the first. The AWS Load
// Balancer Controller keeps a target while the second is true, as it is when only a readiness gate fails.
var RoutedBy = []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady}

// Condition is zero if the pod has none of this type.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return pod.Status.Conditions[i]
		}
	}
	return corev1.PodCondition{}
}

// MayGetTraffic reports whether any condition in [RoutedBy] is true.
func MayGetTraffic(pod *corev1.Pod) bool {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Status == corev1.ConditionTrue && slices.Contains(RoutedBy, c.Type) {
			return true
		}
	}
	return false
}

// SetByDrain reports a condition that is false only because a drain says so.
func SetByDrain(c corev1.PodCondition) bool {
	return c.Status == corev1.ConditionFalse && c.Reason == SettlingReason
}

// TakenOut reports whether the pod is out of service only because a drain says so.
func TakenOut(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, SetByDrain) && !MayGetTraffic(pod)
}

// PromisesEndpoint reports whether a pod that its Service cannot rely on now is starting, or is leaving and will be replaced.
func PromisesEndpoint(pod *corev1.Pod, now time.Time) bool {
	// One that has not turned ready in this time is stuck.
	const longestStart = 10 * time.Minute
	switch {
	case pod.DeletionTimestamp != nil, placement.Ready(pod), TakenOut(pod):
		return Replaceable(pod)
	case placement.Finished(pod):
		return false
	}
	return now.Sub(pod.CreationTimestamp.Time) < longestStart
}

// Exited reports whether the containers of a pod whose object still exists have ended for good.
// A deleted pod counts only if finalizers keep it, for some controller that a drain cannot hurry.
func Exited(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp == nil {
		return placement.Finished(pod)
	}
	grace := pod.DeletionGracePeriodSeconds
	kubeletIsDone := placement.Finished(pod) || grace != nil && *grace == 0
	return kubeletIsDone && len(pod.Finalizers) > 0
}

// LastExit says whether the kubelet had to kill a container of a stripped pod, and when the last one ended. The time is zero if the status does not tell.
func LastExit(pod *corev1.Pod) (killed bool, finished time.Time) {
	const bySIGKILL = 137
	for _, c := range pod.Status.ContainerStatuses {
		exit := c.State.Terminated
		if exit == nil || exit.FinishedAt.IsZero() {
			continue
		}
		if exit.ExitCode == bySIGKILL && exit.Reason != "OOMKilled" {
			killed = true
		}
		finished = timeutil.Later(finished, exit.FinishedAt.Time)
	}
	return killed, finished
}

// StoppedByShutdown reports whether the kubelet itself has stopped the pod, as it does when its node shuts down.
func StoppedByShutdown(pod *corev1.Pod) bool {
	return Condition(pod, corev1.DisruptionTarget).Reason == corev1.PodReasonTerminationByKubelet
}

// ByEvictionAPI is the reason that the API server gives a pod's condition DisruptionTarget.
const ByEvictionAPI = "EvictionByEvictionAPI"

// Evicted reports whether the pod was deleted through the eviction API.
func Evicted(pod *corev1.Pod) bool {
	return Condition(pod, corev1.DisruptionTarget).Reason == ByEvictionAPI
}
