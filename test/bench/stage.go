package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const podsPerNode = 30

// stage is the fixtures of one trial. Every contender gets a new one, built alike.
type stage struct {
	*lab.ControlPlane
	nodes []*corev1.Node
	pods  []*corev1.Pod
}

// newStage creates nodes, each with these pods.
func newStage(ctx context.Context, cp *lab.ControlPlane, nodes int, node lab.NodeSpec, pods []lab.PodSpec) (s *stage, err error) {
	s = &stage{ControlPlane: cp}
	if s.nodes, err = cp.CreateNodes(ctx, slices.Repeat([]lab.NodeSpec{node}, nodes)...); err != nil {
		return nil, err
	}
	var specs []lab.PodSpec
	for _, node := range s.nodes {
		for _, pod := range pods {
			pod.Node = node.Name
			specs = append(specs, pod)
		}
	}
	s.pods, err = cp.CreatePods(ctx, specs...)
	return s, err
}

// fullNode is the pods of a node, which take this long to stop.
func fullNode(stopTime time.Duration) []lab.PodSpec {
	pods := make([]lab.PodSpec, podsPerNode)
	for i := range pods {
		pods[i] = lab.PodSpec{App: fmt.Sprint("app-", i), StopTime: stopTime}
	}
	return pods
}

// addServices gives each app of a full node a Service, and one more pod on a node that stays. Every fifth also gets a budget that needs that pod.
func (s *stage) addServices(ctx context.Context) error {
	apps := fullNode(stopTime)
	if _, err := newStage(ctx, s.ControlPlane, 1, lab.NodeSpec{}, apps); err != nil {
		return err
	}
	for i, pod := range apps {
		_, err := s.Client.Services(metav1.NamespaceDefault).Create(ctx, lab.NewService(metav1.NamespaceDefault, pod.App))
		if err == nil && i%5 == 0 {
			_, err = s.Client.Budgets(metav1.NamespaceDefault).Create(ctx, lab.NewBudget(metav1.NamespaceDefault, pod.App, 1))
		}
		if err != nil {
			return err
		}
	}
	return lab.Poll(ctx, func() error {
		missing := len(s.pods) + len(apps)
		_, err := s.Client.EndpointSlices(metav1.NamespaceDefault).Each(ctx, metav1.ListOptions{}, func(slice *discoveryv1.EndpointSlice) { missing -= len(slice.Endpoints) })
		if err == nil && missing > 0 {
			err = fmt.Errorf("%d pods are not in their Service yet", missing)
		}
		return err
	})
}

// strike removes the nodes, so that the next controller does not resume their runs.
func (s *stage) strike(ctx context.Context) error {
	for _, node := range s.nodes {
		if err := s.Client.Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{}); err != nil {
			return fmt.Errorf("deleting node %s: %w", node.Name, err)
		}
	}
	return nil
}

// latest returns the last of the pods' times of one kind, and how many pods have none yet.
func (s *stage) latest(of func(lab.Fate) time.Time) (last time.Time, missing int) {
	for _, pod := range s.pods {
		switch t := of(s.Kubelet.Fate(pod)); {
		case t.IsZero():
			missing++
		case t.After(last):
			last = t
		}
	}
	return last, missing
}

// watchCordon watches the first node. Wait returns when it was seen to be cordoned.
func (s *stage) watchCordon(ctx context.Context) (wait func() (time.Time, error), err error) {
	node := s.nodes[0]
	stream, err := s.Client.Nodes().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name, ResourceVersion: node.ResourceVersion})
	if err != nil {
		return nil, fmt.Errorf("watching node %s: %w", node.Name, err)
	}
	seen := make(chan time.Time, 1)
	go func() {
		defer close(seen)
		defer stream.Stop()
		for change := range stream.ResultChan() {
			if current, ok := change.Object.(*corev1.Node); ok && change.Type == watch.Modified && current.Spec.Unschedulable {
				seen <- time.Now()
				return
			}
		}
	}()
	return func() (time.Time, error) {
		if at, ok := <-seen; ok {
			return at, nil
		}
		return time.Time{}, fmt.Errorf("node %s was not cordoned", node.Name)
	}, nil
}
