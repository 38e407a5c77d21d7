package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// mostPods is what a kubelet takes by default.
const mostPods = 110

const withPlugin = `plugins: {p: {command: [%q]}}
pipelines: [{name: spot, events: [spot-interruption], steps: [{uses: cordon}, {uses: drain, with: {eachPod: [%s]}}]}]
`

// podSteps times the last SIGTERM on a full node, with and without a plugin's step that does nothing for each pod.
func (b *bench) podSteps(ctx context.Context) error {
	plugin, err := lab.Build(ctx, "./plugins/internal/testplugin/cmd")
	if err != nil {
		return err
	}
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	defer cp.Close()
	for trial := range 2 * b.repeats {
		if err := b.podStepsTrial(ctx, cp, plugin, trial%2 == 1); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) podStepsTrial(ctx context.Context, cp *lab.ControlPlane, plugin string, withStep bool) error {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	s, err := newStage(ctx, cp, 1, lab.NodeSpec{Realistic: true}, slices.Repeat([]lab.PodSpec{{StopTime: stopTime}}, mostPods))
	if err != nil {
		return err
	}
	over := overSQS
	if over.config = fmt.Sprintf(withPlugin, plugin, ""); withStep {
		over.config = fmt.Sprintf(withPlugin, plugin, "{steps: [{uses: p/noop}]}")
	}
	e, err := b.enter(ctx, lastcall, s, over)
	if err != nil {
		return err
	}
	defer e.stop()
	if err := sleepUntil(ctx, e.ready.Add(settle)); err != nil {
		return err
	}
	notice := time.Now()
	if err := errors.Join(e.start(), s.WaitGone(ctx, s.pods...)); err != nil {
		return e.explain(err)
	}
	last, _ := s.latest(func(f lab.Fate) time.Time { return f.Signalled })
	b.results.add(fullNodeSignalled(withStep), lastcall, last.Sub(notice).Seconds())
	if withStep {
		if err := lab.Poll(ctx, func() error { return b.measureRecord(ctx, s) }); err != nil {
			return e.explain(err)
		}
	}
	return s.strike(ctx)
}

// measureRecord fails until the run is over, with every pod's step a success.
func (b *bench) measureRecord(ctx context.Context, s *stage) error {
	node, err := s.Client.Nodes().Get(ctx, s.nodes[0].Name)
	if err != nil {
		return err
	}
	stored, err := record.Read(node)
	if err != nil {
		return err
	}
	progress := stored.Runs[0].Progress
	failed := func(pod engine.PodRecord) bool { return pod.Steps[0].Outcome != engine.Success }
	if progress.State != engine.StateFinished || len(progress.Pods) != mostPods || slices.ContainsFunc(progress.Pods, failed) {
		return fmt.Errorf("the run is %s, with steps for %d pods", progress.State, len(progress.Pods))
	}
	b.results.add(fullNodeRecord, lastcall, float64(len(node.Annotations[record.Annotation]))/1024)
	return nil
}
