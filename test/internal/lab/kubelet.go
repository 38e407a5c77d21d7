package lab

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// Kubelet stands in for the kubelets of all nodes. It runs no containers: it
// marks bound pods Running and Ready, keeps them so, and removes deleted ones as
// [kubetest.Stop] says. A pod's [PodSpec] says how long each takes.
type Kubelet struct {
	client *kube.Client
	ctx    context.Context
	stop   context.CancelFunc
	wg     sync.WaitGroup
	// calls bounds the requests in flight.
	calls   chan struct{}
	started time.Time

	mu   sync.Mutex
	pods map[types.UID]*podState
	dead map[string]bool
}

// Fate is what has happened to a pod. A time is zero until the thing happens.
type Fate struct {
	UID                   types.UID
	Namespace, Name, Node string
	// Started is when the pod was seen Running.
	Started time.Time
	// Unready is since when somebody else has called it unready without a break, up to its SIGTERM.
	Unready time.Time
	// Signalled is when it got SIGTERM, and Grace the time that it was given then.
	Signalled time.Time
	Grace     time.Duration
	// Gone is when it was seen to have left the API.
	Gone time.Time
}

type podState struct {
	Fate
	startTime, stopTime time.Duration
	// pod has what decides how it stops.
	pod *corev1.Pod
	// overruled is set while somebody else calls the running pod unready.
	pending, overruled, stopping bool
	// grace is that of the first deletion; nil until then.
	grace *time.Duration
	// next is the write of its status, or the removal, that is due.
	next *time.Timer
}

// startKubelet returns once it has listed the pods.
func startKubelet(ctx context.Context, client *kube.Client) (*Kubelet, error) {
	k := &Kubelet{client: client, started: time.Now(), calls: make(chan struct{}, 32), pods: map[types.UID]*podState{}, dead: map[string]bool{}}
	k.ctx, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	health := make(chan error, 1)
	k.wg.Go(func() {
		kube.Follow(k.ctx, client.Pods(""), metav1.ListOptions{}, kube.Follower[corev1.Pod]{
			Replace: k.replace,
			Update:  func(pod *corev1.Pod) { k.observe(pod, false) },
			Delete:  func(pod *corev1.Pod) { k.observe(pod, true) },
			Health: func(err error) {
				select {
				case health <- err:
				default:
				}
			},
		})
	})
	err := Poll(ctx, func() error {
		select {
		case err := <-health:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		k.close()
		return nil, fmt.Errorf("starting the kubelet: %w", err)
	}
	return k, nil
}

func (k *Kubelet) close() {
	k.stop()
	k.wg.Wait()
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.pods {
		s.cancel()
	}
}

// Fate returns the record of one pod; it is zero for a pod not yet seen on a node.
func (k *Kubelet) Fate(pod *corev1.Pod) Fate {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.pods[pod.UID]; s != nil {
		return s.Fate
	}
	return Fate{}
}

func (k *Kubelet) replace(pods []*corev1.Pod) {
	listed := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		listed[pod.UID] = true
		k.observe(pod, false)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for uid, s := range k.pods {
		if !listed[uid] && s.Gone.IsZero() {
			s.Gone = time.Now()
			s.cancel()
		}
	}
}

func (k *Kubelet) observe(pod *corev1.Pod, gone bool) {
	if pod.Spec.NodeName == "" {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.pods[pod.UID]
	if s == nil {
		s = &podState{Fate: Fate{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName}}
		// Without the annotation the time is zero.
		s.startTime, _ = time.ParseDuration(pod.Annotations[startTimeAnnotation])
		s.stopTime, _ = time.ParseDuration(pod.Annotations[stopTimeAnnotation])
		s.pod = &corev1.Pod{Spec: corev1.PodSpec{InitContainers: pod.Spec.InitContainers, Containers: pod.Spec.Containers}}
		k.pods[pod.UID] = s
	}
	s.pending = pod.Status.Phase == corev1.PodPending || pod.Status.Phase == ""
	if pod.Status.Phase == corev1.PodRunning && s.Started.IsZero() {
		s.Started = time.Now()
	}
	// Tests make a pod unready by giving no reason.
	s.overruled = pod.Status.Phase == corev1.PodRunning && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && c.Reason != ""
	})
	switch {
	case s.grace != nil:
	case !s.overruled:
		s.Unready = time.Time{}
	case s.Unready.IsZero():
		s.Unready = time.Now()
	}
	if !s.pending && !s.overruled && !s.stopping {
		s.cancel()
	}
	switch {
	case s.grace != nil:
	case pod.DeletionGracePeriodSeconds != nil:
		s.grace = new(time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
	case gone:
		s.grace = new(time.Duration(0))
	}
	k.advance(s)
	if gone {
		s.Gone = time.Now()
		s.cancel()
	}
}

// advance schedules what the pod does next. The caller holds the lock.
func (k *Kubelet) advance(s *podState) {
	switch {
	case k.dead[s.Node] || !s.Gone.IsZero():
	case s.grace != nil:
		if s.stopping {
			return
		}
		s.cancel()
		stopping := kubetest.Stop(s.pod, *s.grace, s.stopTime)
		if s.Signalled.IsZero() {
			s.Signalled, s.Grace = time.Now().Add(stopping.Signal), *s.grace
		}
		s.stopping, s.next = true, k.later(stopping.Exit, s.Fate, func(pod Fate) error { return k.remove(pod, stopping) })
	case s.next != nil:
	case s.pending:
		s.next = k.later(s.startTime, s.Fate, k.start)
	case s.overruled:
		s.next = k.later(kubetest.StatusPeriod-time.Since(k.started)%kubetest.StatusPeriod, s.Fate, k.start)
	}
}

func (s *podState) cancel() {
	if s.next != nil {
		s.next.Stop()
	}
	s.next, s.stopping = nil, false
}

// later makes a call after the delay, and again until it succeeds or the pod is no longer there.
func (k *Kubelet) later(delay time.Duration, pod Fate, call func(Fate) error) *time.Timer {
	return time.AfterFunc(delay, func() {
		for k.ctx.Err() == nil {
			k.calls <- struct{}{}
			err := call(pod)
			<-k.calls
			// The last two are how a UID that does not match is refused.
			if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func (k *Kubelet) start(pod Fate) error {
	// An EndpointSlice takes no loopback address. Nothing ever dials this one.
	sum := sha256.Sum256([]byte(pod.UID))
	return k.report(pod, corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: fmt.Sprintf("10.%d.%d.%d", 128|sum[0], sum[1], sum[2]),
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
	})
}

func (k *Kubelet) report(pod Fate, status corev1.PodStatus) error {
	encoded, err := json.Marshal(status)
	if err == nil {
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": %s}`, pod.UID, encoded)
		_, err = k.client.Pods(pod.Namespace).Patch(k.ctx, pod.Name, types.MergePatchType, patch, "status")
	}
	return err
}

// remove reports how the containers ended only where that tells something. A real kubelet always
// does, but in a storm those writes would load the one machine that the lab has.
func (k *Kubelet) remove(pod Fate, stopping kubetest.Stopping) error {
	if stopping.Killed || stopping.Signal > 0 {
		if err := k.report(pod, stopping.Status(time.Now())); err != nil {
			return err
		}
	}
	return k.client.Pods(pod.Namespace).Delete(k.ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID},
	})
}
