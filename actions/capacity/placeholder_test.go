package capacity_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func (w *world) placeholderFor(edit func(*corev1.PodSpec)) *corev1.Pod {
	kubetest.Edit(w.Cluster, kubetest.Namespace, "web", func(p *corev1.Pod) { edit(&p.Spec) })
	w.crash()
	return w.placeholders()[0]
}

func nodeAffinity(key, value string) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
		}}},
	}}}
}

func avoiding(app, topologyKey string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: topologyKey, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
	}}}
}

func TestPlaceholderRequestsWhatTheSchedulerSetsAside(t *testing.T) {
	cpu := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
	}
	container := func(amount string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Requests: cpu(amount)}}
	}
	sidecar := container("1")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	for name, test := range map[string]struct {
		spec corev1.PodSpec
		want string
	}{
		"containers add up":        {corev1.PodSpec{}, "3"},
		"a small init container":   {corev1.PodSpec{InitContainers: []corev1.Container{container("2")}}, "3"},
		"a sidecar":                {corev1.PodSpec{InitContainers: []corev1.Container{sidecar}}, "4"},
		"init beside a sidecar":    {corev1.PodSpec{InitContainers: []corev1.Container{sidecar, container("5")}}, "6"},
		"a runtime's overhead":     {corev1.PodSpec{Overhead: cpu("250m")}, "3250m"},
		"requests for a whole pod": {corev1.PodSpec{Resources: &corev1.ResourceRequirements{Requests: cpu("8")}}, "8"},
	} {
		scenario(t, name, func(t *testing.T, w *world) {
			got := w.placeholderFor(func(s *corev1.PodSpec) {
				*s = test.spec
				s.NodeName, s.Containers = "a", []corev1.Container{container("1"), container("2")}
			}).Spec.Containers[0].Resources.Requests.Cpu().String()
			if got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestAgentsPlaceholderIsOwnedByItsPodAndNotByTheNode(t *testing.T) {
	scenario(t, "as Karpenter needs", func(t *testing.T, w *world) {
		own := w.AddPod("a", "agent", kubetest.InNamespace(home), kubetest.OwnedBy("DaemonSet", "agent"))
		w.deps.Role, w.deps.PodName = engine.Agent, own.Name
		if owners := w.placeholderFor(func(*corev1.PodSpec) {}).OwnerReferences; len(owners) != 1 || owners[0].UID != own.UID {
			t.Errorf("its owners are %+v", owners)
		}
	})
}

func TestPlaceholderHasItsPodsRules(t *testing.T) {
	scenario(t, "about nodes, but not its identity", func(t *testing.T, w *world) {
		p := w.placeholderFor(func(s *corev1.PodSpec) {
			s.NodeSelector, s.Affinity = map[string]string{"pool": "gpu"}, nodeAffinity("arch", "arm64")
			s.Tolerations, s.ServiceAccountName = []corev1.Toleration{{Key: "gpu"}}, "web"
		})
		web := w.Pod("web").Spec
		if diff := cmp.Diff([]any{web.NodeSelector, web.Affinity.NodeAffinity, web.Tolerations},
			[]any{p.Spec.NodeSelector, p.Spec.Affinity.NodeAffinity, p.Spec.Tolerations}); diff != "" {
			t.Error(diff)
		}
		if p.Labels["app"] != "" || p.Spec.ServiceAccountName != "" || p.Spec.PriorityClassName != "lastcall-placeholder" || len(p.OwnerReferences) > 0 {
			t.Errorf("got %+v", p)
		}
	})
	scenario(t, "about pods in its own namespace", func(t *testing.T, w *world) {
		p := w.placeholderFor(func(s *corev1.PodSpec) { s.Affinity = avoiding("web", corev1.LabelHostname) })
		terms := p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		if len(terms) != 2 || !cmp.Equal(terms[1].Namespaces, []string{kubetest.Namespace}) {
			t.Errorf("got %+v", terms)
		}
	})
	for name, edit := range map[string]func(*corev1.PodSpec){
		"a disk": func(s *corev1.PodSpec) {
			s.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}}}}
		},
		"one replica a zone": func(s *corev1.PodSpec) { s.Affinity = avoiding("web", corev1.LabelTopologyZone) },
		"a strict spread": func(s *corev1.PodSpec) {
			s.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule}}
		},
	} {
		scenario(t, name+" keeps it in the zone", func(t *testing.T, w *world) {
			p := w.placeholderFor(edit)
			if p.Spec.NodeSelector[corev1.LabelTopologyZone] != "east" || len(p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) != 1 {
				t.Errorf("got %+v", p.Spec)
			}
		})
	}
}
