package controller_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

func maintaining(startBefore string) string {
	return `
pipelines:
  - name: maintenance
    events: [scheduled-maintenance]
    startBefore: ` + startBefore + `
    steps: [{uses: cordon}, {uses: drain}]` + notify
}

func maintenance(m machine, id int, start time.Time) standin.Health {
	return standin.Health{ARN: fmt.Sprint("event-", id), Entities: []string{m.id}, Start: start}
}

// reconfigure is a rollout.
func (r *rig) reconfigure(h *lab.Handler, pipelines string) *lab.Handler {
	r.t.Helper()
	h.Kill()
	return r.leader(lab.HandlerOptions{Config: r.config(pipelines)})
}

func TestSecondInstallationLeavesTheFirstsRunAlone(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	first := r.leader(lab.HandlerOptions{Config: r.config(maintaining("1h"))})
	r.queue.Send(maintenance(m, 1, time.Now().Add(5*time.Hour)).EventBridge())
	r.awaitRun(m, engine.ScheduledMaintenance, engine.StateWaiting)

	sick := r.machine(fleet{})
	r.leader(lab.HandlerOptions{Args: []string{"--lease-name", "conditions"}, Config: r.conditions()})
	lab.Check(t, r.Kubelet.SetCondition(t.Context(), sick.node, "KernelDeadlock", corev1.ConditionTrue))
	r.awaitOutcome(sick, engine.NodeCondition, engine.Success)
	r.awaitRun(m, engine.ScheduledMaintenance, engine.StateWaiting)

	r.reconfigure(first, maintaining("6h"))
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)
}

func (r *rig) conditions() string {
	return `
sources:
  nodeCondition: {nodeSelector: ` + r.selector() + `, limit: 100%, conditions: [{type: KernelDeadlock, status: "True", for: 1s}]}
pipelines:
  - name: sick
    events: [node-condition]
    steps: [{uses: cordon}, {uses: drain}]` + notify
}

func TestEventThatTwoInstallationsSeeRunsOnce(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pod: lab.PodSpec{StopTime: 2 * time.Second}})
	var both []*lab.Handler
	for _, lease := range []string{"one", "other"} {
		both = append(both, r.leader(lab.HandlerOptions{Args: []string{"--lease-name", lease}, Config: r.conditions()}))
	}
	lab.Check(t, r.Kubelet.SetCondition(t.Context(), m.node, "KernelDeadlock", corev1.ConditionTrue))
	r.awaitOutcome(m, engine.NodeCondition, engine.Success)
	for _, h := range both {
		r.awaitMetric(h, 0, "lastcall_runs")
	}
	r.wantWebhooks(m.node + " node-condition success")
}

func TestWaitingEventSurvivesARolloutThatHasNoPipelineForIt(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	h := r.leader(lab.HandlerOptions{Config: r.config(maintaining("1h"))})
	r.queue.Send(maintenance(m, 1, time.Now().Add(7*24*time.Hour)).EventBridge())
	r.awaitRun(m, engine.ScheduledMaintenance, engine.StateWaiting)
	r.awaitEmptyQueue()

	h = r.reconfigure(h, notifying)
	lab.Eventually(t, "the record to tell", func() bool { return strings.Contains(r.runs(m)[0].Progress.Message, "no pipeline") })
	if status := r.lastcall("status", m.node); !strings.Contains(status, "waiting, as no pipeline") {
		t.Fatalf("status says:\n%s", status)
	}
	r.reconfigure(h, maintaining("200h"))
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)
	r.AwaitGone(m.pods...)
}

func TestShorterStartBeforeGivesNoDrainedNodeBack(t *testing.T) {
	r := newRig(t, time.Hour)
	m, later := r.machine(fleet{}), r.machine(fleet{})
	h := r.leader(lab.HandlerOptions{Config: r.config(maintaining("6h"))})
	r.queue.Send(maintenance(m, 1, time.Now().Add(5*time.Hour)).EventBridge())
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)

	r.reconfigure(h, maintaining("1h"))
	r.queue.Send(maintenance(later, 2, time.Now().Add(30*time.Minute)).EventBridge())
	r.awaitOutcome(later, engine.ScheduledMaintenance, engine.Success)
	if runs := r.runs(m); len(runs) != 1 || !runs[0].Live() || !r.GetNode(m.node).Spec.Unschedulable {
		t.Errorf("the node was given back: %+v", runs)
	}
}

func TestNodeStaysDrainedWhileAnyOfManyEventsIsLive(t *testing.T) {
	r := newRig(t, time.Hour)
	m, start := r.machine(fleet{}), time.Now().Add(30*time.Minute)
	r.leader(lab.HandlerOptions{Config: r.config(maintaining("1h"))})
	const events = 50
	cancel := func(id int) {
		cancelled := maintenance(m, id, start)
		cancelled.Status = "closed"
		r.queue.Send(cancelled.EventBridge())
	}
	for id := range events {
		r.queue.Send(maintenance(m, id, start).EventBridge())
		r.awaitEmptyQueue()
	}
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)
	for id := range events - 1 {
		cancel(id)
	}
	r.awaitEmptyQueue()
	if runs := r.runs(m); !runs[0].Live() {
		t.Fatalf("the event has ended: %s", runs[0].Why)
	}
	cancel(events - 1)
	r.AwaitCordon(m.node, false)
}

func TestRestoreTakesItsTimeFromTheCluster(t *testing.T) {
	r := newRig(t, time.Hour)
	m, proxy := r.machine(fleet{}), r.Proxy()
	r.leader(lab.HandlerOptions{Config: r.config(maintaining("1h"))})
	r.queue.Send(maintenance(m, 1, time.Now().Add(30*time.Minute)).EventBridge())
	r.awaitOutcome(m, engine.ScheduledMaintenance, engine.Success)

	// To the command, that is the same as its own clock being ahead.
	const behind = time.Hour
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Date", time.Now().Add(-behind).UTC().Format(http.TimeFormat))
		return false
	})
	r.lastcall("restore", m.node, "--force", "--kubeconfig", proxy.Kubeconfig)
	if ended := r.runs(m)[0].Ended; time.Since(ended) < behind-time.Minute {
		t.Errorf("the event is recorded to have ended at %v", ended)
	}
}

func TestEndThatIsRecordedInTheFutureVoidsNoNotice(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	r.annotate(m, fmt.Sprintf(`{"version":1,"runs":[{"id":"old","owner":"controller","seen":%[1]q,"ended":%[2]q,"progress":{"state":"finished","outcome":"withdrawn"},
		"event":{"type":"spot-interruption","source":"sqs","noticeTime":%[1]q}}]}`, stamp(-time.Hour), stamp(55*time.Second)))
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.AwaitGone(m.pods...)
}

func stamp(in time.Duration) string { return time.Now().Add(in).UTC().Format(time.RFC3339) }

func (r *rig) annotate(m machine, text string) {
	r.t.Helper()
	r.EditNode(m.node, func(n *corev1.Node) { n.Annotations = map[string]string{record.Annotation: text} })
}

func TestWhatALaterReleaseRecordedIsKeptWhileTheNodeIsDrained(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	r.annotate(m, fmt.Sprintf(`{"version":1,"novelty":"kept","runs":[{"id":"later","owner":"controller","seen":%[1]q,
		"event":{"type":"solar-flare","source":"sky","noticeTime":%[1]q},"progress":{"state":"finished","outcome":"success","started":%[1]q,"opened":%[1]q}}],
		"undo":[{"run":"later","step":"shield","at":%[1]q,"state":{"raised":true}}]}`, stamp(-time.Hour)))
	r.leader(lab.HandlerOptions{Config: r.config(notifying)})
	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.AwaitGone(m.pods...)
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	for _, want := range []string{`"solar-flare"`, `"step":"shield"`, `"raised":true`, `"novelty":"kept"`} {
		if text := r.GetNode(m.node).Annotations[record.Annotation]; !strings.Contains(text, want) {
			t.Errorf("the record has lost %s: %s", want, text)
		}
	}
}

func TestAgentFollowsAClusterWhoseVersionsHaveGoneBack(t *testing.T) {
	r := newRig(t, time.Hour)
	// A younger control plane has what a restored backup has: the same Node, at a lower version.
	restored, before, proxy := lab.NewPrivate(t, lab.ControlPlaneOptions{}), r.Node(lab.NodeSpec{}), r.Proxy()
	node := restored.Node(lab.NodeSpec{Name: before.Name})
	pod := restored.Pod(lab.PodSpec{Node: node.Name})
	for version(r.GetNode(node.Name)) < version(restored.GetNode(node.Name))+100 {
		r.EditNode(node.Name, func(n *corev1.Node) { n.Labels["edit"] = n.ResourceVersion })
	}
	metadata := imds.New(lab.InstanceID(node))
	r.start(lab.HandlerOptions{
		Config: "sources: {imds: {}}", NodeName: node.Name, Kubeconfig: proxy.Kubeconfig, Env: []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + r.serve(metadata)},
	})

	target, err := url.Parse(restored.Admin.Config.Host)
	lab.Check(t, err)
	backend := httputil.NewSingleHostReverseProxy(target)
	backend.Transport, err = rest.TransportFor(restored.Admin.Config)
	lab.Check(t, err)
	var watched atomic.Bool
	proxy.Cut()
	proxy.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		request.Header.Del("Authorization")
		if request.URL.Query().Has("watch") {
			watched.Store(true)
		}
		backend.ServeHTTP(w, request)
		return true
	})
	proxy.Restore()
	lab.Eventually(t, "the agent to watch again", watched.Load)

	metadata.Spot("terminate", time.Now().Add(2*time.Minute))
	restored.AwaitCordon(node.Name, true)
	restored.AwaitGone(pod)
	metadata.Set(imds.SpotPath, "")
	restored.AwaitCordon(node.Name, false)
}

func version(node *corev1.Node) int {
	n, _ := strconv.Atoi(node.ResourceVersion)
	return n
}
