package controller_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestStaleNoticeLeavesALivingNodeAlone(t *testing.T) {
	t.Parallel()
	const outOfService = notifying + `
  - name: stopped
    events: [instance-state-change]
    steps:
      - {uses: cordon}
      - {uses: drain}
      - {uses: taint, with: {key: node.kubernetes.io/out-of-service, value: nodeshutdown, effect: NoExecute}}`
	for name, message := range map[string]func(id string) string{
		"stopped": func(id string) string { return standin.StateChange(id, "stopped") },
		"spot":    func(id string) string { return standin.Spot(id, "stop") },
		"hook": func(id string) string {
			return standin.Lifecycle{Instance: id, Group: workers, Hook: "drain", Token: "00000000-0000-4000-8000-000000000001"}.EventBridge()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Hour)
			m, _ := r.machine(guarded), r.Budget("db")
			h := r.leader(lab.HandlerOptions{Config: r.config(outOfService)})

			r.queue.Send(standin.Backdated(message(m.id), time.Now().Add(-3*time.Hour)))
			r.awaitEmptyQueue()
			if runs := r.runs(m); len(runs) > 0 {
				t.Fatalf("it began a run: %+v", runs)
			}
			r.awaitMetric(h, 1, "lastcall_events_total", "result", "stale")
			r.wantUntouched(m)
			r.wantWebhooks()
		})
	}
}

func TestNoticeThatIsMerelyLateStillGetsItsAttempt(t *testing.T) {
	r := newRig(t, time.Hour)
	m, _ := r.machine(guarded), r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.queue.Send(standin.Backdated(standin.Spot(m.id, "terminate"), time.Now().Add(-150*time.Second)))
	r.AwaitSignalled(m.pods...)
}

func TestHookIsHeldWhileANodeMayBeItsInstance(t *testing.T) {
	t.Parallel()
	for name, providerID := range map[string]string{"empty": "", "foreign": "k3s://worker"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Hour)
			node := lab.NewNode(r.selected(lab.NodeSpec{}))
			m := machine{id: lab.InstanceID(node), node: node.Name}
			identified := node.DeepCopy()
			node.Spec.ProviderID = providerID
			_, err := r.Client.Nodes().Create(t.Context(), node)
			lab.Check(t, err)
			m.pods = r.Pods(1, lab.PodSpec{Node: m.node})
			r.cloud.AddInstances(workers, m.id)
			h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})

			r.cloud.Terminate(m.id)
			lab.Eventually(t, "the run to end or be held", func() bool { return len(r.webhook.Calls()) > 0 })
			r.awaitHeartbeat(m.id, time.Now())
			r.wantWebhooks(" lifecycle-terminate failure")
			r.awaitLog(h, "the spec.providerID of 1 Node, such as "+m.node+", names no instance")
			r.wantUntouched(m)

			if providerID == "" {
				r.EditNode(m.node, func(n *corev1.Node) { n.Spec.ProviderID = identified.Spec.ProviderID })
			} else {
				r.registerAgain(identified)
			}
			r.awaitCompleted(m)
		})
	}
}

func TestNodeThatIsNamedAfterItsInstanceIsFoundWithoutAProviderID(t *testing.T) {
	r := newRig(t, time.Hour)
	m := machine{id: lab.InstanceID(lab.NewNode(lab.NodeSpec{}))}
	m.node = r.Node(r.selected(lab.NodeSpec{Name: m.id + ".ec2.internal", ProviderID: "k3s://worker"})).Name
	m.pods = r.Pods(1, lab.PodSpec{Node: m.node})
	r.cloud.AddInstances(workers, m.id)
	r.leader(lab.HandlerOptions{Config: r.config("")})
	r.cloud.Terminate(m.id)
	r.awaitCompleted(m)
}

func TestHookOfEKSIsLeftToItUnlessNamed(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"unnamed": nil, "named": {"hookNames: [Terminate-LC-Hook]"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Hour)
			r.group("managed", standin.Hook{Name: "Terminate-LC-Hook"})
			m := r.machine(fleet{group: "managed"})
			r.leader(lab.HandlerOptions{Config: r.config(notifying, settings...)})
			r.cloud.Terminate(m.id)
			r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
			if r.AwaitGone(m.pods...); settings == nil {
				r.wantNeverTouched(r.hook(m.id))
			} else {
				r.awaitCompleted(m)
			}
		})
	}
}

func TestHookIsCompletedOnceItsMachineIsGone(t *testing.T) {
	r := newRig(t, time.Hour)
	m, _ := r.machine(guarded), r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	r.awaitStep(m, "drain")

	r.queue.Send(standin.StateChange(m.id, "terminated"))
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Lost)
	if hook := r.hook(m.id); hook.Result != "CONTINUE" {
		t.Errorf("the hook was left: %+v", hook)
	}
}

func TestPodThatStaysTerminatingDoesNotKeepTheHook(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pod: lab.PodSpec{Grace: time.Second}})
	// The node is Ready, and its kubelet removes no pod.
	lab.Check(t, r.Kubelet.KillNode(t.Context(), m.node))
	lab.Check(t, r.Kubelet.SetCondition(t.Context(), m.node, corev1.NodeReady, corev1.ConditionTrue))
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	lab.Eventually(t, "the pod to be Terminating", func() bool {
		pod, err := r.Client.Pods(r.Namespace).Get(t.Context(), m.pods[0].Name)
		return err == nil && pod.DeletionTimestamp != nil
	})
	r.awaitHeartbeat(m.id, time.Now().Add(30*time.Second))
	r.awaitCompleted(machine{id: m.id})
	r.awaitLog(h, "is still Terminating")
}

func TestUncordonInMidDrain(t *testing.T) {
	t.Parallel()
	uncordon := func(n *corev1.Node) { n.Spec.Unschedulable = false }
	t.Run("is overruled near a hard deadline", func(t *testing.T) {
		r := newRig(t, time.Hour)
		m, _ := r.machine(guarded), r.Budget("db")
		h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
		r.queue.Send(standin.Spot(m.id, "terminate"))
		r.awaitStep(m, "drain")
		r.EditNode(m.node, uncordon)
		r.AwaitCordon(m.node, true)
		r.awaitLog(h, "is cordoned again")
	})
	t.Run("otherwise holds the run until a retry", func(t *testing.T) {
		r := newRig(t, time.Hour)
		m, budget := r.machine(guarded), r.Budget("db")
		r.leader(lab.HandlerOptions{Config: r.config(notifying)})
		r.cloud.Terminate(m.id)
		r.awaitStep(m, "drain")
		r.EditNode(m.node, uncordon)
		if run := r.awaitRun(m, engine.LifecycleTerminate, engine.StateHeld); !strings.Contains(run.Progress.Message, "uncordoned") {
			t.Errorf("the run's message is %q", run.Progress.Message)
		}
		r.Allow(budget, 1)
		r.awaitHeartbeat(m.id, time.Now().Add(time.Second))
		r.wantUntouched(m)

		r.lastcall("retry", m.node)
		r.awaitCompleted(m)
		r.AwaitCordon(m.node, true)
	})
}

// registerAgain deletes a Node and creates it as its kubelet would.
func (r *rig) registerAgain(node *corev1.Node) {
	r.t.Helper()
	lab.Check(r.t, r.Client.Nodes().Delete(r.t.Context(), node.Name, metav1.DeleteOptions{}))
	node.ObjectMeta, node.Spec.Taints = metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}, nil
	_, err := r.Client.Nodes().Create(r.t.Context(), node)
	lab.Check(r.t, err)
}

func TestRunGoesOnWhenItsNodeRegistersAgain(t *testing.T) {
	t.Parallel()
	for _, role := range []engine.Role{engine.Agent, engine.Controller} {
		t.Run(string(role), func(t *testing.T) {
			r := newRig(t, time.Hour)
			m, budget := r.machine(guarded), r.Budget("db")
			node := r.GetNode(m.node)
			if role == engine.Agent {
				_, metadata := r.agent(m, notifying)
				metadata.Spot("terminate", time.Now().Add(5*time.Minute))
			} else {
				r.leader(lab.HandlerOptions{Config: r.config(notifying)})
				r.queue.Send(standin.ReservationInterruption(m.id, time.Now().Add(5*time.Minute)))
			}
			r.awaitStep(m, "drain")

			r.registerAgain(node)
			r.AwaitCordon(m.node, true)
			r.Allow(budget, 1)
			r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
			r.AwaitGone(m.pods...)
			r.wantWebhooks(m.node + " spot-interruption success")
		})
	}
}
