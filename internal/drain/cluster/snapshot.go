package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// ReadAll reads what the forecasts of all a cluster's nodes need, with one list of each kind.
func ReadAll(ctx context.Context, client *kube.Client) (*sim.Snapshot, error) {
	// Each page costs the API server time in proportion to the whole list, so there are few.
	const page = 5000
	s, all, sliceOptions := sim.NewSnapshot(), metav1.ListOptions{Limit: page}, ofServices
	sliceOptions.Limit = page
	lists, ctx := errgroup.WithContext(ctx)
	lists.Go(func() error { return list(ctx, "the cluster's pods", client.Pods(""), all, s.AddPod) })
	lists.Go(func() error {
		return list(ctx, "the cluster's PodDisruptionBudgets", client.Budgets(""), all, s.AddBudget)
	})
	lists.Go(func() error {
		return list(ctx, "the cluster's EndpointSlices", client.EndpointSlices(""), sliceOptions, s.AddSlice)
	})
	lists.Go(func() error { return list(ctx, "the cluster's Services", client.Services(""), all, s.AddService) })
	lists.Go(func() error {
		// A drain does without those that it cannot list, and few users may list them.
		s.Extensions, _ = listExtensions(ctx, client)
		s.Extensions.Direct, _ = ListDirectRoutes(ctx, client)
		return nil
	})
	return s, lists.Wait()
}

// ReadNode reads what one node's forecast needs.
func ReadNode(ctx context.Context, client *kube.Client, node string) (*sim.Snapshot, error) {
	s, namespaces, err := readPodsAndServices(ctx, client, node, placement.Active)
	if err != nil {
		return nil, err
	}
	s.Balancers, _ = listBalancers(ctx, client) // a user may have the right to list Services only in some namespaces
	if s.HasEndpointsOn(node) {
		s.Extensions.Direct, _ = ListDirectRoutes(ctx, client)
	}
	addSibling := func(pod *corev1.Pod) {
		if pod.Spec.NodeName != node {
			s.CountPod(pod)
		}
	}
	for _, namespace := range namespaces {
		if err := list(ctx, "the disruption budgets of namespace "+namespace, client.Budgets(namespace), metav1.ListOptions{}, s.AddBudget); err != nil {
			return nil, err
		}
		// The API server's cache would give them in one page, which an agent in a dry run may have no memory for.
		if err := list(ctx, "the pods of namespace "+namespace, client.Pods(namespace), metav1.ListOptions{}, addSibling); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// ReadForNeeds reads only what says how much time the job's drain would like.
func (j Job) ReadForNeeds(ctx context.Context) (*sim.Snapshot, error) {
	maySettle := func(pod *corev1.Pod) bool { return placement.Ready(pod) && !j.Rules.Profile(pod).Stays }
	s, _, err := readPodsAndServices(ctx, j.Deps.Kube, j.Call.Node.Name, maySettle)
	return s, err
}

// readPodsAndServices also returns the namespaces of the chosen pods, which are those whose Services it has read.
func readPodsAndServices(ctx context.Context, client *kube.Client, node string, chosen func(*corev1.Pod) bool) (s *sim.Snapshot, namespaces []string, err error) {
	s = sim.NewSnapshot()
	err = list(ctx, "the pods of node "+node, client.Pods(""), fromCache(placement.OnNode(node)), func(pod *corev1.Pod) {
		if chosen(pod) && !slices.Contains(namespaces, pod.Namespace) {
			namespaces = append(namespaces, pod.Namespace)
		}
		s.AddPod(pod)
	})
	if err != nil {
		return nil, nil, err
	}
	for _, namespace := range namespaces {
		s.Incomplete = cmp.Or(s.Incomplete, readServices(ctx, client, namespace, s))
	}
	if s.HasEndpointsOn(node) {
		s.Extensions, err = listExtensions(ctx, client)
		s.Incomplete = cmp.Or(s.Incomplete, err)
	}
	return s, namespaces, nil
}

func readServices(ctx context.Context, client *kube.Client, namespace string, s *sim.Snapshot) error {
	found := false
	err := list(ctx, "the EndpointSlices of namespace "+namespace, client.EndpointSlices(namespace), fromCache(ofServices), func(slice *discoveryv1.EndpointSlice) {
		found = true
		s.AddSlice(slice)
	})
	if err != nil || !found {
		return err
	}
	return list(ctx, "the Services of namespace "+namespace, client.Services(namespace), fromCache(metav1.ListOptions{}), s.AddService)
}

func list[T any](ctx context.Context, what string, resource kube.Resource[T], options metav1.ListOptions, visit func(*T)) error {
	if _, err := resource.Scan(ctx, options, visit); err != nil {
		return fmt.Errorf("listing %s: %w", what, err)
	}
	return nil
}
