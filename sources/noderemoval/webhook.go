package noderemoval

import (
	"context"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"golang.org/x/sync/singleflight"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/backlog"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

const (
	// answerWithin is under the 5 s for which the chart has the API server wait.
	answerWithin = 4 * time.Second
	// In a storm, the API server needs seconds to make a call and to read its answer.
	answerStormWithin = 2 * time.Second
	// retryAfterSeconds is kubectl's own pause between two tries, and enough for a pod to settle.
	retryAfterSeconds = 5
)

type evictionRequest = reviewRequest[policyv1.Eviction]

// answer allows an eviction whenever it cannot tell that it should wait.
func (s *source) answer(ctx context.Context, r *evictionRequest) *reviewResponse {
	if s.isProbe(r) {
		return &reviewResponse{UID: r.UID, Status: &metav1.Status{Code: http.StatusBadRequest, Message: probeArrived}}
	}
	switch refusal, err := s.holdOrQueue(ctx, r); {
	case err != nil:
		s.deps.Log.Warn("an eviction goes ahead unassisted", "pod", r.Namespace+"/"+r.Name, "error", err)
		s.deps.Reporter.Eviction("error")
	case refusal == nil:
		s.deps.Reporter.Eviction("allowed")
	default:
		s.deps.Reporter.Eviction("held")
		return &reviewResponse{UID: r.UID, Status: refusal}
	}
	return &reviewResponse{UID: r.UID, Allowed: true}
}

// holdOrQueue is hold, but in a storm it has an eviction wait its turn rather than go ahead for want of an answer.
func (s *source) holdOrQueue(ctx context.Context, r *evictionRequest) (refusal *metav1.Status, err error) {
	evictor := evictorOf(r)
	if evictor == "" || !isReal(r) {
		return nil, nil
	}
	queue, pod := s.holder.Backlog(), types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
	if queue.GivenUp(pod) {
		queue.Release(pod)
		return nil, nil
	}
	defer queue.Call()()
	patience := answerWithin
	if queue.Crowded() {
		patience = answerStormWithin
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	refusal, err = s.hold(ctx, r, evictor)
	if err != nil && queue.Crowded() && queue.PutOffUnseen(pod) {
		return tooManyRequests(backlog.Refusal), nil
	}
	if err != nil || refusal == nil {
		queue.Release(pod)
	}
	return refusal, err
}

func tooManyRequests(why string) *metav1.Status {
	return &metav1.Status{Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Message: why}
}

// isReal is false for a dry run, and for an eviction of lastcall's own.
func isReal(r *evictionRequest) bool {
	// kubectl drain --dry-run=server says so only in the options.
	options := r.Object.DeleteOptions
	dryRun := r.DryRun || options != nil && len(options.DryRun) > 0
	return r.SubResource == "eviction" && !dryRun && r.Object.Annotations[kube.OwnEviction] == ""
}

// hold returns nil unless an eviction has to wait. It begins a removal if the node has none that could assist it.
func (s *source) hold(ctx context.Context, r *evictionRequest, evictor string) (*metav1.Status, error) {
	pod, err := s.evicted(ctx, r)
	if pod != nil && s.isReplica(pod) {
		return s.holdReplica(ctx, pod)
	}
	if pod == nil || !s.holder.Assists(pod) {
		return nil, err
	}
	node := s.deps.Nodes.Get(pod.Spec.NodeName)
	// A remover's first eviction may overtake the news of its cordon.
	if node == nil || !placement.Closed(node) {
		if node, err = s.deps.Nodes.Reread(ctx, pod.Spec.NodeName); node == nil {
			return nil, err
		}
	}
	event, removing := s.removal(node, evictor)
	if !removing {
		return nil, nil
	}
	run, pipeline, recorded := s.deps.Notices.Preview(node, event)
	if pipeline == nil {
		return nil, nil
	}
	var recording <-chan singleflight.Result
	if !recorded {
		recording = s.record(ctx, node.Name, event)
	}
	why, err := s.holder.Hold(ctx, pod, node, run, pipeline)
	if why == "" {
		return nil, err
	}
	status := tooManyRequests(why)
	if recorded {
		return status, nil
	}
	if event.Attributes["remover"] == byDrain {
		// An unknown evictor may not ask again, but client-go does that for it when it is told how long to wait.
		// Only the eviction that begins a removal is told, since each wait holds up a drain that takes one pod at a time.
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: retryAfterSeconds}
	}
	select {
	case result := <-recording:
		return status, result.Err
	case <-ctx.Done():
		// The write goes on, and the pod's hold is bounded whatever comes of it.
		return status, nil
	}
}

// evicted returns the running pod that a request would evict.
func (s *source) evicted(ctx context.Context, r *evictionRequest) (*corev1.Pod, error) {
	options, began := r.Object.DeleteOptions, time.Now()
	pod, err := s.deps.Kube.Pods(r.Namespace).GetCached(ctx, r.Name)
	s.holder.Backlog().NoteRead(time.Since(began))
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the pod: %w", err)
	case pod.Spec.NodeName == "" || !placement.Active(pod):
		return nil, nil
	case options != nil && options.Preconditions != nil && options.Preconditions.UID != nil && *options.Preconditions.UID != pod.UID:
		return nil, nil
	}
	return pod, nil
}

// record outlasts the request, so that a pod which needs nothing does not wait for it.
func (s *source) record(ctx context.Context, node string, event engine.Event) <-chan singleflight.Result {
	return s.recording.DoChan(node, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		return s.deps.Notices.Notify(ctx, node, event)
	})
}
