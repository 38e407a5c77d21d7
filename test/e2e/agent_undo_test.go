package e2e_test

import (
	"io/fs"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const markingMaintenance = `
sources: {imds: {}}
pipelines:
  - name: maintenance
    events: [scheduled-maintenance]
    startBefore: 30m
    steps:
      - uses: cordon
      - uses: taint
      - {uses: label, with: {labels: {example.com/leaving: "true"}}}
      - uses: drain
`

func (a *agent) awaitUnmarked() *corev1.Node {
	a.t.Helper()
	var node *corev1.Node
	lab.Eventually(a.t, "our taint and label to go", func() bool {
		node = a.GetNode(a.node)
		ours := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "lastcall.dev/scheduled-maintenance" })
		return !ours && node.Labels["example.com/leaving"] == ""
	})
	return node
}

// awaitNoticeDropped waits until the handler has taken a notice for a repeat, and has no run.
func (a *agent) awaitNoticeDropped() {
	a.t.Helper()
	lab.Eventually(a.t, "the notice to meet its tombstone", func() bool {
		metrics, err := a.handler.Metrics(a.t.Context())
		return err == nil && metrics.Sum("lastcall_events_total", "result", "repeated") > 0 && metrics.Sum("lastcall_runs") == 0
	})
}

func TestRebalanceCordonsAndTheNodeIsGivenBackIfNothingFollows(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{Config: `
sources: {imds: {}}
pipelines:
  - {name: rebalance, events: rebalance-recommendation, expireAfter: 5s, steps: [{uses: cordon}]}
`})

	a.announce(lab.EC2Notices{RebalanceTime: time.Now()})
	first := a.awaitOutcome(engine.RebalanceRecommendation, engine.Success)
	a.awaitEvent("NodeRestored")
	a.AwaitCordon(a.node, false)

	// The recommendation lingers, and a new process sees it for the first time.
	a.handler = a.Restart(a.handler)
	a.awaitNoticeDropped()
	if last := a.awaitOutcome(engine.RebalanceRecommendation, engine.Success); last.ID != first.ID || a.GetNode(a.node).Spec.Unschedulable {
		t.Error("the lingering notice cordoned the node again")
	}
	a.requireUntouched(pod)
}

func TestByDefaultARebalanceCordonsAndEvictsNothing(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{})

	a.announce(lab.EC2Notices{RebalanceTime: time.Now()})
	a.awaitOutcome(engine.RebalanceRecommendation, engine.Success)
	a.AwaitCordon(a.node, true)
	a.requireUntouched(pod)
}

func TestShippedDrainOnRebalanceStaysWithinBudgets(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	free := a.Pod(lab.PodSpec{Node: a.node})
	held := a.Pod(lab.PodSpec{Node: a.node, App: "db"})
	budget := a.Budget("db")
	config, err := fs.ReadFile(pipelines.Shipped(), "examples/rebalance-drain.yaml")
	lab.Check(t, err)
	a.start(lab.HandlerOptions{Config: string(config)})

	a.announce(lab.EC2Notices{RebalanceTime: time.Now()})
	a.AwaitGone(free)
	a.requireUntouched(held)
	a.Allow(budget, 1)
	a.awaitOutcome(engine.RebalanceRecommendation, engine.Success)
	metrics, err := a.handler.Metrics(t.Context())
	lab.Check(t, err)
	if forced := metrics.Sum("lastcall_pods_forced_total"); forced != 0 || a.Kubelet.Fate(held).Signalled.IsZero() {
		t.Errorf("%v pods were forced; the held one's fate is %+v", forced, a.Kubelet.Fate(held))
	}
}

func TestMaintenanceWaitsFollowsReschedulingAndIsUndoneWhenCancelled(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{Config: markingMaintenance})

	a.announce(lab.EC2Notices{MaintenanceTime: time.Now().Add(14 * 24 * time.Hour)})
	waiting := awaitRun(t, a.Lab, a.node, engine.ScheduledMaintenance, inState(engine.StateWaiting))
	a.handler = a.Restart(a.handler)
	if a.requireUntouched(pod); a.GetNode(a.node).Spec.Unschedulable {
		t.Fatal("maintenance two weeks away cordoned the node")
	}

	soon := time.Now().Add(20 * time.Minute)
	a.announce(lab.EC2Notices{MaintenanceTime: soon})
	if run := a.awaitOutcome(engine.ScheduledMaintenance, engine.Success); run.ID != waiting.ID {
		t.Error("rescheduling began another run")
	}
	a.AwaitGone(pod)
	if node := a.GetNode(a.node); !node.Spec.Unschedulable || len(node.Spec.Taints) == 0 || node.Labels["example.com/leaving"] != "true" {
		t.Fatalf("the node is not marked: %+v", node)
	}

	a.announce(lab.EC2Notices{MaintenanceTime: soon, MaintenanceState: "canceled"})
	if a.awaitUnmarked().Spec.Unschedulable {
		t.Error("the node is still cordoned")
	}
}

func TestRebootGivesTheNodeBackAndAPodRestartDoesNot(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	a.start(lab.HandlerOptions{Config: markingMaintenance})
	a.announce(lab.EC2Notices{MaintenanceTime: time.Now().Add(10 * time.Minute)})
	run := a.awaitOutcome(engine.ScheduledMaintenance, engine.Success)

	a.handler = a.Restart(a.handler)
	if !a.GetNode(a.node).Spec.Unschedulable {
		t.Fatal("a restart of the pod was taken for a reboot")
	}

	a.handler.Kill()
	lab.Check(t, a.Kubelet.KillNode(t.Context(), a.node))
	lab.Check(t, a.Kubelet.RebootNode(t.Context(), a.node))
	a.handler = a.Restart(a.handler)
	if a.awaitUnmarked().Spec.Unschedulable {
		t.Error("the node is still cordoned")
	}
	a.awaitNoticeDropped()
	if last := a.awaitOutcome(engine.ScheduledMaintenance, engine.Success); last.ID != run.ID {
		t.Error("the lingering notice began another run")
	}
}

func TestAnOperatorsCordonStays(t *testing.T) {
	cancel := func(a *agent, at time.Time) {
		a.announce(lab.EC2Notices{MaintenanceTime: at, MaintenanceState: "canceled"})
	}
	reboot := func(a *agent, _ time.Time) { lab.Check(a.t, a.Kubelet.RebootNode(a.t.Context(), a.node)) }
	for name, test := range map[string]struct {
		before bool
		end    func(*agent, time.Time)
	}{
		"made before a cancelled event": {true, cancel},
		"made before a reboot":          {true, reboot},
		"made again in place of ours":   {false, cancel},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t, lab.NodeSpec{Cordoned: test.before})
			a.start(lab.HandlerOptions{Config: markingMaintenance})
			at := time.Now().Add(10 * time.Minute)
			a.announce(lab.EC2Notices{MaintenanceTime: at})
			a.awaitOutcome(engine.ScheduledMaintenance, engine.Success)
			if !test.before {
				for _, verb := range []string{"uncordon", "cordon"} {
					_, err := a.Kubectl(t.Context(), "", verb, a.node)
					lab.Check(t, err)
				}
			}

			test.end(a, at)
			if !a.awaitUnmarked().Spec.Unschedulable {
				t.Error("the operator's cordon was lifted")
			}
		})
	}
}
