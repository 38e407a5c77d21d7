package controller_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

// agent starts one on a machine, and returns it with the machine's metadata service.
func (r *rig) agent(m machine, pipelines string) (*lab.Handler, *imds.Server) {
	r.t.Helper()
	metadata := imds.New(m.id)
	metadata.Set(imds.LifecyclePath, "InService")
	return r.start(lab.HandlerOptions{
		Config:   "sources: {imds: {}}\n" + strings.Replace(pipelines, "concurrency: {limit: 1, per: event.group}", "", 1),
		NodeName: m.node, Env: []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + r.serve(metadata)},
	}), metadata
}

func TestAgentAndControllerThatBothSeeAnEventRunItOnce(t *testing.T) {
	r := newRig(t, time.Hour)
	controller := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	var want []string
	for _, first := range []engine.Role{engine.Agent, engine.Controller, ""} {
		m := r.machine(fleet{pod: lab.PodSpec{App: "db" + string(first)}})
		budget := r.Budget("db" + string(first))
		agent, metadata := r.agent(m, notifying)
		tellAgent := func() { metadata.Spot("terminate", time.Now().Add(2*time.Minute)) }
		tellController := func() { r.queue.Send(standin.Spot(m.id, "terminate")) }
		switch first {
		case engine.Agent:
			tellAgent()
			r.awaitStep(m, "drain")
			tellController()
		case engine.Controller:
			tellController()
			r.awaitStep(m, "drain")
			tellAgent()
		default:
			// Both are held back until both have the notice waiting, so that they race for the record.
			agent.Freeze()
			controller.Freeze()
			tellAgent()
			tellController()
			agent.Thaw()
			controller.Thaw()
		}
		lab.Eventually(t, "both notices in one run", func() bool {
			runs := r.runs(m)
			return len(runs) == 1 && len(runs[0].Notices) == 2
		})
		r.Allow(budget, 1)
		if run := r.awaitOutcome(m, engine.SpotInterruption, engine.Success); first != "" && run.Owner != first {
			t.Errorf("the %s saw it first, and the %s ran it", first, run.Owner)
		}
		r.awaitEmptyQueue()
		r.awaitMetric(agent, 0, "lastcall_runs")
		r.awaitMetric(controller, 0, "lastcall_runs")
		want = append(want, m.node+" spot-interruption success")
		r.wantWebhooks(want...)
		agent.Kill()
	}
}

func TestControllerAdoptsADeadAgentsRunAndEndsItAsLost(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	// A drain would not wait for a dead node's pods, so this run is held up by something else.
	pipeline := `
pipelines:
  - name: spot
    events: [spot-interruption]
    steps: [{uses: cordon}, {uses: wait, with: {duration: 9m}}]` + notify
	controller := r.leader(lab.HandlerOptions{Config: r.config(pipeline)})
	agent, metadata := r.agent(m, pipeline)
	metadata.Spot("terminate", time.Now().Add(10*time.Minute))
	r.awaitStep(m, "wait")

	agent.Kill()
	lab.Check(t, r.Kubelet.KillNode(t.Context(), m.node))
	r.awaitMetric(controller, 1, "lastcall_runs", "state", "running")
	r.queue.Send(standin.StateChange(m.id, "terminated"))
	if run := r.awaitOutcome(m, engine.SpotInterruption, engine.Lost); run.Owner != engine.Controller {
		t.Errorf("the run's owner is %s", run.Owner)
	}
	r.wantWebhooks(m.node + " spot-interruption lost")
}

func TestAgentCompletesAHookThatItLearnsOfFromTheMetadataService(t *testing.T) {
	r := newRig(t, time.Hour)
	// The metadata service speaks while attached load balancers still drain, before the hook has begun.
	r.cloud.AddGroup(standin.Group{Name: "queueless", DrainFor: 2 * time.Second, Hooks: []standin.Hook{{Name: "drain"}}})
	m := r.machine(fleet{group: "queueless", pods: 2})
	_, metadata := r.agent(m, "")

	r.cloud.Terminate(m.id)
	metadata.Set(imds.LifecyclePath, "Terminated")
	r.awaitCompleted(m)
	if run := r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success); run.Event.Group != "queueless" {
		t.Errorf("the event's group is %q", run.Event.Group)
	}
}

func TestControllerKeepsAliveAndCompletesTheHookOfAnAgentThatDied(t *testing.T) {
	r := newRig(t, time.Hour)
	r.cloud.AddGroup(standin.Group{Name: "both", Hooks: []standin.Hook{{Name: "drain"}}})
	m := r.machine(fleet{group: "both"})
	pipeline := strings.Replace(notifying, "- {uses: cordon}\n", "- {uses: cordon}\n      - {uses: wait, with: {until: '\"go\" in node.labels'}}\n", 1)
	r.leader(lab.HandlerOptions{Config: r.config(pipeline)})
	agent, metadata := r.agent(m, pipeline)
	r.cloud.Terminate(m.id)
	metadata.Set(imds.LifecyclePath, "Terminated")
	r.awaitStep(m, "wait")
	r.queue.Send(standin.Lifecycle{Instance: m.id, Group: "both", Hook: "drain", Token: r.hook(m.id).Token}.EventBridge())
	r.awaitEmptyQueue()

	agent.Kill()
	lab.Check(t, r.Kubelet.KillNode(t.Context(), m.node))
	r.awaitHeartbeat(m.id, time.Now().Add(2*time.Second))
	r.EditNode(m.node, func(node *corev1.Node) { node.Labels["go"] = "" })
	r.awaitCompleted(machine{id: m.id})
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	r.wantWebhooks(m.node + " lifecycle-terminate success")
}

func TestAgentWithNoIAMRoleDrainsForAScaleInAndSaysWhatItCouldNotDo(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	// The SDK then asks the stand-in metadata service for the instance's role, and there is none.
	r.env = append(r.env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_EC2_METADATA_DISABLED=false")
	agent, metadata := r.agent(m, "")
	metadata.Set(imds.LifecyclePath, "Terminated")
	r.AwaitGone(m.pods...)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	r.awaitLog(agent, "has no IAM role")
}
