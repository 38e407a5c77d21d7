package controller_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestJunkIsCountedAndLeftToTheDeadLetterPolicyWhileRealNoticesRun(t *testing.T) {
	r := newRig(t, time.Hour)
	r.queue = r.cloud.AddQueue("strict", standin.QueueOptions{MaxReceives: 1})
	m := r.machine(fleet{})
	junk := []string{"not JSON", "null", `{"what":"else"}`, `{"source":"aws.ec2","detail":7}`, standin.SNS("{"), strings.Repeat("[", 600<<10)}
	for _, body := range junk {
		r.queue.Send(body)
	}
	r.queue.Send(standin.HookTest(workers))
	r.queue.Send(standin.SNS(standin.HookTest(workers)))
	r.queue.Send(standin.SNS(standin.Spot(m.id, "terminate")))
	h := r.leader(lab.HandlerOptions{Config: r.config("")})

	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	r.awaitEmptyQueue()
	r.awaitMetric(h, float64(len(junk)), "lastcall_malformed_total")
	dead := r.queue.Dead()
	for _, body := range junk {
		if !slices.Contains(dead, body) {
			t.Errorf("%.40q did not reach the dead-letter queue", body)
		}
	}
	if size := len(h.Logs()); size > 20<<10 {
		t.Errorf("the log has %d bytes", size)
	}
}

func TestEachEventOfAReclaimRunsOnceHoweverOftenItIsDelivered(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying + `
  - name: others
    events: [rebalance-recommendation, instance-state-change]
    steps: [{uses: cordon}]` + notify)})

	r.cloud.Terminate(m.id)
	hook := standin.Lifecycle{Instance: m.id, Group: workers, Hook: "drain", Token: r.hook(m.id).Token}
	messages := []string{standin.Rebalance(m.id), standin.Spot(m.id, "terminate"), hook.Direct(), standin.StateChange(m.id, "shutting-down")}
	deliver := func() {
		for _, body := range messages {
			r.queue.Send(body)
			r.queue.Send(standin.SNS(body))
		}
		r.awaitEmptyQueue()
	}
	deliver()
	var want []string
	for _, event := range []engine.EventType{engine.RebalanceRecommendation, engine.SpotInterruption, engine.LifecycleTerminate, engine.InstanceStateChange} {
		r.awaitOutcome(m, event, engine.Success)
		want = append(want, m.node+" "+string(event)+" success")
	}

	h = r.Restart(h)
	messages = append(messages, standin.StateChange(m.id, "terminated"))
	deliver()
	r.awaitMetric(h, 0, "lastcall_events_total", "result", "accepted")
	r.wantWebhooks(want...)
}

func TestReplacementWithTheSameNameInheritsNothing(t *testing.T) {
	r := newRig(t, time.Hour)
	old, _ := r.machine(guarded), r.Budget("db")
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.queue.Send(standin.Spot(old.id, "terminate"))
	r.awaitStep(old, "drain")

	// A tool that copies a Node's annotations hands the old record on.
	copied := r.GetNode(old.node).Annotations[record.Annotation]
	_, err := r.Kubectl(t.Context(), "", "delete", "node", old.node)
	lab.Check(t, err)
	node := r.Node(r.selected(lab.NodeSpec{
		Name: old.node, ProviderID: "aws:///us-east-1a/i-0d0d0d0d0d0d0d0d0", Annotations: map[string]string{record.Annotation: copied},
	}))
	replacement := machine{node: node.Name, pods: []*corev1.Pod{r.Pod(lab.PodSpec{Node: node.Name})}}
	r.awaitMetric(h, 1, "lastcall_runs_total", "outcome", "lost")

	r.queue.Send(standin.StateChange(old.id, "terminated"))
	r.queue.Send(standin.Spot(old.id, "terminate"))
	r.awaitEmptyQueue()
	r.wantUntouched(replacement)
	r.wantWebhooks(old.node + " spot-interruption lost")
}

// An alert on its increase would otherwise miss the first message.
func TestMalformedCounterStartsAtZero(t *testing.T) {
	r := newRig(t, time.Hour)
	metrics, err := r.leader(lab.HandlerOptions{Config: r.config(saying("first"))}).Get(t.Context(), "/metrics")
	lab.Check(t, err)
	if !strings.Contains(metrics, `lastcall_malformed_total{source="sqs"} 0`) {
		t.Error("the counter is missing until the first malformed message")
	}
}
