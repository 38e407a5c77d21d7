// Package nodescan drives the sources whose events follow from the cluster's
// Nodes and the clock.
package nodescan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// shortestPause lets a burst of changes share one scan of all Nodes.
	shortestPause = time.Second
	// longestPause makes up for steps of the wall clock, which timers do not follow.
	longestPause = 10 * time.Minute
)

// Scan looks at all Nodes, oldest first, and returns when to look again
// although none has changed; zero if there is no such time.
type Scan func(nodes []*corev1.Node) (again time.Time)

// Run scans once the cache is filled, and then as needed until ctx ends.
func Run(ctx context.Context, cache *kube.NodeCache, scan Scan) {
	select {
	case <-cache.Synced():
	case <-ctx.Done():
	}
	changed := make(chan struct{}, 1)
	defer cache.Subscribe(func(old, current *corev1.Node) {
		if old == nil || current == nil || differ(old, current) {
			timeutil.Wake(changed)
		}
	})()
	for ctx.Err() == nil {
		again := timeutil.Earlier(scan(machines(cache)), time.Now().Add(longestPause))
		rested := time.After(shortestPause)
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(again)):
		case <-changed:
		}
		select {
		case <-ctx.Done():
		case <-rested:
		}
	}
}

// differ is false for a heartbeat, which is most of what happens to a Node.
func differ(a, b *corev1.Node) bool {
	return a.UID != b.UID || a.Spec.ProviderID != b.Spec.ProviderID || a.Status.NodeInfo.BootID != b.Status.NodeInfo.BootID ||
		a.Spec.Unschedulable != b.Spec.Unschedulable || !a.DeletionTimestamp.Equal(b.DeletionTimestamp) ||
		!slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(x, y corev1.Taint) bool { return x.MatchTaint(&y) }) ||
		!maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) ||
		!slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, func(x, y corev1.NodeCondition) bool {
			return x.Type == y.Type && x.Status == y.Status && x.Reason == y.Reason && x.LastTransitionTime.Equal(&y.LastTransitionTime)
		})
}

// machines leaves out a Node whose machine has registered again under another
// name, since an event about it would drain its successor.
func machines(cache *kube.NodeCache) []*corev1.Node {
	nodes := slices.DeleteFunc(cache.All(), func(node *corev1.Node) bool {
		current := cache.Find(kube.InstanceOf(node).ID)
		return current != nil && current.Name != node.Name
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		if order := a.CreationTimestamp.Compare(b.CreationTimestamp.Time); order != 0 {
			return order
		}
		return strings.Compare(a.Name, b.Name)
	})
	return nodes
}

// Event begins an event about a Node's machine.
func Event(source string, eventType engine.EventType, node *corev1.Node) engine.Event {
	in := kube.InstanceOf(node)
	return engine.Event{Source: source, Type: eventType, Provider: in.Provider, InstanceID: in.ID, Region: in.Region, Zone: in.Zone, Group: in.Group}
}

// Selector parses a source's nodeSelector.
func Selector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, engine.Invalid("nodeSelector", "is not a label selector: %v", err)
	}
	return selector, nil
}

// Check reads one of the selected Nodes from the API server. That there is none
// is no fault: a pool may be scaled to zero.
func Check(ctx context.Context, source string, client *kube.Client, selector labels.Selector) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	found := false
	_, err := client.Nodes().Each(ctx, metav1.ListOptions{LabelSelector: selector.String()}, func(*corev1.Node) { found = true; stop() })
	if err != nil && !found {
		return fmt.Errorf("%s: listing Nodes: %w; the controller needs list and watch on nodes", source, err)
	}
	return nil
}
