package capacity

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// removalTimeout is short because it can come out of the drain's time.
	removalTimeout    = 3 * time.Second
	concurrentDeletes = 16
	sweepInterval     = 5 * time.Minute
)

// remove deletes the placeholders that the selector and the function both choose.
func remove(ctx context.Context, pods kube.Resource[corev1.Pod], selector string, chosen func(*corev1.Pod) bool) error {
	placeholders, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return fmt.Errorf("listing placeholders to remove: %w", err)
	}
	var group errgroup.Group
	group.SetLimit(concurrentDeletes)
	for _, placeholder := range placeholders {
		if !chosen(placeholder) {
			continue
		}
		group.Go(func() error {
			err := pods.Delete(ctx, placeholder.Name, *metav1.NewPreconditionDeleteOptions(string(placeholder.UID)))
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return fmt.Errorf("removing the placeholder %s: %w", placeholder.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func everyPod(*corev1.Pod) bool { return true }

// abandoned reports whether a placeholder has outlived the longest wait of the step that made it.
func abandoned(placeholder *corev1.Pod) bool {
	limit := placeholder.Spec.ActiveDeadlineSeconds
	return limit != nil && time.Since(placeholder.CreationTimestamp.Time) > time.Duration(*limit)*time.Second
}

// sweep removes the placeholders of runs that were never resumed, as when the
// pipeline has changed. Agents do not: an idle one makes no requests.
func sweep(ctx context.Context, d *deps.Deps, c config) {
	for d.Role == engine.Controller && !d.DryRun && ctx.Err() == nil {
		if err := remove(ctx, d.Kube.Pods(c.namespace(d)), nodeLabel+","+podLabel, abandoned); err != nil && ctx.Err() == nil {
			d.Log.Warn("could not clear abandoned placeholders", "error", err)
		}
		timeutil.Sleep(ctx, sweepInterval)
	}
}
