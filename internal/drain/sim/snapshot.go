package sim

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// Snapshot is what a forecast reads of a cluster. Each kind of object may be added by a goroutine of its own. After that it does not change.
// It keeps none of the objects that it is given.
type Snapshot struct {
	Extensions services.Extensions
	Balancers  services.Balancers
	// Incomplete is why it may lack Services.
	Incomplete error

	// pods are by node. They are encoded, which takes a fifth of the memory.
	pods      map[string][][]byte
	workloads map[kube.Workload]workload
	// inNamespace has the keys of those.
	inNamespace map[string][]kube.Workload
	// unready has each namespace's pods that are starting or stopping.
	unready map[string][]*corev1.Pod
	// budgets are by namespace.
	budgets map[string]budgetIndex
	// jobs has how long the pods of each series take.
	jobs map[kube.Workload]time.Duration
	// selectors and routing are by namespace.
	selectors map[string]selectors
	routing   map[string]map[string]services.Routing
	// endpoints has those of each Service that [firstByName] keeps.
	endpoints map[types.NamespacedName][]services.Endpoint
	// memberships name those of which a pod is a ready endpoint. Most pods share theirs, and the first is empty.
	// membershipOf has its index by the hash of a pod's UID, so that the collector has no pointer to follow for each pod.
	memberships  [][]string
	membershipOf map[uint64]int
}

// workload is what a workload's pods on all nodes tell of it.
type workload struct {
	ready   int
	startup time.Duration
	// labels are those of one of them.
	labels map[string]string
}

// selectors are those of a namespace's Services, by name.
type selectors = map[string]map[string]string

// NewSnapshot is empty.
func NewSnapshot() *Snapshot {
	return &Snapshot{
		pods: map[string][][]byte{}, workloads: map[kube.Workload]workload{}, unready: map[string][]*corev1.Pod{}, budgets: map[string]budgetIndex{},
		inNamespace: map[string][]kube.Workload{},
		jobs:        map[kube.Workload]time.Duration{}, selectors: map[string]selectors{}, routing: map[string]map[string]services.Routing{},
		endpoints: map[types.NamespacedName][]services.Endpoint{}, memberships: [][]string{nil}, membershipOf: map[uint64]int{},
	}
}

// AddPod is for a pod whose node may be forecast. It strips the pod.
func (s *Snapshot) AddPod(pod *corev1.Pod) {
	s.CountPod(pod)
	node := pod.Spec.NodeName
	if node == "" {
		return
	}
	policy.StripForAnyRules(pod)
	encoded, _ := pod.Marshal() // it was decoded just now
	s.pods[node] = append(s.pods[node], encoded)
}

// CountPod is for a pod that matters only as a replica of its workload.
func (s *Snapshot) CountPod(pod *corev1.Pod) {
	switch {
	case placement.Finished(pod):
		s.noteJob(pod)
	case serves(pod):
		key := kube.WorkloadOf(pod)
		w := s.workloads[key]
		if startup := startupOf(pod); w.ready == 0 || startup < w.startup {
			w.startup = startup
		}
		if w.ready == 0 {
			w.labels = pod.Labels
			s.inNamespace[key.Namespace] = append(s.inNamespace[key.Namespace], key)
		}
		w.ready++
		s.workloads[key] = w
	default:
		meta := metav1.ObjectMeta{
			UID: pod.UID, Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
			CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
		}
		s.unready[pod.Namespace] = append(s.unready[pod.Namespace], &corev1.Pod{ObjectMeta: meta})
	}
}

func serves(pod *corev1.Pod) bool { return placement.Active(pod) && placement.Ready(pod) }

// AddService takes in how a Service is routed, and what it selects.
func (s *Snapshot) AddService(object *corev1.Service) {
	if s.selectors[object.Namespace] == nil {
		s.selectors[object.Namespace] = selectors{}
		s.routing[object.Namespace] = map[string]services.Routing{}
	}
	s.routing[object.Namespace][object.Name] = services.RoutingOf(object)
	s.selectors[object.Namespace][object.Name] = object.Spec.Selector
	s.Balancers.Add(object)
}

// AddSlice takes in a slice's ready endpoints.
func (s *Snapshot) AddSlice(slice *discoveryv1.EndpointSlice) {
	name := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
	ready := services.ReadyIn(slice)
	only := s.addMembership([]string{name.Name})
	for _, e := range ready {
		if others := s.servicesOf(e.UID); others == nil {
			s.membershipOf[hash(e.UID)] = only
		} else {
			s.membershipOf[hash(e.UID)] = s.addMembership(append(slices.Clip(others), name.Name))
		}
	}
	s.endpoints[name] = firstByName(append(ready, s.endpoints[name]...))
}

func (s *Snapshot) addMembership(names []string) (index int) {
	s.memberships = append(s.memberships, names)
	return len(s.memberships) - 1
}

func (s *Snapshot) servicesOf(pod types.UID) []string {
	return s.memberships[s.membershipOf[hash(pod)]]
}

var seed = maphash.MakeSeed()

func hash(uid types.UID) uint64 { return maphash.Comparable(seed, uid) }

// firstByName sorts endpoints, and keeps as few as include the first that is not on any given node. A pod needs no other to rely on.
func firstByName(all []services.Endpoint) []services.Endpoint {
	slices.SortFunc(all, func(a, b services.Endpoint) int { return strings.Compare(a.Name, b.Name) })
	for i, e := range all {
		if all[0].Node != "" && e.Node != "" && e.Node != all[0].Node {
			return slices.Clone(all[:i+1])
		}
	}
	return all
}

// AddBudget takes in a PodDisruptionBudget.
func (s *Snapshot) AddBudget(object *policyv1.PodDisruptionBudget) {
	if s.budgets[object.Namespace] == nil {
		s.budgets[object.Namespace] = budgetIndex{}
	}
	s.budgets[object.Namespace].add(budgets.Of(object))
}

// HasEndpointsOn reports whether any of a node's pods is behind a Service.
func (s *Snapshot) HasEndpointsOn(node string) bool {
	for _, pod := range s.podsOn(node) {
		if len(s.servicesOf(pod.UID)) > 0 {
			return true
		}
	}
	return false
}

// selectsOnly reports whether a selector matches no pod of another workload in its namespace.
func (s *Snapshot) selectsOnly(w kube.Workload, selector labels.Selector) bool {
	for _, other := range s.inNamespace[w.Namespace] {
		if other != w && selector.Matches(labels.Set(s.workloads[other].labels)) {
			return false
		}
	}
	return !slices.ContainsFunc(s.unready[w.Namespace], func(pod *corev1.Pod) bool {
		other := kube.WorkloadOf(pod)
		other.Namespace = w.Namespace
		return other != w && selector.Matches(labels.Set(pod.Labels))
	})
}

func (s *Snapshot) podsOn(node string) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(s.pods[node]))
	for i, encoded := range s.pods[node] {
		pods[i] = &corev1.Pod{}
		_ = pods[i].Unmarshal(encoded) // AddPod wrote it
	}
	return pods
}
