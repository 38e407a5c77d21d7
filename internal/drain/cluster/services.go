package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// ofServices selects the EndpointSlices that belong to a Service.
var ofServices = metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName}

// serviceWatch follows one namespace's EndpointSlices and Services.
type serviceWatch struct {
	watch
	routingList machine.List
	index       *services.Index
	// slices has the ready endpoints by Service and slice. A pod is in two if it has two addresses, or while it is being moved.
	slices map[string]map[string][]services.Endpoint
}

func newServiceWatch() *serviceWatch {
	return &serviceWatch{index: services.NewIndex(0), slices: map[string]map[string][]services.Endpoint{}}
}

func (w *serviceWatch) follow(ctx context.Context, client *kube.Client, namespace string) {
	var routing sync.WaitGroup
	defer routing.Wait()
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	// A namespace with no EndpointSlices costs no second watch.
	followRouting := sync.OnceFunc(func() { routing.Go(func() { w.followRouting(ctx, client, namespace) }) })
	follow(ctx, w.evictions, client.EndpointSlices(namespace), fromCache(ofServices), kube.Follower[discoveryv1.EndpointSlice]{
		Strip:   func(*discoveryv1.EndpointSlice) { followRouting() },
		Replace: func(all []*discoveryv1.EndpointSlice) { w.change(func() { w.replace(all) }) },
		Update:  func(slice *discoveryv1.EndpointSlice) { w.change(func() { w.update(slice, services.ReadyIn(slice)) }) },
		Delete:  func(slice *discoveryv1.EndpointSlice) { w.change(func() { w.update(slice, nil) }) },
		Health: func(err error) {
			w.change(func() {
				w.list.Err = err
				if apierrors.IsForbidden(err) {
					giveUp()
					// A list that no watch keeps up to date would mislead.
					w.replace(nil)
					w.list.Listed = false
				}
			})
		},
	})
}

func (w *serviceWatch) followRouting(ctx context.Context, client *kube.Client, namespace string) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	follow(ctx, w.evictions, client.Services(namespace), fromCache(metav1.ListOptions{}), kube.Follower[corev1.Service]{
		Replace: func(all []*corev1.Service) { w.change(func() { w.replaceRouting(all) }) },
		Update:  func(s *corev1.Service) { w.change(func() { w.index.Routing[s.Name] = services.RoutingOf(s) }) },
		Delete:  func(s *corev1.Service) { w.change(func() { delete(w.index.Routing, s.Name) }) },
		Health: func(err error) {
			if apierrors.IsForbidden(err) {
				giveUp()
			}
			w.change(func() { w.routingList.Err = err })
		},
	})
}

func (w *serviceWatch) replaceRouting(all []*corev1.Service) {
	w.index.Routing = make(map[string]services.Routing, len(all))
	for _, s := range all {
		w.index.Routing[s.Name] = services.RoutingOf(s)
	}
	w.routingList.Listed = true
}

func (w *serviceWatch) replace(all []*discoveryv1.EndpointSlice) {
	for _, ofService := range w.slices {
		clear(ofService)
	}
	for _, slice := range all {
		w.store(slice, services.ReadyIn(slice))
	}
	for service := range w.slices {
		w.merge(service)
	}
	w.list.Listed = true
}

func (w *serviceWatch) update(slice *discoveryv1.EndpointSlice, ready []services.Endpoint) {
	w.merge(w.store(slice, ready))
}

func (w *serviceWatch) store(slice *discoveryv1.EndpointSlice, ready []services.Endpoint) (service string) {
	service = slice.Labels[discoveryv1.LabelServiceName]
	if w.slices[service] == nil {
		w.slices[service] = map[string][]services.Endpoint{}
	}
	w.slices[service][slice.Name] = ready
	return service
}

func (w *serviceWatch) merge(service string) {
	var since time.Time
	if w.list.Listed {
		since = time.Now()
	}
	w.index.Set(service, slices.Concat(slices.Collect(maps.Values(w.slices[service]))...), since)
}

func (w *serviceWatch) servicesOf(pod *corev1.Pod, since, now time.Time) machine.Services {
	w.mu.Lock()
	defer w.mu.Unlock()
	return machine.Services{Membership: w.index.Membership(pod, since, now), Endpoints: w.list, Routing: w.routingList}
}

func (w *serviceWatch) down(service string, except func(services.Endpoint) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.list.Listed && w.index.Down(service, except)
}

func (w *serviceWatch) setLeaving(pod *corev1.Pod, leaving bool) {
	if !leaving {
		w.change(func() { w.index.SetLeaving(pod.UID, false) })
		return
	}
	// This frees no other pod, so no drain needs to look again.
	w.mu.Lock()
	defer w.mu.Unlock()
	w.index.SetLeaving(pod.UID, true)
}
