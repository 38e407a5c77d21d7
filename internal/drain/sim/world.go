package sim

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// world is one node's part of the cluster, as its drains change it. This file plays the controllers that follow a pod's readiness.
type world struct {
	snapshot *Snapshot
	// playing is the latest drain to have started.
	playing Drain
	now     time.Time
	// timers are sorted by their time. events are for the machine, now.
	timers []timer
	events []machine.Event
	// kubeletWrites is one of the times at which the kubelet writes its pods' status; zero if it never does.
	kubeletWrites time.Time

	pods  []*pod
	byUID map[types.UID]*pod
	// indexes are by namespace, and have only the Services of the node's pods.
	indexes map[string]*services.Index
	// down has the workloads that have been without a ready pod.
	down []kube.Workload
}

// thisNode stands for the name of the node that is drained. No Node can have it.
const thisNode = "."

type timer struct {
	at time.Time
	do func()
}

type pod struct {
	// object is changed in place, and gets its original state back at the end. A copy at each change would be a quarter of all that risk allocates.
	object   *corev1.Pod
	original state
	workload kube.Workload
	timing   Timing
	services []string
	budgets  []*budget
	// covering has the same budgets, as the machine reads them.
	covering []*budgets.Budget
	// replicas is shared with the other pods of its workload.
	replicas *replicas
	// serving says that its workload counts it, and healthy that its budgets do.
	serving, healthy bool
	// replaced is set once its replacement is started.
	replaced, gone bool
	// forecast is of the drain that is being played.
	forecast *Pod
}

// replicas counts a workload's ready pods on all nodes.
type replicas struct{ readyAtFirst, ready int }

// state is all that a drain changes of a pod.
type state struct {
	version    string
	deleted    *metav1.Time
	grace      *int64
	phase      corev1.PodPhase
	conditions []corev1.PodCondition
}

func stateOf(object *corev1.Pod) state {
	return state{object.ResourceVersion, object.DeletionTimestamp, object.DeletionGracePeriodSeconds, object.Status.Phase, object.Status.Conditions}
}

func (p *pod) restore() {
	p.object.ResourceVersion = p.original.version
	p.object.DeletionTimestamp = p.original.deleted
	p.object.DeletionGracePeriodSeconds = p.original.grace
	p.object.Status.Phase = p.original.phase
	p.object.Status.Conditions = p.original.conditions
}

// budget is a private copy, whose status follows its pods.
type budget struct {
	budgets.Budget
	original *budgets.Budget
}

func newWorld(s *Snapshot, objects []*corev1.Pod, timing func(kube.Workload, *corev1.Pod) Timing) *world {
	w := &world{snapshot: s, byUID: make(map[types.UID]*pod, len(objects)), indexes: map[string]*services.Index{}}
	copies, behindServices := map[*budgets.Budget]*budget{}, map[string]int{}
	counted := make(map[kube.Workload]*replicas, len(objects))
	for _, object := range objects {
		p := &pod{object: object, original: stateOf(object), workload: kube.WorkloadOf(object), services: s.servicesOf(object.UID), serving: serves(object)}
		p.timing = timing(p.workload, object)
		p.healthy = p.serving
		for _, b := range s.budgets[object.Namespace].covering(object) {
			if copies[b] == nil {
				copies[b] = &budget{*b, b}
			}
			p.budgets = append(p.budgets, copies[b])
			p.covering = append(p.covering, &copies[b].Budget)
			p.healthy = p.healthy && b.Debited[object.Name].IsZero()
		}
		if len(p.services) > 0 {
			behindServices[object.Namespace]++
		}
		if p.replicas = counted[p.workload]; p.replicas == nil {
			ready := s.workloads[p.workload].ready
			p.replicas = &replicas{ready, ready}
			counted[p.workload] = p.replicas
		}
		w.pods = append(w.pods, p)
		w.byUID[object.UID] = p
	}
	for namespace, pods := range behindServices {
		w.indexes[namespace] = services.NewIndex(pods)
		w.indexes[namespace].Routing = s.routing[namespace]
	}
	for _, p := range w.pods {
		for _, name := range p.services {
			w.addService(types.NamespacedName{Namespace: p.object.Namespace, Name: name})
		}
		w.setEndpoint(p, true)
	}
	return w
}

// addService enters a Service's first endpoint on another node.
func (w *world) addService(name types.NamespacedName) {
	for _, e := range w.snapshot.endpoints[name] {
		if w.byUID[e.UID] == nil {
			w.indexes[name.Namespace].Add(name.Name, e)
			return
		}
	}
}

func (w *world) at(at time.Time, do func()) {
	i := len(w.timers)
	for i > 0 && w.timers[i-1].at.After(at) {
		i--
	}
	w.timers = slices.Insert(w.timers, i, timer{at, do})
}

// pass moves the clock on, and has all happen that is due by then.
func (w *world) pass(until time.Time) {
	for len(w.timers) > 0 && !w.timers[0].at.After(until) {
		next := w.timers[0]
		w.timers = w.timers[1:]
		if next.at.After(w.now) {
			w.now = next.at
		}
		next.do()
	}
	w.now = until
}

func (w *world) tell(event machine.Event) { w.events = append(w.events, event) }

// changed gives a pod a new version, and tells the machine.
func (w *world) changed(p *pod) {
	p.object.ResourceVersion += "+"
	w.tell(machine.PodChanged{Pod: p.object})
}

// setEndpoint has the pod's Services list it as ready, or not.
func (w *world) setEndpoint(p *pod, ready bool) {
	index := w.indexes[p.object.Namespace]
	for _, name := range p.services {
		if ready {
			index.Add(name, services.Endpoint{UID: p.object.UID, Name: p.object.Name, Node: thisNode, Since: w.now})
		} else {
			index.Remove(name, p.object.UID)
		}
	}
}

// setServing is the one rule for a workload that goes down.
func (w *world) setServing(p *pod, serving bool) {
	if p.serving == serving {
		return
	}
	p.serving = serving
	if serving {
		p.replicas.ready++
		return
	}
	p.replicas.ready--
	endsWithNode := policy.RunsOnce(p.object) || policy.BoundToNode(p.object)
	if p.replicas.ready == 0 && !endsWithNode && !slices.Contains(w.down, p.workload) {
		w.down = append(w.down, p.workload)
	}
}

// setHealthy has the pod's budgets count it, or not.
func (p *pod) setHealthy(healthy bool) {
	if p.healthy == healthy {
		return
	}
	p.healthy = healthy
	change := -1
	if healthy {
		change = 1
	}
	for _, b := range p.budgets {
		b.count(change)
	}
}

func (b *budget) count(change int) {
	// A status that the disruption controller has yet to bring up to date allows less than its counts do.
	withheld := max(b.original.Ready-b.original.Wants, 0) - b.original.Allowed
	b.Ready += change
	b.Allowed = max(b.Ready-b.Wants-withheld, 0)
	b.Version += strconv.Itoa(change)
}

// addReplacement has another pod be ready in this one's place, since the given time.
func (w *world) addReplacement(p *pod, since time.Time) {
	p.replicas.ready++
	for _, b := range p.budgets {
		b.count(1)
	}
	for _, name := range p.services {
		w.indexes[p.object.Namespace].Add(name, services.Endpoint{UID: p.object.UID + "-replacement", Name: p.object.Name + "-replacement", Since: since})
	}
}

// loseNode stops the pods that the drains have left, once the replacements that come before the hard deadline are ready.
func (w *world) loseNode() {
	if hard := w.playing.Deadlines.Hard; !hard.IsZero() {
		w.pass(hard)
	} else if len(w.timers) > 0 {
		w.pass(w.timers[len(w.timers)-1].at)
	}
	for _, p := range w.pods {
		if !p.forecast.Own {
			w.setServing(p, false)
		}
	}
}
