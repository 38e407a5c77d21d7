package controller_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestStandbyFinishesTheRunOfALeaderKilledAtAnyStep(t *testing.T) {
	t.Parallel()
	const pipeline = `
pipelines:
  - name: scale-in
    events: [lifecycle-terminate]
    concurrency: {limit: 1, per: event.group}
    steps:
      - {uses: lifecycle.heartbeat, background: true}
      - {uses: cordon}
      - {uses: elb.deregister}
      - {uses: drain}
      - {uses: lifecycle.complete}` + notify
	// The leader dies once an AWS call has taken effect, or as it sends a request with this text to the API server.
	for step, at := range map[string]struct{ aws, kubernetes string }{
		"recording":           {kubernetes: "lastcall.dev/"},
		"lifecycle.heartbeat": {aws: "RecordLifecycleActionHeartbeat"},
		"cordon":              {kubernetes: `"unschedulable":true`},
		"elb.deregister":      {aws: "DeregisterTargets"},
		"drain":               {kubernetes: "/eviction"},
		"lifecycle.complete":  {aws: "CompleteLifecycleAction"},
		"finally":             {},
	} {
		t.Run(step, func(t *testing.T) {
			r := newRig(t, time.Hour)
			m, proxy, otlp := r.machine(fleet{pods: 3}), r.Proxy(), lab.NewCollector(t)
			web := r.cloud.AddBalancer(standin.BalancerOptions{Name: "web", Delay: time.Second})
			web.Register(m.id, 80, 8080)
			leader := r.leader(lab.HandlerOptions{Config: r.config(pipeline), Kubeconfig: proxy.Kubeconfig, Env: otlp.Env()})
			r.standby(lab.HandlerOptions{Config: r.config(pipeline), Env: otlp.Env()})
			r.cloud.OnCall(func(call standin.Call) {
				if call.Action == at.aws {
					leader.Kill()
				}
			})
			proxy.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
				if at.kubernetes == "" || !strings.Contains(request.URL.Path+peek(request), at.kubernetes) {
					return false
				}
				leader.Kill()
				return true
			})
			webhooks := []string{m.node + " lifecycle-terminate success"}
			if step == "finally" {
				r.webhook.Script(lab.Reply{Hold: t.Context().Done()})
				webhooks = append(webhooks, webhooks[0])
			}

			r.cloud.Terminate(m.id)
			lab.Eventually(t, "the leader to reach "+step, func() bool { return leader.Exited() || len(r.webhook.Calls()) > 0 })
			if step != "finally" && !leader.Exited() {
				t.Fatal("the leader was not killed")
			}
			leader.Kill()

			r.awaitCompleted(m)
			run := r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
			r.AwaitCordon(m.node, true)
			r.awaitEmptyQueue()
			if left := web.Targets(m.id); len(left) > 0 || len(r.runs(m)) != 1 {
				t.Errorf("targets left: %v; runs: %+v", left, r.runs(m))
			}
			r.wantWebhooks(webhooks...)
			if calls := r.webhook.Calls(); len(calls) == 2 {
				if first, again := calls[0].Header.Get("Idempotency-Key"), calls[1].Header.Get("Idempotency-Key"); first == "" || first != again {
					t.Errorf("the repeated webhook has the key %q, and the first had %q", again, first)
				}
			}
			lab.Eventually(t, "the root span of the recorded trace", func() bool {
				roots := otlp.Named("lifecycle-terminate")
				return len(roots) == 1 && strings.Contains(run.Progress.Trace, roots[0].TraceID)
			})
		})
	}
}

func TestStandbyTakesOverHeartbeatsAndSlots(t *testing.T) {
	r := newRig(t, time.Hour)
	first, second, budget := r.machine(guarded), r.machine(fleet{}), r.Budget("db")
	leader := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	standby := r.standby(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(first.id)
	r.awaitStep(first, "drain")
	r.cloud.Terminate(second.id)
	r.awaitRun(second, engine.LifecycleTerminate, engine.StateWaiting)
	r.awaitEmptyQueue()

	leader.Kill()
	r.awaitMetric(standby, 1, "lastcall_leader")
	r.awaitHeartbeat(first.id, time.Now())
	r.awaitHeartbeat(second.id, time.Now())
	r.wantUntouched(second)
	r.Allow(budget, 1)
	r.awaitCompleted(first)
	r.awaitCompleted(second)
}

func TestRestartedContainerResumesWithoutWaitingForTheLease(t *testing.T) {
	r := newRig(t, time.Hour)
	m, budget := r.machine(guarded), r.Budget("db")
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	r.awaitStep(m, "drain")
	h.Kill()

	// The Lease is kept from expiring, so a replica that waited for that would wait for ever.
	ctx, stop := context.WithCancel(t.Context())
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stop()
	renewing.Go(func() {
		for ticks := time.Tick(2 * time.Second); ; {
			err := lab.Edit(ctx, r.Client.Leases(r.Namespace), "lastcall", func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = new(metav1.NowMicro()) })
			if err != nil && ctx.Err() == nil {
				t.Errorf("renewing the Lease: %v", err)
			}
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
	})
	r.Restart(h)
	r.awaitHeartbeat(m.id, time.Now())
	r.Allow(budget, 1)
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	r.wantWebhooks(m.node + " lifecycle-terminate success")
}

func TestLeaderWhoseNodeIsGoingHandsOverAndIsEvictedByTheNext(t *testing.T) {
	r := newRig(t, time.Hour)
	going, staying := r.machine(fleet{pod: lab.PodSpec{Name: "a"}}), r.machine(fleet{pod: lab.PodSpec{Name: "b"}})
	leader := r.leader(lab.HandlerOptions{Config: r.config(notifying), NodeName: going.node})
	standby := r.standby(lab.HandlerOptions{Config: r.config(notifying), NodeName: staying.node})

	// There is nothing else to drain, so a leader that did not hand over first would end its own machine at once.
	r.cloud.Terminate(going.id)
	r.awaitCompleted(going)
	r.awaitOutcome(going, engine.LifecycleTerminate, engine.Success)
	r.awaitMetric(standby, 1, "lastcall_runs_total", "outcome", "success")
	r.awaitMetric(leader, 0, "lastcall_leader")
	r.wantWebhooks(going.node + " lifecycle-terminate success")
	r.wantUntouched(staying)
}

func TestLoneLeaderDrainsItsOwnNodeAndOutlastsTheRun(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	own := r.Pod(lab.PodSpec{Name: "a", Node: m.node})
	r.leader(lab.HandlerOptions{Config: r.config(notifying), NodeName: m.node})

	r.cloud.Terminate(m.id)
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	if !r.Kubelet.Fate(own).Signalled.IsZero() {
		t.Error("the only replica evicted itself")
	}
}

func TestReplicasWhoseNodesAllGoAtOnceStillDrainThem(t *testing.T) {
	r := newRig(t, time.Hour)
	machines := r.machines(fleet{count: 2})
	r.leader(lab.HandlerOptions{Config: r.config(notifying), NodeName: machines[0].node})
	r.standby(lab.HandlerOptions{Config: r.config(notifying), NodeName: machines[1].node})

	for _, m := range machines {
		r.queue.Send(standin.Spot(m.id, "terminate"))
	}
	for _, m := range machines {
		r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
		r.AwaitGone(m.pods...)
	}
	r.awaitEmptyQueue()
	r.wantWebhooks(machines[0].node+" spot-interruption success", machines[1].node+" spot-interruption success")
}

func TestLaunchThatHasNoNodeToBeRecordedOnSurvivesAFailover(t *testing.T) {
	r := newRig(t, time.Hour)
	r.group("growing", standin.Hook{Name: "ready", Transition: standin.Launching})
	leader := r.leader(lab.HandlerOptions{Config: r.config("")})
	r.standby(lab.HandlerOptions{Config: r.config("")})
	spec := r.selected(lab.NodeSpec{Name: lab.UniqueName("new")})
	m := machine{id: lab.InstanceID(lab.NewNode(spec)), node: spec.Name}
	r.cloud.Launch("growing", m.id)
	r.awaitMetric(leader, 1, "lastcall_runs", "state", "running")

	if code, err := leader.Terminate(t.Context()); code != 0 || err != nil {
		t.Fatalf("exit status %d, error %v", code, err)
	}
	r.Node(spec)
	r.awaitCompleted(m)
	r.awaitEmptyQueue()
}
