package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

const healthyMachines = 3

// addHealthy makes the machines that stay throughout. Each has maintenance next week, and it returns once that is recorded.
func (w *world) addHealthy(ctx context.Context) error {
	for i := range healthyMachines {
		m := &machine{kind: kind{joined: true}, name: fmt.Sprint("healthy-", i), group: groupName(i % groups), stopTimes: []time.Duration{time.Second}}
		m.instance = lab.InstanceID(lab.NewNode(lab.NodeSpec{Name: m.name}))
		if err := m.create(ctx, w); err != nil {
			return err
		}
		w.healthy = append(w.healthy, m)
		w.queue.Send(standin.Health{ARN: m.name, Entities: []string{m.instance}, Start: time.Now().Add(7 * 24 * time.Hour)}.EventBridge())
	}
	return lab.Poll(ctx, func() error {
		if problems := w.judgeHealthy(); len(problems) > 0 {
			return errors.New(problems[0])
		}
		return nil
	})
}

// sendStale sends what a queue might still hold from the machine's last life, hours ago.
func (m *machine) sendStale(w *world) {
	hook := standin.Lifecycle{Instance: m.instance, Group: m.group, Hook: "drain", Token: "00000000-0000-4000-8000-000000000001"}
	for _, body := range []string{standin.Spot(m.instance, "stop"), standin.StateChange(m.instance, "stopped"), hook.EventBridge()} {
		w.queue.Send(standin.Backdated(body, time.Now().Add(-3*time.Hour)))
	}
}

func (w *world) judgeHealthy() (problems []string) {
	for _, m := range w.healthy {
		if harm := harmTo(w.nodes.Get(m.name), w.plane.Kubelet.Fate(m.pods[0])); harm != "" {
			problems = append(problems, m.name+": "+harm)
		}
	}
	return problems
}

// harmTo is empty for a healthy machine that is as it should be.
func harmTo(node *corev1.Node, pod lab.Fate) string {
	if node == nil {
		return "its Node is missing"
	}
	stored, _ := record.Read(node) // one that cannot be read has no runs
	switch runs := stored.Runs; {
	case node.Spec.Unschedulable:
		return "it is cordoned"
	case !pod.Signalled.IsZero():
		return "its pod was signalled"
	case len(runs) != 1 || !runs[0].Live() || runs[0].Progress.State != engine.StateWaiting:
		return fmt.Sprintf("its maintenance should be waiting, and its record has %+v", runs)
	}
	return ""
}
