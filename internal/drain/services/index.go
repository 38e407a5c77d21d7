// Package services knows what routes traffic to a pod: the ready endpoints of a namespace's Services,
// how each is routed, and which of them the API server calls. It does no I/O and reads no clock.
package services

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Proven is how long an endpoint must have been ready for a pod to rely on it. By then
// every proxy knows it, and it is not a settling pod that its kubelet put back for a moment.
const Proven = time.Second

// Endpoint is a ready one. One that is not a pod has its address for a UID.
type Endpoint struct {
	UID        types.UID
	Name, Node string
	// Since is when it turned ready, or zero if that was before anybody looked.
	Since time.Time
}

// ReadyIn returns a slice's ready endpoints.
func ReadyIn(slice *discoveryv1.EndpointSlice) []Endpoint {
	ready := make([]Endpoint, 0, len(slice.Endpoints))
	yes, no := true, false
	for _, e := range slice.Endpoints {
		// With publishNotReadyAddresses, ready is always true and only the other two tell.
		c := e.Conditions
		if !*cmp.Or(c.Ready, &yes) || !*cmp.Or(c.Serving, &yes) || *cmp.Or(c.Terminating, &no) {
			continue
		}
		if pod := e.TargetRef; pod != nil && pod.UID != "" {
			ready = append(ready, Endpoint{UID: pod.UID, Name: pod.Name, Node: *cmp.Or(e.NodeName, new(""))})
		} else if len(e.Addresses) > 0 {
			ready = append(ready, Endpoint{UID: types.UID(e.Addresses[0])})
		}
	}
	return ready
}

// Index has the ready endpoints of one namespace's Services.
type Index struct {
	// Routing is by Service. One that is missing is taken to be ordinary.
	Routing map[string]Routing
	// Leaving has the pods that a drain is removing, which the slices may not show yet.
	Leaving map[types.UID]bool

	ready map[string][]Endpoint
	// byPod names the Services of which a pod is a ready endpoint.
	byPod map[types.UID][]string
}

// NewIndex is empty, and has room for the Services of that many pods.
func NewIndex(pods int) *Index {
	return &Index{Leaving: make(map[types.UID]bool, pods), ready: make(map[string][]Endpoint, pods), byPod: make(map[types.UID][]string, 2*pods)}
}

// Add enters a Service's ready endpoint, unless it has that already.
func (x *Index) Add(service string, e Endpoint) {
	if names := x.byPod[e.UID]; !slices.Contains(names, service) {
		x.ready[service] = append(x.ready[service], e)
		x.byPod[e.UID] = append(names, service)
	}
}

// Remove takes an endpoint out of a Service.
func (x *Index) Remove(service string, uid types.UID) {
	x.removeIf(service, func(other types.UID) bool { return other == uid })
}

func (x *Index) removeIf(service string, goes func(types.UID) bool) {
	x.ready[service] = slices.DeleteFunc(x.ready[service], func(e Endpoint) bool {
		if !goes(e.UID) {
			return false
		}
		if names := x.byPod[e.UID]; len(names) == 1 {
			delete(x.byPod, e.UID)
		} else {
			x.byPod[e.UID] = slices.DeleteFunc(names, func(other string) bool { return other == service })
		}
		return true
	})
}

// Set replaces a Service's ready endpoints. Those that are new have been ready since the given time.
func (x *Index) Set(service string, ready []Endpoint, since time.Time) {
	stays := make(map[types.UID]bool, len(ready))
	for _, e := range ready {
		e.Since = since
		stays[e.UID] = true
		x.Add(service, e)
	}
	x.removeIf(service, func(uid types.UID) bool { return !stays[uid] })
}

// SetLeaving says whether other pods can no longer rely on this one.
func (x *Index) SetLeaving(uid types.UID, leaving bool) {
	if leaving {
		x.Leaving[uid] = true
	} else {
		delete(x.Leaving, uid)
	}
}

// Down reports whether a Service has no ready endpoint but those that are excepted.
func (x *Index) Down(service string, except func(Endpoint) bool) bool {
	for _, e := range x.ready[service] {
		if !except(e) {
			return false
		}
	}
	return true
}

// Membership is a pod's place in the Services of which it is a ready endpoint.
type Membership struct {
	// Shared names those that have another ready endpoint, and Last those that have none.
	Shared, Last []string
	// Reliable is when the pod can rely on another endpoint in each shared one; zero if it can already.
	Reliable time.Time
	// Routes has one for each of those Services.
	Routes []Routing
	// Local has those whose external traffic policy is that.
	Local []Local
}

// Local is a pod's place in a Service whose load balancer is answered only by the nodes that have one of its pods.
type Local struct {
	Service    string
	LastOnNode bool
	// OtherNodes has some of those that have a ready endpoint. The first of them has had one since the given time.
	OtherNodes []string
	Since      time.Time
}

func (x *Index) local(service string, uid types.UID) Local {
	const enough = 10
	l, ready := Local{Service: service, LastOnNode: true}, x.ready[service]
	node := ready[slices.IndexFunc(ready, func(e Endpoint) bool { return e.UID == uid })].Node
	for _, other := range ready {
		switch {
		case other.UID == uid || x.Leaving[other.UID]:
		case other.Node == node:
			l.LastOnNode = false
		default:
			if len(l.OtherNodes) == 0 || other.Since.Before(l.Since) {
				l.Since = other.Since
			}
			if len(l.OtherNodes) < enough && !slices.Contains(l.OtherNodes, other.Node) {
				l.OtherNodes = append(l.OtherNodes, other.Node)
			}
		}
	}
	return l
}

// Services names them all.
func (m Membership) Services() []string { return slices.Concat(m.Shared, m.Last) }

// Serves reports whether there are any.
func (m Membership) Serves() bool { return len(m.Routes) > 0 }

// Membership is for a pod that has wanted to leave since the given time.
func (x *Index) Membership(pod *corev1.Pod, since, now time.Time) (m Membership) {
	for _, service := range x.byPod[pod.UID] {
		routing := x.Routing[service]
		m.Routes = append(m.Routes, routing)
		if routing.Local {
			m.Local = append(m.Local, x.local(service, pod.UID))
		}
		reliable, found := x.otherEndpoint(service, pod, since, now)
		if !found {
			m.Last = append(m.Last, service)
			continue
		}
		m.Shared = append(m.Shared, service)
		if reliable.After(now) {
			m.Reliable = timeutil.Later(m.Reliable, reliable)
		}
	}
	return m
}

// otherEndpoint returns when the pod can rely on another endpoint of a Service, if there is one.
func (x *Index) otherEndpoint(service string, pod *corev1.Pod, since, now time.Time) (reliable time.Time, found bool) {
	for _, other := range x.ready[service] {
		if other.UID == pod.UID || x.Leaving[other.UID] {
			continue
		}
		// Two agents that get their notices together would each rely on the other's pod.
		// So a pod gives those with later names time to leave before it relies on them.
		from := other.Since
		if other.Name > pod.Name {
			from = timeutil.Later(from, since)
		}
		reliable = timeutil.Earlier(reliable, from.Add(Proven))
		if !reliable.After(now) {
			break
		}
	}
	return reliable, !reliable.IsZero()
}
