package policy

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// The eviction webhook runs on every replica, and drain.assist on the leader. They speak through two annotations on the pod.
const (
	// RequestAnnotation is the webhook's: an [EvictionRequest].
	RequestAnnotation = "lastcall.dev/eviction-requested"
	// EvictableAnnotation is the step's. It has the pod's [Readiness], so it lapses when the kubelet puts the pod back in service.
	EvictableAnnotation = "lastcall.dev/evictable"
)

// AbandonedAfter outlasts the 20 s between the tries of the slowest remover that is known.
const AbandonedAfter = 30 * time.Second

// EvictionRequest says when a run's remover first and last asked for a pod.
type EvictionRequest struct {
	Run   string    `json:"run"`
	Since time.Time `json:"since"`
	Last  time.Time `json:"last"`
}

// RequestOn returns the run's request for a pod, if there is one.
func RequestOn(pod *corev1.Pod, run string) (request EvictionRequest, found bool) {
	text, found := pod.Annotations[RequestAnnotation]
	if !found || json.Unmarshal([]byte(text), &request) != nil {
		return EvictionRequest{}, false
	}
	return request, request.Run == run
}

// Readiness changes whenever a pod starts or stops getting traffic.
type Readiness struct {
	onlyContainers bool
	status         corev1.ConditionStatus
	// since is in Unix seconds.
	since int64
}

// ReadinessOf reads a pod's conditions.
func ReadinessOf(pod *corev1.Pod) Readiness {
	if !placement.Ready(pod) && MayGetTraffic(pod) {
		return Readiness{onlyContainers: true}
	}
	ready := Condition(pod, corev1.PodReady)
	return Readiness{status: ready.Status, since: ready.LastTransitionTime.Unix()}
}

func (r Readiness) String() string {
	switch {
	case r.onlyContainers:
		return "only its containers are ready"
	case r.status == "":
		return "not started"
	}
	return fmt.Sprintf("Ready=%s since %s", r.status, time.Unix(r.since, 0).UTC().Format(time.RFC3339))
}

// Evictable reports whether the pod is marked as ready for its remover, and has not changed since.
func Evictable(pod *corev1.Pod) bool {
	mark, marked := pod.Annotations[EvictableAnnotation]
	return marked && mark == ReadinessOf(pod).String()
}

// HoldUntil is when the remover of a pod that it first asked for at the given time is no longer refused.
// An event on the node that has a deadline may make that sooner.
func (r *Rules) HoldUntil(pod *corev1.Pod, since time.Time, events []engine.Event) time.Time {
	until := since.Add(r.MaxHold)
	for _, event := range events {
		machineStays := event.Effect == engine.EffectMigrate || event.Effect == engine.EffectNone
		if !event.Deadline.IsZero() && !machineStays {
			until = timeutil.Earlier(until, r.holdWithin(event, pod, since))
		}
	}
	return until
}

// holdWithin ends a hold in time for the pod's grace period. A notice leaves it half of the time all the same, as it does a drain.
func (r *Rules) holdWithin(event engine.Event, pod *corev1.Pod, since time.Time) time.Time {
	const removersRetry = 10 * time.Second
	lastTry, stop := event.Deadline.Add(-Slack-removersRetry), r.stopOf(pod)
	// At its own deadline, Karpenter deletes a pod in time for all of its grace period.
	if event.Type == engine.NodeRemoval {
		return lastTry.Add(-stop.total())
	}
	return timeutil.Later(since.Add(lastTry.Sub(since)/2), lastTry.Add(stop.Added-stop.total()))
}
