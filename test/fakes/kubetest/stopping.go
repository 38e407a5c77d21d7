package kubetest

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StatusPeriod is how often a kubelet writes its own view of a pod's status over anybody else's.
const StatusPeriod = 10 * time.Second

// Stopping is how a kubelet stops a pod. Both stand-in kubelets follow it, and a test on real nodes holds it to the real one.
type Stopping struct {
	// Signal is how long after the deletion the main container gets SIGTERM, and Exit when the last container has ended.
	Signal, Exit time.Duration
	Killed       bool
}

// Stop is for a pod whose containers each take stopTime to exit after SIGTERM. The
// grace period is that of the first deletion: the kubelet ignores any later one.
func Stop(pod *corev1.Pod, grace, stopTime time.Duration) (s Stopping) {
	signal := func(at time.Duration) {
		// However little grace is left, a container gets 2 s.
		left := max(grace-at, 2*time.Second)
		s.Exit, s.Killed = max(s.Exit, at+min(stopTime, left)), s.Killed || stopTime > left
	}
	if hooks := pod.Spec.Containers[0].Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		s.Signal = min(seconds(hooks.PreStop.Sleep.Seconds), grace)
	}
	signal(s.Signal)
	// A sidecar waits for the main container, for as long as the grace period lasts.
	if slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.RestartPolicy != nil }) {
		signal(min(s.Exit, grace))
	}
	return s
}

// Status is what the kubelet reports once the pod has stopped, just before it removes the pod.
func (s Stopping) Status(at time.Time) corev1.PodStatus {
	phase, exit := corev1.PodSucceeded, &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.NewTime(at.Truncate(time.Second))}
	if s.Killed {
		phase, exit.ExitCode, exit.Reason = corev1.PodFailed, 137, "Error"
	}
	return corev1.PodStatus{
		Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: exit}}},
	}
}

// PreStop gives a pod's main container a hook that sleeps.
func PreStop(sleep time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(sleep / time.Second)}}}
	}
}

// Sidecar gives a pod a native sidecar.
func Sidecar(pod *corev1.Pod) {
	pod.Spec.InitContainers = []corev1.Container{{Name: "sidecar", Image: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
}
