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

func TestAPIOutageLongerThanTheHooksTimeoutEndsNoInstanceUndrained(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*lab.Proxy){"refused": (*lab.Proxy).Cut, "unanswered": (*lab.Proxy).Hang} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, shortHook)
			before, during, budget, proxy := r.machine(guarded), r.machine(fleet{}), r.Budget("db"), r.Proxy()
			options := lab.HandlerOptions{Config: r.config(notifying), Kubeconfig: proxy.Kubeconfig}
			r.leader(options)
			r.standby(options)
			r.cloud.Terminate(before.id)
			r.awaitStep(before, "drain")

			begin(proxy)
			r.cloud.Terminate(during.id)
			end := time.Now().Add(pastShortHook)
			r.awaitHeartbeat(before.id, end)
			r.awaitHeartbeat(during.id, end)
			if r.queue.Len() == 0 {
				t.Error("a message was deleted although its event cannot have been recorded")
			}

			r.Allow(budget, 1)
			proxy.Restore()
			for _, m := range []machine{before, during} {
				r.awaitCompleted(m)
				r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
			}
			r.awaitEmptyQueue()
			r.wantWebhooks(before.node+" lifecycle-terminate success", during.node+" lifecycle-terminate success")
		})
	}
}

func TestLeaderThatWakesAfterLosingItsLeaseRepeatsNothing(t *testing.T) {
	r := newRig(t, time.Hour)
	m, budget := r.machine(guarded), r.Budget("db")
	frozen := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.standby(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	r.awaitStep(m, "drain")

	frozen.Freeze()
	r.Allow(budget, 1)
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	frozen.Thaw()
	r.awaitMetric(frozen, 0, "lastcall_leader")
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	r.wantWebhooks(m.node + " lifecycle-terminate success")
}

func TestLeaderThatIsCutOffLeavesItsMessageToTheNextAndStopsWithoutFinally(t *testing.T) {
	r := newRig(t, time.Hour)
	m, proxy := r.machine(fleet{}), r.Proxy()
	cutOff := r.leader(lab.HandlerOptions{Config: r.config(notifying), Kubeconfig: proxy.Kubeconfig})
	r.standby(lab.HandlerOptions{Config: r.config(notifying)})

	proxy.Cut()
	r.cloud.Terminate(m.id)
	r.awaitCompleted(m)
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	proxy.Restore()
	r.awaitMetric(cutOff, 0, "lastcall_leader")
	r.awaitEmptyQueue()
	r.awaitOutcome(m, engine.LifecycleTerminate, engine.Success)
	r.wantWebhooks(m.node + " lifecycle-terminate success")
}

func TestDrainLongerThanTheMessagesVisibilityRunsOnceAndLeavesNoMessage(t *testing.T) {
	t.Parallel()
	const pipeline = `
pipelines:
  - name: scale-in
    events: [lifecycle-terminate]
    steps:
      - {uses: lifecycle.heartbeat, background: true, with: {interval: 1s}}
      - {uses: drain}
      - {uses: lifecycle.complete}` + notify
	for name, recordable := range map[string]bool{"recorded": true, "from memory": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, shortHook)
			m, budget, proxy := r.machine(guarded), r.Budget("db"), r.Proxy()
			proxy.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
				refused := !recordable && request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/nodes/")
				if refused {
					http.Error(w, "an admission webhook is down", http.StatusInternalServerError)
				}
				return refused
			})
			options := lab.HandlerOptions{Config: r.config(pipeline), Kubeconfig: proxy.Kubeconfig}
			leader := r.leader(options)
			r.standby(options)

			r.cloud.Terminate(m.id)
			r.awaitHeartbeat(m.id, time.Now().Add(pastShortHook))
			if left := r.queue.Len(); (left == 0) != recordable {
				t.Errorf("%d messages are in the queue in mid-drain", left)
			}
			// SQS may deliver again what is hidden, which spoils its receipt, and what is deleted.
			r.queue.Duplicate()
			r.queue.Send(standin.Lifecycle{Instance: m.id, Group: workers, Hook: "drain", Token: r.hook(m.id).Token}.EventBridge())
			r.awaitHeartbeat(m.id, time.Now())

			r.Allow(budget, 1)
			r.awaitCompleted(m)
			r.awaitEmptyQueue()
			r.awaitMetric(leader, 1, "lastcall_runs_total")
			r.wantWebhooks(m.node + " lifecycle-terminate success")
		})
	}
}
