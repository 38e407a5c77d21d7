package noderemoval

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/placement"
)

// This file keeps one of the controller's replicas answering while a drain takes the others. A
// PodDisruptionBudget would do that too, but for ever where the replacement has no node to go to.

// replacementTime is how long the last replica waits for another.
const replacementTime = 30 * time.Second

const (
	componentLabel = "app.kubernetes.io/component"
	releaseLabel   = "app.kubernetes.io/instance"
)

// lastReplica is the one whose eviction was last refused.
type lastReplica struct {
	mu           sync.Mutex
	uid          types.UID
	since, asked time.Time
}

// waited notes a request for the pod, and returns how long its remover has been asking.
func (l *lastReplica) waited(pod *corev1.Pod) time.Duration {
	// A pause this long means another drain.
	const forgotten = 10 * time.Minute
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.uid != pod.UID || time.Since(l.asked) > forgotten {
		l.uid = pod.UID
		l.since = time.Now()
	}
	l.asked = time.Now()
	return time.Since(l.since)
}

func (s *source) isReplica(pod *corev1.Pod) bool {
	return placement.OfLastcall(s.deps, pod) && pod.Labels[componentLabel] == "controller"
}

// holdReplica returns nil unless the pod is the last of the replicas to leave, and another is on its way.
func (s *source) holdReplica(ctx context.Context, pod *corev1.Pod) (*metav1.Status, error) {
	node, err := s.deps.Nodes.Reread(ctx, pod.Spec.NodeName)
	if node == nil || !placement.Closed(node) || !placement.Ready(pod) {
		return nil, err
	}
	release := labels.Set{componentLabel: "controller", releaseLabel: pod.Labels[releaseLabel]}
	others, err := s.deps.Kube.Pods(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: release.String()})
	if err != nil {
		return nil, fmt.Errorf("listing the controller's replicas: %w", err)
	}
	others = slices.DeleteFunc(others, func(other *corev1.Pod) bool { return other.UID == pod.UID || !s.isReplica(other) })
	outlasts := func(other *corev1.Pod) bool {
		stays := !placement.Closed(s.deps.Nodes.Get(other.Spec.NodeName))
		// Evictions come together, so the names decide which of two goes last.
		return placement.Active(other) && placement.Ready(other) && (stays || other.Name < pod.Name)
	}
	if len(others) == 0 || slices.ContainsFunc(others, outlasts) || slices.ContainsFunc(others, unschedulable) || s.lastReplica.waited(pod) >= replacementTime {
		return nil, nil
	}
	return tooManyRequests("this replica of lastcall's controller waits for another to be ready, so that the drain stays assisted"), nil
}

func unschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}
