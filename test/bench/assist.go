package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

var evictionTakes = measure{"an eviction of a pod that needs nothing", "ms"}

func assistedStorm(s storm, what, unit string) measure {
	m := inStorm(s, what, unit)
	m.Name = "assisted " + m.Name
	return m
}

// flowSchema is the chart's.
const flowSchema = `{"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": "lastcall"}, "spec": {
	"priorityLevelConfiguration": {"name": "workload-high"}, "matchingPrecedence": 1000, "distinguisherMethod": {"type": "ByUser"}, "rules": [{
		"subjects": [{"kind": "User", "user": {"name": %q}}],
		"resourceRules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "clusterScope": true, "namespaces": ["*"]}]}]}}`

// startWebhook returns once the API server calls it. An empty namespace stands for all.
func (b *bench) startWebhook(ctx context.Context, cp *lab.ControlPlane, namespace string) (*lab.Handler, error) {
	address, err := lab.FreeAddr()
	if err != nil {
		return nil, err
	}
	user, err := cp.NewUser(ctx)
	if err = errors.Join(err, cp.AddEvictionWebhook(ctx, "lastcall", address, namespace)); err != nil {
		return nil, err
	}
	if _, err := cp.Kubectl(ctx, fmt.Sprintf(flowSchema, user.Name), "create", "--filename=-"); err != nil {
		return nil, err
	}
	h, err := lab.StartHandler(ctx, lab.HandlerOptions{Binary: b.binary, Kubeconfig: user.Kubeconfig, Config: fmt.Sprintf("sources: {nodeRemoval: {listen: %q}}", address)})
	if err != nil {
		return nil, err
	}
	return h, lab.Poll(ctx, func() error {
		_ = cp.Client.Evict(ctx, metav1.NamespaceDefault, "nobody", metav1.DeleteOptions{}) // there is no such pod
		metrics, err := h.Metrics(ctx)
		if err == nil && metrics.Sum("lastcall_evictions_reviewed_total")*metrics.Sum("lastcall_leader") == 0 {
			err = errors.New("the webhook is not called yet")
		}
		return err
	})
}

// assist measures the eviction webhook: for one pod at a time, and with many nodes drained at once.
func (b *bench) assist(ctx context.Context) error {
	err := b.evictionLatency(ctx)
	for _, kind := range []storm{{b.stormNodes, false}, {b.stormNodes, true}} {
		for _, contender := range b.field(0, lastcall, floor) {
			if err == nil && (contender == lastcall || !kind.serving) {
				err = b.assistedStorm(ctx, contender, kind)
			}
		}
	}
	return err
}

// evictionLatency takes turns between a namespace that the webhook selects and one that it does not.
func (b *bench) evictionLatency(ctx context.Context) error {
	const nodes, unselected = 5, "unselected"
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	defer cp.Close()
	if err := cp.CreateNamespace(ctx, unselected); err != nil {
		return err
	}
	s, err := newStage(ctx, cp, nodes, lab.NodeSpec{Realistic: true}, slices.Repeat([]lab.PodSpec{{}, {Namespace: unselected}}, podsPerNode))
	if err != nil {
		return err
	}
	h, err := b.startWebhook(ctx, cp, metav1.NamespaceDefault)
	if h != nil {
		defer h.Kill()
	}
	for _, node := range s.nodes {
		err = errors.Join(err, cp.Mark(ctx, lab.KubectlDrain, node.Name, true))
	}
	for _, pod := range s.pods {
		// Each has the control plane to itself.
		if err = errors.Join(err, sleepUntil(ctx, time.Now().Add(50*time.Millisecond))); err != nil {
			return err
		}
		began, contender := time.Now(), map[string]string{unselected: floor, metav1.NamespaceDefault: lastcall}[pod.Namespace]
		err = cp.Client.Evict(ctx, pod.Namespace, pod.Name, metav1.DeleteOptions{})
		b.results.add(evictionTakes, contender, time.Since(began).Seconds()*1000)
	}
	return err
}

// assistedStorm drains every node at once, at kubectl's pace. The floor has no webhook.
func (b *bench) assistedStorm(ctx context.Context, contender string, kind storm) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	s, err := stormStage(ctx, kind)
	if err != nil {
		return err
	}
	defer s.Close()
	var h *lab.Handler
	if contender == lastcall {
		if h, err = b.startWebhook(ctx, s.ControlPlane, ""); h != nil {
			defer h.Kill()
		}
	}
	began := time.Now()
	if err = errors.Join(err, s.drainAll(ctx)); err != nil {
		return err
	}
	last, _ := s.latest(func(f lab.Fate) time.Time { return f.Gone })
	if b.results.add(assistedStorm(kind, "empty", "s"), contender, last.Sub(began).Seconds()); h == nil {
		return nil
	}
	metrics, err := h.Metrics(ctx)
	usage, usageErr := h.Usage()
	if err = errors.Join(err, usageErr); err != nil {
		return err
	}
	server, err := s.Metrics(ctx)
	b.results.add(assistedStorm(kind, "calls that failed open", "calls"), contender,
		metrics.Sum("lastcall_evictions_reviewed_total", "answer", "error")+server.Sum("apiserver_admission_webhook_fail_open_count"))
	log.Printf("the webhook gave up on %.0f calls", metrics.Sum("lastcall_evictions_reviewed_total", "answer", "error"))
	b.results.add(assistedStorm(kind, "peak resident", "MiB"), contender, mebibytes(usage.PeakRSS))
	return err
}

// drainAll has an account of its own, which is subject to Priority and Fairness.
func (s *stage) drainAll(ctx context.Context) error {
	user, err := s.NewUser(ctx)
	if err != nil {
		return err
	}
	client, err := kube.New(user.Config)
	if err != nil {
		return err
	}
	var drains errgroup.Group
	for _, node := range s.nodes {
		drains.Go(func() error { return s.Remove(ctx, lab.KubectlDrain, client, node.Name) })
	}
	if err := drains.Wait(); err != nil {
		return err
	}
	return s.WaitGone(ctx, s.pods...)
}
