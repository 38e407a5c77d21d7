package lab

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Kubelet stands in for the kubelets of all nodes. It runs no containers: it
// marks bound pods Running and Ready, and removes deleted ones once they would
// have exited. A pod's [PodSpec] says how long each takes.
type Kubelet struct {
	client *kube.Client
	ctx    context.Context
	stop   context.CancelFunc
	wg     sync.WaitGroup
	// calls bounds the requests in flight.
	calls chan struct{}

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
	// Signalled is when it got SIGTERM, and Grace the time that it was given then.
	Signalled time.Time
	Grace     time.Duration
	// Gone is when it was seen to have left the API.
	Gone time.Time
}

type podState struct {
	Fate
	startTime, stopTime time.Duration
	pending             bool
	// grace is the latest that the API gives; nil until the pod is deleted.
	grace *time.Duration
	// next is the start or the removal that is due, and exit the removal's time.
	next *time.Timer
	exit time.Time
}

// startKubelet returns once it has listed the pods.
func startKubelet(ctx context.Context, client *kube.Client) (*Kubelet, error) {
	k := &Kubelet{client: client, calls: make(chan struct{}, 32), pods: map[types.UID]*podState{}, dead: map[string]bool{}}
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
		k.pods[pod.UID] = s
	}
	s.pending = pod.Status.Phase == corev1.PodPending || pod.Status.Phase == ""
	if pod.Status.Phase == corev1.PodRunning && s.Started.IsZero() {
		s.Started = time.Now()
	}
	switch {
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
		if s.Signalled.IsZero() {
			s.Signalled, s.Grace = time.Now(), *s.grace
		}
		// A second deletion may shorten the grace period. Our own sets it to zero, after the exit.
		exit := s.Signalled.Add(min(s.stopTime, *s.grace))
		if s.exit.IsZero() || exit.Before(s.exit) && time.Now().Before(s.exit) {
			s.cancel()
			s.exit, s.next = exit, k.later(time.Until(exit), s.Fate, k.remove)
		}
	case s.pending && s.next == nil:
		s.next = k.later(s.startTime, s.Fate, k.start)
	}
}

func (s *podState) cancel() {
	if s.next != nil {
		s.next.Stop()
	}
	s.next, s.exit = nil, time.Time{}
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
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": {"phase": "Running", "startTime": %[2]q,
		"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %[2]q}]}}`,
		pod.UID, time.Now().UTC().Format(time.RFC3339))
	_, err := k.client.Pods(pod.Namespace).Patch(k.ctx, pod.Name, types.MergePatchType, patch, "status")
	return err
}

func (k *Kubelet) remove(pod Fate) error {
	return k.client.Pods(pod.Namespace).Delete(k.ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID},
	})
}
