package controller_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestFailedStepKeepsItsHookAliveAndItsSlotTaken(t *testing.T) {
	r := newRig(t, shortHook)
	failing, next, checks := r.machine(fleet{}), r.machine(fleet{}), lab.NewWebhook(t)
	checks.Script(lab.Reply{Status: http.StatusBadRequest})
	h := r.leader(lab.HandlerOptions{Config: r.config(strings.Replace(notifying,
		"- {uses: cordon}\n", "- {uses: cordon}\n      - {name: check, uses: webhook, continueOnError: false, with: {url: "+checks.URL+"}}\n", 1))})

	r.cloud.Terminate(failing.id)
	r.awaitRun(failing, engine.LifecycleTerminate, engine.StateHeld)
	r.cloud.Terminate(next.id)
	r.awaitRun(next, engine.LifecycleTerminate, engine.StateWaiting)
	r.cloud.Fail(standin.Fault{Action: "RecordLifecycleActionHeartbeat", Code: "Throttling", Times: 4})
	end := time.Now().Add(pastShortHook)
	r.awaitHeartbeat(failing.id, end)
	r.awaitHeartbeat(next.id, end)
	r.awaitMetric(h, 1, "lastcall_runs", "state", "held")
	r.wantRunning(failing)
	r.wantUntouched(next)
	r.wantWebhooks(failing.node + " lifecycle-terminate failure")

	r.lastcall("retry", failing.node)
	r.awaitCompleted(failing)
	r.awaitCompleted(next)
}

func TestGroupDrainsInTurnWhileOtherGroupsAndSpotNoticesDoNotWait(t *testing.T) {
	r := newRig(t, shortHook)
	r.group("others", standin.Hook{Name: "drain"})
	first, budget := r.machine(guarded), r.Budget("db")
	waiting := r.machines(fleet{count: 3, pod: lab.PodSpec{StopTime: 300 * time.Millisecond}})
	other, spot := r.machine(fleet{group: "others"}), r.machine(fleet{})
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})

	r.cloud.Terminate(first.id)
	r.awaitStep(first, "drain")
	for _, m := range waiting {
		r.cloud.Terminate(m.id)
		r.awaitRun(m, engine.LifecycleTerminate, engine.StateWaiting)
	}
	end := time.Now().Add(pastShortHook)
	r.cloud.Terminate(other.id)
	r.queue.Send(standin.Spot(spot.id, "terminate"))
	r.awaitCompleted(other)
	r.awaitOutcome(spot, engine.SpotInterruption, engine.Success)
	for _, m := range waiting {
		r.awaitHeartbeat(m.id, end)
		r.wantUntouched(m)
	}

	r.Allow(budget, 1)
	previous := r.awaitCompleted(first)
	for _, m := range waiting {
		hook := r.awaitCompleted(m)
		if started := r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success).Progress.Started; started.Before(previous.Ended) {
			t.Errorf("%s started at %v, and the one before it held the slot until %v", m.node, started, previous.Ended)
		}
		previous = hook
	}
}

func TestSpotNoticeCutsALeisurelyScaleInShort(t *testing.T) {
	r := newRig(t, time.Hour)
	const grace = 5 * time.Second
	m := r.machine(fleet{pod: lab.PodSpec{App: "db", Grace: grace}})
	r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config("")})
	r.cloud.Terminate(m.id)
	r.awaitStep(m, "drain")
	r.wantRunning(m)

	// This form of a spot notice names its own time, so the test need not wait two minutes.
	deadline := time.Now().Add(25 * time.Second)
	r.queue.Send(standin.ReservationInterruption(m.id, deadline))
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	if fate := r.Kubelet.Fate(m.pods[0]); fate.Grace == 0 || fate.Signalled.Add(fate.Grace).After(deadline) {
		t.Errorf("the pod was signalled at %v with %v of grace, and the machine went at %v", fate.Signalled, fate.Grace, deadline)
	}
}

func TestFiftyNoticesAtOnceAreAllCordonedAndHeartbeatedWhileEvictionsHang(t *testing.T) {
	r := newRig(t, time.Hour)
	machines, proxy, release := r.machines(fleet{count: 50, pods: 3}), r.Proxy(), make(chan struct{})
	proxy.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if strings.HasSuffix(request.URL.Path, "/eviction") {
			select {
			case <-release:
			case <-request.Context().Done():
			}
		}
		return false
	})
	unlimited := strings.Replace(notifying, "limit: 1", "limit: 50", 1)
	h := r.leader(lab.HandlerOptions{Config: r.config(strings.Replace(unlimited, "interval: 1s", "interval: 1m", 1)), Kubeconfig: proxy.Kubeconfig})

	began := time.Now()
	for _, m := range machines {
		r.cloud.Terminate(m.id)
	}
	for _, m := range machines {
		r.AwaitCordon(m.node, true)
		r.awaitHeartbeat(m.id, began)
	}
	close(release)
	for _, m := range machines {
		r.awaitCompleted(m)
	}
	r.awaitMetric(h, 50, "lastcall_runs_total", "outcome", "success")
	r.awaitEmptyQueue()
}

func TestInstanceThatNeverJoinedHasItsHookCompletedOnlyIfItIsOurs(t *testing.T) {
	r := newRig(t, time.Hour)
	const ours, foreign = "i-0b0b0b0b0b0b0b0b0", "i-0c0c0c0c0c0c0c0c0"
	r.cloud.AddInstances(workers, ours)
	r.cloud.AddGroup(standin.Group{
		Name: "elsewhere", Tags: map[string]string{"kubernetes.io/cluster/other": "owned"},
		Instances: []string{foreign}, Hooks: []standin.Hook{{Name: "drain", Queue: r.queue}},
	})
	r.leader(lab.HandlerOptions{Config: r.config("")})

	r.cloud.Terminate(foreign)
	r.awaitEmptyQueue()
	r.cloud.Terminate(ours)
	r.awaitCompleted(machine{id: ours})
	r.awaitEmptyQueue()
	r.wantNeverTouched(r.hook(foreign))
}

func (r *rig) wantNeverTouched(hook standin.Action) {
	r.t.Helper()
	if hook.Result != "" || len(hook.Heartbeats) > 0 {
		r.t.Errorf("another's hook was touched: %+v", hook)
	}
}

func TestOnASharedQueueAnothersHookIsPutBackForATimeAndNeverCompleted(t *testing.T) {
	r := newRig(t, time.Hour)
	r.group("busy", standin.Hook{Name: "drain"}, standin.Hook{Name: "backup"})
	m := r.machine(fleet{group: "busy"})
	const releaseFor = 8 * time.Second
	r.leader(lab.HandlerOptions{Config: r.config("", "shared: true", "hookNames: [drain]", "releaseFor: "+releaseFor.String())})

	sent := time.Now()
	r.cloud.Terminate(m.id)
	r.awaitEmptyQueue()
	if kept := time.Since(sent); kept < releaseFor {
		t.Errorf("the other hook's message was deleted after %v", kept)
	}
	r.awaitCompleted(m)
	r.wantNeverTouched(r.cloud.Actions(m.id)[1])
}

func TestDeniedCallNamesThePermission(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	allow := r.cloud.Fail(standin.Fault{Action: "ReceiveMessage", Code: "AccessDenied"})
	r.cloud.Fail(standin.Fault{Action: "CompleteLifecycleAction", Code: "AccessDenied"})
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying), NoWait: true})

	lab.Eventually(t, "readiness to name the permission", func() bool {
		_, err := h.Get(t.Context(), "/readyz")
		return err != nil && strings.Contains(err.Error(), "sqs:ReceiveMessage")
	})
	allow()
	r.cloud.Terminate(m.id)
	const permission = "autoscaling:CompleteLifecycleAction"
	if run := r.awaitRun(m, engine.LifecycleTerminate, engine.StateHeld); !strings.Contains(run.Progress.Message, permission) {
		t.Errorf("the run's message is %q", run.Progress.Message)
	}
	r.awaitLog(h, permission)
	r.awaitHeartbeat(m.id, time.Now())
}

func TestMachineThatGoesInMidDrainFreesItsSlot(t *testing.T) {
	r := newRig(t, time.Hour)
	// Nothing but the end of a machine lets its run go on.
	pipeline := strings.Replace(notifying, "{uses: drain, with: {force: any-deadline}}", "{uses: wait, with: {duration: 9m}}", 1)
	machines := r.machines(fleet{count: 3})
	first, abandoned, last := machines[0], machines[1], machines[2]
	r.leader(lab.HandlerOptions{Config: r.config(pipeline)})
	r.cloud.Terminate(first.id)
	r.awaitStep(first, "wait")
	for _, m := range machines[1:] {
		r.cloud.Terminate(m.id)
		r.awaitRun(m, engine.LifecycleTerminate, engine.StateWaiting)
	}

	for _, m := range []machine{abandoned, first} {
		r.queue.Send(standin.StateChange(m.id, "terminated"))
		r.awaitOutcome(m, engine.LifecycleTerminate, engine.Lost)
	}
	r.awaitStep(last, "wait")
	r.wantUntouched(abandoned)
	r.wantWebhooks(first.node+" lifecycle-terminate lost", abandoned.node+" lifecycle-terminate lost")
}

func TestNodeThatIsDeletedInMidDrainDoesNotWaitOutItsHook(t *testing.T) {
	r := newRig(t, time.Hour)
	m, _ := r.machine(guarded), r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config("")})
	r.cloud.Terminate(m.id)
	r.awaitStep(m, "drain")

	_, err := r.Kubectl(t.Context(), "", "delete", "node", m.node)
	lab.Check(t, err)
	// As the pod garbage collector would.
	_, err = r.Kubectl(t.Context(), "", "delete", "pods", "--all", "--force", "--namespace", r.Namespace)
	lab.Check(t, err)
	r.awaitCompleted(m)
}

func TestHookThatIsNotActiveYetIsStillKeptAliveAndCompleted(t *testing.T) {
	r := newRig(t, time.Hour)
	r.cloud.AddGroup(standin.Group{
		Name: "slow", Tags: map[string]string{groupTag: "owned"}, ActiveAfter: 3 * time.Second, Hooks: []standin.Hook{{Name: "drain", Queue: r.queue}},
	})
	empty := r.machine(fleet{group: "slow"})
	held, budget := r.machine(fleet{group: "slow", pod: guarded.pod}), r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config(strings.Replace(notifying, "limit: 1", "limit: 2", 1))})
	r.cloud.Terminate(empty.id)
	r.cloud.Terminate(held.id)
	r.awaitHeartbeat(held.id, time.Now())
	r.Allow(budget, 1)
	r.awaitCompleted(empty)
	r.awaitCompleted(held)
}

func TestNodeIsGivenBackAfterItsRootVolumeIsReplaced(t *testing.T) {
	r := newRig(t, time.Hour)
	r.cloud.AddGroup(standin.Group{Name: "refreshed", Tags: map[string]string{groupTag: "owned"}, Hooks: []standin.Hook{{Name: "drain"}}})
	m := r.machine(fleet{group: "refreshed"})
	r.leader(lab.HandlerOptions{Config: r.config("")})
	r.cloud.Terminate(m.id)
	r.queue.Send(standin.Lifecycle{Instance: m.id, Group: "refreshed", Hook: "drain", Token: r.hook(m.id).Token, Action: "ReplaceRootVolume"}.EventBridge())
	r.awaitCompleted(m)
	if run := r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success); run.Event.Effect != engine.EffectReboot {
		t.Errorf("the effect is %s", run.Event.Effect)
	}
	lab.Check(t, r.Kubelet.RebootNode(t.Context(), m.node))
	r.AwaitCordon(m.node, false)
}
