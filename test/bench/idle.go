package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// statusInterval is how often a kubelet writes the status of a Node on which nothing has changed.
const statusInterval = 5 * time.Minute

// idleAgents leaves agents, side by side, to poll a metadata service that has no notice.
func (b *bench) idleAgents(ctx context.Context) error {
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	defer cp.Close()
	agents, ctx := errgroup.WithContext(ctx)
	for _, contender := range b.field(0, lastcall, peerDefaults, peerTuned) {
		agents.Go(func() error {
			s, err := newStage(ctx, cp, 1, lab.NodeSpec{Realistic: true}, nil)
			if err != nil {
				return err
			}
			return b.idleTrial(ctx, contender, s, overIMDS, agent, b.idle)
		})
	}
	return agents.Wait()
}

// idleController leaves a controller to watch a large cluster.
func (b *bench) idleController(ctx context.Context) error {
	if len(b.field(0, lastcall)) == 0 {
		return nil
	}
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	defer cp.Close()
	s, err := newStage(ctx, cp, b.fleet, lab.NodeSpec{Realistic: true}, nil)
	if err != nil {
		return err
	}
	return b.idleTrial(ctx, lastcall, s, overSQS, controller(b.fleet), b.fleetIdle)
}

// idleTrial takes the first half of the time to level off, and measures over the second.
func (b *bench) idleTrial(ctx context.Context, contender string, s *stage, over channel, role string, period time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, period+lab.Patience)
	var kubelets errgroup.Group
	defer func() { cancel(); _ = kubelets.Wait() }()
	e, err := b.enter(ctx, contender, s, over)
	if err != nil {
		return err
	}
	defer e.stop()
	kubelets.Go(func() error { return s.reportStatus(ctx) })

	half := e.ready.Add(period / 2)
	var samples []lab.Usage
	var resident int64
	for at := half; !at.After(e.ready.Add(period)); at = at.Add(period / 100) {
		if err := sleepUntil(ctx, at); err != nil {
			return err
		}
		usage, err := e.handler.Usage()
		if err != nil {
			return e.explain(err)
		}
		samples, resident = append(samples, usage), max(resident, usage.RSS)
	}
	measured, first, last := time.Since(half), samples[0], samples[len(samples)-1]
	cancel()
	if err := kubelets.Wait(); err != nil {
		return err
	}
	requests, err := s.Requests(e.user)
	if err != nil {
		return err
	}
	asked := 0
	for _, r := range requests {
		if r.Time.After(half) {
			asked++
		}
	}
	b.results.add(idleResident(role), contender, mebibytes(resident))
	b.results.add(idleAnonymous(role), contender, mebibytes(last.Anonymous))
	b.results.add(idlePeak(role), contender, mebibytes(max(last.PeakRSS, resident)))
	b.results.add(idleCPU(role), contender, 1000*(last.CPU-first.CPU).Seconds()/measured.Seconds())
	b.results.add(idleRequests(role), contender, float64(asked)/measured.Minutes())
	return nil
}

// reportStatus writes the Nodes' heartbeats at the kubelets' pace until ctx ends.
func (s *stage) reportStatus(ctx context.Context) error {
	turn := time.NewTicker(statusInterval / time.Duration(len(s.nodes)))
	defer turn.Stop()
	for i := 0; ; i++ {
		select {
		case <-ctx.Done():
			return nil
		case <-turn.C:
		}
		name := s.nodes[i%len(s.nodes)].Name
		patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`, time.Now().UTC().Format(time.RFC3339))
		if _, err := s.Client.Nodes().Patch(ctx, name, types.StrategicMergePatchType, patch, "status"); err != nil && ctx.Err() == nil {
			return fmt.Errorf("writing the status of node %s: %w", name, err)
		}
	}
}
