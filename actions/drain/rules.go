package drain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/placement"
)

// rules say which pods leave, in which wave and with how much grace.
type rules struct {
	waves         []waveRule
	skip, waitFor placement.Matchers
	// eachPod has one for each entry of that setting.
	eachPod []placement.Matcher
	// grace is zero unless it replaces the pods' own. settle is for pods that name none.
	grace, settle time.Duration
}

type waveRule struct {
	name string
	placement.Matcher
	daemonSets, mirrorPods bool
}

// admits reports whether the wave may hold a pod of this kind.
func (w waveRule) admits(pod *corev1.Pod) bool {
	return (w.daemonSets || !ofDaemonSet(pod)) && (w.mirrorPods || !isMirror(pod))
}

func (w waveRule) selects(pod *corev1.Pod) bool {
	if w.Empty() {
		builtIn := w.name == workloadsWave || w.name == systemWave
		return !builtIn && boundToNode(pod) && w.admits(pod)
	}
	return w.admits(pod) && w.Match(pod)
}

// waveOf returns the index of the pod's wave, or false if the pod stays.
func (r rules) waveOf(pod *corev1.Pod) (int, bool) {
	if r.skip.Match(pod) {
		return 0, false
	}
	if i := slices.IndexFunc(r.waves, func(w waveRule) bool { return w.selects(pod) }); i >= 0 {
		return i, true
	}
	name := workloadsWave
	if isSystem(pod) {
		name = systemWave
	}
	i := slices.IndexFunc(r.waves, func(w waveRule) bool { return w.name == name })
	// A built-in wave with a selection has already had its pick of DaemonSet and mirror pods.
	return i, !boundToNode(pod) || r.waves[i].Empty() && r.waves[i].admits(pod)
}

func (r rules) graceOf(pod *corev1.Pod) time.Duration {
	if r.grace > 0 {
		return r.grace
	}
	return ownGrace(pod)
}

func (r rules) stopOf(pod *corev1.Pod) stopTime {
	s := stopTime{grace: r.graceOf(pod), overrun: overrun(pod)}
	s.usual = r.grace == 0 && s.grace == corev1.DefaultTerminationGracePeriodSeconds*time.Second
	return s
}

func isSystem(pod *corev1.Pod) bool {
	class := pod.Spec.PriorityClassName
	return pod.Namespace == metav1.NamespaceSystem || class == "system-cluster-critical" || class == "system-node-critical"
}

func servesDNS(pod *corev1.Pod) bool {
	return slices.ContainsFunc([]string{"k8s-app", "app.kubernetes.io/name"}, func(key string) bool {
		return pod.Labels[key] == "kube-dns" || pod.Labels[key] == "coredns"
	})
}

// waitsFor reports whether the pod may run to completion.
func (r rules) waitsFor(pod *corev1.Pod) bool {
	return r.waitFor.Match(pod) || pod.Annotations[safeToEvict] == "on-completion"
}

func ofDaemonSet(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// replaceable reports whether a controller would start another pod elsewhere.
func replaceable(pod *corev1.Pod) bool { return ownerOf(pod) != "" && !boundToNode(pod) }

// boundToNode reports whether the pod's replacement can only be on the same node.
func boundToNode(pod *corev1.Pod) bool { return ofDaemonSet(pod) || isMirror(pod) }
