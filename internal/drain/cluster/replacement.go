package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/surge"
)

// This file finds a pod's replacement, or starts one.

// Awaited answers with those of a pod's Services that have a replacement on its way.
func Awaited(ctx context.Context, client *kube.Client, pod *corev1.Pod, services []string) (reply machine.Reply, err error) {
	// This has to end before the request that it is a part of is given up on.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	promising := func(other *corev1.Pod) bool {
		return other.UID != pod.UID && policy.PromisesEndpoint(other, time.Now())
	}
	var released *corev1.Pod
	for _, name := range services {
		selected, err := selectedBy(ctx, client, pod.Namespace, name)
		if err != nil {
			return reply, fmt.Errorf("looking for a replacement in Service %s/%s: %w", pod.Namespace, name, err)
		}
		if slices.ContainsFunc(selected, promising) {
			reply.Awaited = append(reply.Awaited, name)
		}
		if i := slices.IndexFunc(selected, func(other *corev1.Pod) bool { return other.UID == pod.UID && kube.Released(other) }); i >= 0 {
			released = selected[i]
		}
	}
	if len(reply.Awaited) > 0 || released == nil {
		return reply, nil
	}
	if refused, err := surge.Refused(ctx, client, released); refused {
		return reply, err
	}
	return machine.Reply{Awaited: services, Uncreated: true}, nil
}

func selectedBy(ctx context.Context, client *kube.Client, namespace, name string) ([]*corev1.Pod, error) {
	service, err := client.Services(namespace).Get(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil || len(service.Spec.Selector) == 0:
		return nil, err
	}
	return client.Pods(namespace).List(ctx, fromCache(metav1.ListOptions{LabelSelector: labels.FormatLabels(service.Spec.Selector)}))
}

func (r *request) surge(ctx context.Context) machine.Reply {
	selectors, err := surge.ListSelectors(ctx, r.client, r.Pod.Namespace)
	if err != nil {
		return failedWrite(r.Pod.Namespace, err)
	}
	candidate, err := surge.Inspect(ctx, r.client, r.Pod, r.call.Node, selectors)
	switch {
	case err != nil:
		return failedWrite(r.Pod.Namespace, err)
	case candidate.WhyNot != "":
		return machine.Reply{WhyNot: candidate.WhyNot}
	}
	r.call.NeedsUndo(ctx)
	return failedWrite(r.Pod.Namespace, surge.Release(ctx, r.client, r.Pod, candidate.Workload))
}

// handBack takes a pod that may be stripped.
func handBack(ctx context.Context, client *kube.Client, pod *corev1.Pod) error {
	if !kube.Released(pod) {
		return nil
	}
	whole, err := client.Pods(pod.Namespace).Get(ctx, pod.Name)
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	}
	return surge.HandBackAll(ctx, client, whole)
}
