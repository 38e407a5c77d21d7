package controller_test

import (
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// example is a shipped configuration, with the rig's source in place of its own.
func (r *rig) example(name string) string {
	r.t.Helper()
	text, err := fs.ReadFile(pipelines.Shipped(), "examples/"+name+".yaml")
	lab.Check(r.t, err)
	_, rest, _ := strings.Cut(string(text), "\npipelines:")
	return r.config("pipelines:" + rest)
}

func TestScaleInDrainsALinuxOrWindowsNodeWithNoMetadataCall(t *testing.T) {
	r := newRig(t, time.Hour)
	r.group("windows", standin.Hook{Name: "drain", Direct: true})
	linux := r.machine(fleet{pods: 3, pod: lab.PodSpec{StopTime: time.Second}, node: lab.NodeSpec{Name: lab.UniqueName("any.custom.name")}})
	windows := r.machine(fleet{
		group: "windows",
		node: lab.NodeSpec{
			Labels: map[string]string{corev1.LabelOSStable: "windows"},
			Taints: []corev1.Taint{{Key: "os", Value: "windows", Effect: corev1.TaintEffectNoSchedule}},
		},
		pod: lab.PodSpec{Edit: func(pod *corev1.Pod) { pod.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }},
	})
	// A Windows kubelet may report no boot ID.
	lab.Check(t, lab.Edit(t.Context(), r.Client.Nodes(), windows.node, func(node *corev1.Node) {
		node.Status.NodeInfo = corev1.NodeSystemInfo{OperatingSystem: "windows"}
	}, "status"))
	var metadataCalls atomic.Int32
	metadata := r.serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { metadataCalls.Add(1) }))
	r.leader(lab.HandlerOptions{Config: r.config(""), Env: []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata}})

	for _, m := range []machine{linux, windows} {
		r.cloud.Terminate(m.id)
		r.awaitCompleted(m)
		r.AwaitCordon(m.node, true)
		r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	}
	r.awaitEmptyQueue()

	// It had gone to a warm pool, and comes back.
	r.queue.Send(standin.Lifecycle{
		Instance: windows.id, Group: "windows", Hook: "ready", Token: strings.Repeat("1", 36), Transition: standin.Launching, Origin: "WarmPool", Destination: "AutoScalingGroup",
	}.Direct())
	r.AwaitCordon(windows.node, false)
	if taints := r.GetNode(windows.node).Spec.Taints; len(taints) != 1 {
		t.Errorf("the Windows node's taints are %v", taints)
	}
	if calls := metadataCalls.Load(); calls > 0 {
		t.Errorf("the metadata service was called %d times", calls)
	}
}

func TestLaunchHookIsCompletedWhenTheNodeTurnsReadyLate(t *testing.T) {
	r := newRig(t, time.Hour)
	r.group("growing", standin.Hook{Name: "ready", Transition: standin.Launching})
	h := r.leader(lab.HandlerOptions{Config: r.config("")})

	spec := r.selected(lab.NodeSpec{Name: lab.UniqueName("late"), NotReady: true})
	m := machine{id: lab.InstanceID(lab.NewNode(spec)), node: spec.Name}
	r.cloud.Launch("growing", m.id)
	r.awaitMetric(h, 1, "lastcall_runs", "state", "running")
	r.Node(spec)
	r.awaitStep(m, "node.ready")
	// With no Node the message was all that could bring the run back; now the record does.
	r.awaitEmptyQueue()
	r.Restart(h)
	if state := r.cloud.State(m.id); state != "Pending:Wait" {
		t.Fatalf("the instance is %s before its Node is Ready", state)
	}

	lab.Check(t, r.Kubelet.SetCondition(t.Context(), m.node, corev1.NodeReady, corev1.ConditionTrue))
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.LifecycleLaunch, engine.Success)
	r.wantUntouched(m)
}

func TestLaunchIntoAWarmPoolDoesNotWaitForANode(t *testing.T) {
	r := newRig(t, time.Hour)
	r.cloud.AddGroup(standin.Group{Name: "warm", Tags: map[string]string{groupTag: "owned"}, Hooks: []standin.Hook{{Name: "ready", Transition: standin.Launching}}})
	r.leader(lab.HandlerOptions{Config: r.config("")})

	const id = "i-0a0a0a0a0a0a0a0a0"
	r.cloud.Launch("warm", id)
	r.queue.Send(standin.Lifecycle{
		Instance: id, Group: "warm", Hook: "ready", Token: r.hook(id).Token, Transition: standin.Launching, Origin: "EC2", Destination: "WarmPool",
	}.EventBridge())
	r.awaitCompleted(machine{id: id})
	r.awaitEmptyQueue()
}

func TestStoppedInstanceIsEmptiedWithoutItsKubeletAndGivenBackWhenItRuns(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pods: 2})
	r.leader(lab.HandlerOptions{Config: r.config("")})

	lab.Check(t, r.Kubelet.KillNode(t.Context(), m.node))
	r.queue.Send(standin.StateChange(m.id, "stopping"))
	r.queue.Send(standin.StateChange(m.id, "stopped"))
	r.awaitOutcome(m, engine.InstanceStateChange, engine.Success)
	r.AwaitCordon(m.node, true)
	for _, pod := range m.pods {
		if now, err := r.Client.Pods(pod.Namespace).Get(t.Context(), pod.Name); err != nil || now.DeletionTimestamp == nil {
			t.Errorf("pod %s is not terminating (error: %v)", pod.Name, err)
		}
	}

	nextSecond()
	r.queue.Send(standin.StateChange(m.id, "running"))
	r.AwaitCordon(m.node, false)
	r.awaitEmptyQueue()
}

func TestOutOfServiceTaintWaitsUntilTheInstanceIsOff(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	r.leader(lab.HandlerOptions{Config: r.example("out-of-service")})
	tainted := func() bool {
		return slices.ContainsFunc(r.GetNode(m.node).Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService })
	}

	r.queue.Send(standin.StateChange(m.id, "stopping"))
	r.awaitOutcome(m, engine.InstanceStateChange, engine.Success)
	if tainted() {
		t.Fatal("the node is out of service while its instance still runs")
	}
	r.queue.Send(standin.StateChange(m.id, "stopped"))
	lab.Eventually(t, "the taint", tainted)
	nextSecond()
	r.queue.Send(standin.StateChange(m.id, "running"))
	lab.Eventually(t, "the taint to go", func() bool { return !tainted() })
	r.AwaitCordon(m.node, false)
}

func TestMaintenanceWeeksAwayWaitsAcrossARestartAndFollowsItsSchedule(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	h := r.leader(lab.HandlerOptions{Config: r.config("")})

	health := standin.Health{Start: time.Now().Add(14 * 24 * time.Hour), Entities: []string{"i-0f0f0f0f0f0f0f0f0", m.id}}
	r.queue.Send(health.EventBridge())
	r.awaitRun(m, engine.ScheduledMaintenance, engine.StateWaiting)
	r.awaitEmptyQueue()
	r.awaitMetric(r.Restart(h), 1, "lastcall_runs", "state", "waiting")
	r.wantUntouched(m)

	health.Start = time.Now().Add(20 * time.Minute)
	r.queue.Send(health.EventBridge())
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)
	r.AwaitGone(m.pods...)

	health.Status = "closed"
	r.queue.Send(health.EventBridge())
	r.AwaitCordon(m.node, false)
}

func TestOldNodeIsDrainedAndTerminatedThroughItsGroupWhoseHookIsThenCompleted(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	r.leader(lab.HandlerOptions{Config: r.config("  nodeAge: {nodeSelector: " + r.selector() + ", maxAge: 2s, hardDeadline: false}")})

	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.NodeExpiry, engine.Success)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	calls := r.cloud.Calls("TerminateInstanceInAutoScalingGroup")
	if len(calls) != 1 || !strings.Contains(calls[0].Params, "ShouldDecrementDesiredCapacity=false") {
		t.Errorf("want one termination that keeps the group's size, got %+v", calls)
	}
}

func TestUnhealthyNodeIsReplacedAndItsNodeDeleted(t *testing.T) {
	r := newRig(t, time.Hour)
	r.group("hookless")
	machines := r.machines(fleet{count: 2, group: "hookless"})
	sick, well := machines[0], machines[1]
	h := r.leader(lab.HandlerOptions{Config: `
sources:
  nodeCondition:
    nodeSelector: ` + r.selector() + `
    conditions: [{type: KernelDeadlock, status: True, for: 1s}]
pipelines:
  - name: replace
    events: [node-condition]
    steps: [{uses: cordon}, {uses: drain}, {uses: instance.terminate}, {uses: node.delete}]` + notify})

	lab.Check(t, r.Kubelet.SetCondition(t.Context(), sick.node, "KernelDeadlock", corev1.ConditionTrue))
	r.awaitMetric(h, 1, "lastcall_runs_total")
	r.wantWebhooks(sick.node + " node-condition success")
	r.AwaitGone(sick.pods...)
	if _, err := r.Client.Nodes().Get(t.Context(), sick.node); err == nil || r.cloud.State(sick.id) != "Terminated" {
		t.Errorf("the instance is %s, and reading its Node gives %v", r.cloud.State(sick.id), err)
	}
	r.wantUntouched(well)
}
