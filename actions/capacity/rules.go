package capacity

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
)

// copyRules gives a placeholder the placement rules of its pod. Some cannot be
// copied as they are, since they would count the old pod, which a real
// replacement does not meet. Those are met by staying in the old pod's zone.
func copyRules(placeholder, pod *corev1.Pod, node engine.Node, hasDisk bool) {
	spec := &placeholder.Spec
	spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, nil)
	stayIn := func(topologyKey string) {
		if value := node.Labels[topologyKey]; value != "" && topologyKey != corev1.LabelHostname {
			spec.NodeSelector[topologyKey] = value
		}
	}
	if hasDisk {
		stayIn(corev1.LabelTopologyZone)
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			stayIn(spread.TopologyKey)
		}
	}

	rules := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	var near []corev1.PodAffinityTerm
	for _, term := range cmp.Or(rules.PodAffinity, &corev1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		// A pod that has to share this one's node is moving too.
		if term.TopologyKey != corev1.LabelHostname {
			near = append(near, asSeenFrom(pod, term))
		}
	}
	// Placeholders for one pod avoid each other. That steers them off leaving
	// nodes without a rule that names nodes, which some autoscalers refuse.
	own := labels.Set{podLabel: placeholder.Labels[podLabel], eventLabel: placeholder.Labels[eventLabel], drillLabel: placeholder.Labels[drillLabel]}
	apart := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: own}}}
	for _, term := range cmp.Or(rules.PodAntiAffinity, &corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if term.TopologyKey != corev1.LabelHostname && selects(term, pod) {
			stayIn(term.TopologyKey)
		} else {
			apart = append(apart, asSeenFrom(pod, term))
		}
	}
	spec.Affinity = &corev1.Affinity{
		NodeAffinity:    rules.NodeAffinity,
		PodAffinity:     &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: near},
		PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart},
	}
}

// asSeenFrom makes a term mean in any namespace what it means in the pod's.
func asSeenFrom(pod *corev1.Pod, term corev1.PodAffinityTerm) corev1.PodAffinityTerm {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		term.Namespaces = []string{pod.Namespace}
	}
	// The API server has already merged these into the selector.
	term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil
	return term
}

func selects(term corev1.PodAffinityTerm, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	inNamespace := term.NamespaceSelector != nil || slices.Contains(asSeenFrom(pod, term).Namespaces, pod.Namespace)
	return err == nil && inNamespace && selector.Matches(labels.Set(pod.Labels))
}
