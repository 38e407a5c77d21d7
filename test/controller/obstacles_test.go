package controller_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

// awaitWarned waits for the SIGTERM of each pod, which must come before the machine's end.
func (r *rig) awaitWarned(deadline time.Time, machines ...machine) {
	r.t.Helper()
	unwarned := func() (n int) {
		for _, m := range machines {
			for _, pod := range m.pods {
				if at := r.Kubelet.Fate(pod).Signalled; at.IsZero() || at.After(deadline) {
					n++
				}
			}
		}
		return n
	}
	lab.Eventually(r.t, "each SIGTERM, or the deadline", func() bool { return unwarned() == 0 || time.Now().After(deadline) })
	if n := unwarned(); n > 0 {
		r.t.Fatalf("%d pods died unwarned", n)
	}
}

// admission returns a webhook once the API server has called it about the probe, a dry run.
func (r *rig) admission(rule lab.AdmissionRule, probe func() error) *lab.Admission {
	r.t.Helper()
	a, err := r.StartAdmission(r.t.Context(), rule)
	lab.Check(r.t, err)
	r.t.Cleanup(a.Close)
	lab.Eventually(r.t, "the webhook to be called", func() bool { return probe() == nil && a.Calls() > 0 })
	return a
}

func TestConnectionThatGoesDeadIsReplacedWithinAShortNotice(t *testing.T) {
	r := newRig(t, time.Hour)
	m, proxy := r.machine(fleet{}), r.Proxy()
	metadata := imds.New(m.id)
	r.start(lab.HandlerOptions{
		Config: "sources: {imds: {}}", NodeName: m.node, Kubeconfig: proxy.Kubeconfig, Env: []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + r.serve(metadata)},
	})
	proxy.Sever()
	deadline := time.Now().Add(30 * time.Second)
	metadata.Spot("terminate", deadline)
	r.awaitWarned(deadline, m)
	r.AwaitCordon(m.node, true)
}

func TestRefusedCordonDoesNotKeepThePodsFromTheirSIGTERM(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pods: 2})
	r.admission(lab.AdmissionRule{
		Operation: "UPDATE", Resource: "nodes", Condition: fmt.Sprintf("request.name == %q && has(object.spec.unschedulable)", m.node),
	}, func() error {
		_, err := r.Kubectl(t.Context(), "", "cordon", m.node, "--dry-run=server")
		return err
	}).Deny()
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})

	deadline := time.Now().Add(30 * time.Second)
	r.queue.Send(standin.ReservationInterruption(m.id, deadline))
	r.awaitWarned(deadline, m)
	if run := r.awaitRun(m, engine.SpotInterruption, engine.StateHeld); !strings.Contains(run.Progress.Message, "step cordon") {
		t.Errorf("the run's message is %q", run.Progress.Message)
	}
	r.wantWebhooks(m.node + " spot-interruption failure")
}

// It does not run beside others, since the hanging requests take seats in the API server.
func TestEveryPodIsSignalledInTimeWhileAWebhookHangsOnEvictions(t *testing.T) {
	r := rigAlone(t, time.Hour)
	machines := r.machines(fleet{count: 11, pods: 30})
	r.admission(lab.AdmissionRule{Operation: "CREATE", Resource: "pods/eviction", Condition: fmt.Sprintf("request.namespace == %q", r.Namespace)}, func() error {
		return r.Client.Evict(t.Context(), r.Namespace, machines[0].pods[0].Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	}).Hang()
	r.leader(lab.HandlerOptions{Config: r.config("")})

	deadline := time.Now().Add(40 * time.Second)
	for _, m := range machines {
		r.queue.Send(standin.ReservationInterruption(m.id, deadline))
	}
	r.awaitWarned(deadline, machines...)
}

func TestWaveThatOnlyWaitsOnABudgetLetsTheNextStart(t *testing.T) {
	r := newRig(t, time.Hour)
	m, storage := r.machine(guarded), r.Budget("db")
	user := r.Pod(lab.PodSpec{Node: m.node, Namespace: metav1.NamespaceSystem})
	dns := r.Pod(lab.PodSpec{Node: m.node, Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-dns"}})
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	lab.Eventually(t, "status to show the wave", func() bool {
		time.Sleep(time.Second)
		return strings.Contains(r.lastcall("status", m.node), "wave system waits with 2 pods")
	})
	r.awaitHeartbeat(m.id, time.Now().Add(20*time.Second))
	r.AwaitGone(user)
	r.wantRunning(machine{pods: []*corev1.Pod{dns}})
	r.Allow(storage, 1)
	r.awaitCompleted(m)
	r.AwaitGone(dns)
}

func TestUnreadyPodBehindABudgetIsExplainedAndCanBeLetGo(t *testing.T) {
	r := newRig(t, time.Hour)
	m, _ := r.machine(guarded), r.Budget("db")
	pod := m.pods[0]
	lab.Eventually(t, "the pod to run", func() bool { return !r.Kubelet.Fate(pod).Started.IsZero() })
	lab.Check(t, lab.Edit(t.Context(), r.Client.Pods(pod.Namespace), pod.Name, func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour))}}
	}, "status"))
	_, err := r.Kubectl(t.Context(), "", "patch", "pdb", "-n", r.Namespace, "db", "--subresource=status", "--type=merge", "-p", `{"status":{"currentHealthy":0,"desiredHealthy":1}}`)
	lab.Check(t, err)
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.cloud.Terminate(m.id)
	lab.Eventually(t, "status to name the policy", func() bool {
		time.Sleep(time.Second)
		return strings.Contains(r.lastcall("status", m.node), "it is unready (unhealthyPodEvictionPolicy: AlwaysAllow")
	})
	r.wantRunning(m)

	h.Options.Config = strings.Replace(h.Options.Config, "force: any-deadline", "forceUnreadyAfter: 30m", 1)
	r.Restart(h)
	r.awaitCompleted(m)
}

func TestForcedPodIsMarkedAsDisrupted(t *testing.T) {
	r := newRig(t, time.Hour)
	m, _ := r.machine(fleet{pod: lab.PodSpec{App: "db", Owner: lab.Job, StopTime: lab.Forever}}), r.Budget("db")
	r.leader(lab.HandlerOptions{Config: r.config("")})
	r.queue.Send(standin.ReservationInterruption(m.id, time.Now().Add(25*time.Second)))
	r.AwaitSignalled(m.pods...)
	status, err := r.Kubectl(t.Context(), "", "get", "pod", "-n", r.Namespace, m.pods[0].Name, "-o", `jsonpath={.status.conditions[?(@.type=="DisruptionTarget")].status}`)
	if status != "True" {
		t.Errorf("DisruptionTarget is %q (error: %v)", status, err)
	}
}

func TestLogThatNobodyReadsStopsNoRun(t *testing.T) {
	r := newRig(t, time.Hour)
	m, noisy := r.machine(fleet{}), r.machine(fleet{})
	h := r.leader(lab.HandlerOptions{Config: r.config(notifying), Args: []string{"--log-level", "debug"}})
	resume := h.StopReading()
	// Their lines are several times what a pipe holds.
	for i := range 500 {
		r.queue.Send(standin.Health{ARN: fmt.Sprint("event-", i), Entities: []string{noisy.id}, Start: time.Now().Add(time.Hour)}.EventBridge())
	}
	r.cloud.Terminate(m.id)
	r.awaitCompleted(m)
	resume()
	r.awaitLog(h, "outcome=success")
}

func TestAgentThatIsStoppedNearItsDeadlineFinishesFirst(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pod: lab.PodSpec{StopTime: 4 * time.Second}})
	agent, metadata := r.agent(m, notifying)
	metadata.Spot("terminate", time.Now().Add(28*time.Second))
	r.AwaitSignalled(m.pods...)
	if code, err := agent.Terminate(t.Context()); code != 0 || err != nil {
		t.Errorf("exit status %d, error %v", code, err)
	}
	r.wantWebhooks(m.node + " spot-interruption success")
}

func TestIdleAgentHonoursRetryAfterUntilANoticeComes(t *testing.T) {
	r := newRig(t, time.Hour)
	m, proxy := r.machine(fleet{}), r.Proxy()
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Retry-After", "200")
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
		return true
	})
	metadata := imds.New(m.id)
	r.start(lab.HandlerOptions{
		Config: "sources: {imds: {}}", NodeName: m.node, Kubeconfig: proxy.Kubeconfig, NoWait: true, Env: []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + r.serve(metadata)},
	})
	lab.Eventually(t, "a request", func() bool { return len(proxy.Calls()) > 0 })
	lab.Consistently(t, "the agent waits", 5*time.Second, func() bool { return len(proxy.Calls()) <= 2 })

	proxy.Intercept(nil)
	metadata.Spot("terminate", time.Now().Add(2*time.Minute))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
}
