package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const (
	// settle lets a handler finish starting before its notice comes.
	settle = 300 * time.Millisecond
	// pollCycle is a whole number of every handler's polls, and retryCycle of their retries of a refused eviction.
	pollCycle  = 2 * time.Second
	retryCycle = 5 * time.Second
)

// phases spreads n moments evenly over a cycle, from a random start. Independent
// random moments would need many more samples for a steady median.
func phases(n int, cycle time.Duration) []time.Duration {
	step := cycle / time.Duration(n)
	moments := []time.Duration{rand.N(step)}
	for len(moments) < n {
		moments = append(moments, moments[len(moments)-1]+step)
	}
	return moments
}

// latency times one node's notice to its cordon, and to its last pod's SIGTERM. Over the other channels only lastcall plays, once in each round.
func (b *bench) latency(over channel, others ...channel) func(context.Context) error {
	return func(ctx context.Context) error {
		cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
		if err != nil {
			return err
		}
		defer cp.Close()
		for round, phase := range phases(b.repeats, pollCycle) {
			contenders := []string{lastcall, floor}
			if over.provider == lab.AWS {
				contenders = append(contenders, peerTuned)
				// These two take ten times as long, so they play every third round.
				if round%3 == min(1, b.repeats-1) {
					contenders = append(contenders, kubectl, peerDefaults)
				}
			}
			for _, contender := range b.field(round, contenders...) {
				if err := b.latencyTrial(ctx, cp, contender, over, phase); err != nil {
					return fmt.Errorf("%s: %w", contender, err)
				}
			}
			for _, other := range others {
				if err := b.latencyTrial(ctx, cp, lastcall, other, phase); err != nil {
					return fmt.Errorf("%s: %w", other.source, err)
				}
			}
		}
		return nil
	}
}

func (b *bench) latencyTrial(ctx context.Context, cp *lab.ControlPlane, contender string, over channel, phase time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	s, err := newStage(ctx, cp, 1, lab.NodeSpec{Cloud: over.provider, Realistic: true}, fullNode(stopTime))
	if err != nil {
		return err
	}
	awaitCordon, err := s.watchCordon(ctx)
	if err != nil {
		return err
	}
	e, err := b.enter(ctx, contender, s, over)
	if err != nil {
		return err
	}
	defer e.stop()
	if e.handler == nil {
		phase = 0
	}
	if err := sleepUntil(ctx, e.ready.Add(settle+phase)); err != nil {
		return err
	}

	notice := time.Now()
	if err := e.start(); err != nil {
		return err
	}
	if err := s.WaitGone(ctx, s.pods...); err != nil {
		return e.explain(err)
	}
	if contender != floor {
		cordoned, err := awaitCordon()
		if err != nil {
			return e.explain(err)
		}
		b.results.add(toCordon(over.source), contender, cordoned.Sub(notice).Seconds())
	}
	last, _ := s.latest(func(f lab.Fate) time.Time { return f.Signalled })
	b.results.add(toLastSignal(over.source), contender, last.Sub(notice).Seconds())
	return s.strike(ctx)
}

// budget times the way from the write that opens a budget to the blocked pod's SIGTERM.
func (b *bench) budget(ctx context.Context) error {
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	defer cp.Close()
	moments := phases(b.repeats, retryCycle)
	for _, contender := range b.field(0, lastcall, kubectl, peerTuned) {
		if err := b.budgetTrial(ctx, cp, contender, moments); err != nil {
			return fmt.Errorf("%s: %w", contender, err)
		}
	}
	return nil
}

// budgetTrial drains a node whose pods each have a budget of their own, and opens one at each moment.
func (b *bench) budgetTrial(ctx context.Context, cp *lab.ControlPlane, contender string, moments []time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	pods, budgets := make([]lab.PodSpec, len(moments)), make([]*policyv1.PodDisruptionBudget, len(moments))
	for i := range pods {
		pods[i] = lab.PodSpec{App: lab.UniqueName("app"), StopTime: stopTime}
		if budgets[i], err = cp.CreateBudget(ctx, "default", pods[i].App); err != nil {
			return err
		}
	}
	s, err := newStage(ctx, cp, 1, lab.NodeSpec{Realistic: true}, pods)
	if err != nil {
		return err
	}
	awaitCordon, err := s.watchCordon(ctx)
	if err != nil {
		return err
	}
	e, err := b.enter(ctx, contender, s, overSQS)
	if err != nil {
		return err
	}
	defer e.stop()
	if err := e.start(); err != nil {
		return err
	}
	cordoned, err := awaitCordon()
	if err != nil {
		return e.explain(err)
	}

	opened := make([]time.Time, len(moments))
	for i, moment := range moments {
		// A second after the cordon, every pod has been refused.
		if err := sleepUntil(ctx, cordoned.Add(time.Second+moment)); err != nil {
			return err
		}
		opened[i] = time.Now()
		if err := cp.AllowEvictions(ctx, budgets[i], 1); err != nil {
			return err
		}
	}
	if err := s.WaitGone(ctx, s.pods...); err != nil {
		return e.explain(err)
	}
	for i, pod := range s.pods {
		waited := s.Kubelet.Fate(pod).Signalled.Sub(opened[i])
		if waited < 0 {
			return fmt.Errorf("pod %s was stopped while its budget was closed", pod.Name)
		}
		b.results.add(budgetToSignal, contender, waited.Seconds())
	}
	return s.strike(ctx)
}
