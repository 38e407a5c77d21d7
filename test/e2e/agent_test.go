package e2e_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// agent is one node with AWS's metadata mock, a webhook receiver, a collector and, once started, the binary.
type agent struct {
	*lab.Lab
	t       *testing.T
	node    string
	imds    *lab.EC2Mock
	hook    *lab.Webhook
	otlp    *lab.Collector
	handler *lab.Handler
}

func newAgent(t *testing.T, spec lab.NodeSpec) *agent {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(spec)
	return &agent{Lab: l, t: t, node: node.Name, imds: lab.NewEC2Mock(t, lab.InstanceID(node)), hook: lab.NewWebhook(t), otlp: lab.NewCollector(t)}
}

// start runs the binary. The configuration can use ${HOOK}.
func (a *agent) start(options lab.HandlerOptions) {
	options.NodeName = a.node
	options.Env = slices.Concat(a.imds.Env(), a.otlp.Env(), []string{"HOOK=" + a.hook.URL}, options.Env)
	a.handler = a.Run(options)
}

func (a *agent) announce(notices lab.EC2Notices) {
	a.t.Helper()
	lab.Check(a.t, a.imds.Set(a.t.Context(), notices))
}

func (a *agent) spotIn(d time.Duration) { a.announce(lab.EC2Notices{SpotTime: time.Now().Add(d)}) }

// awaitRun waits until the Node's latest run for this type of event meets the condition.
func awaitRun(t *testing.T, l *lab.Lab, node string, eventType engine.EventType, condition func(engine.RunRecord) bool) (found engine.RunRecord) {
	t.Helper()
	lab.Await(t, func() error {
		n := l.GetNode(node)
		stored, err := record.Read(n)
		if err != nil {
			return err
		}
		for _, run := range slices.Backward(stored.Runs) {
			if run.Event.Type == eventType {
				if found = run; condition(run) {
					return nil
				}
				break
			}
		}
		return fmt.Errorf("no such %s run in %s", eventType, n.Annotations[record.Annotation])
	})
	return found
}

func inState(state engine.RunState) func(engine.RunRecord) bool {
	return func(run engine.RunRecord) bool { return run.Progress.State == state }
}

func (a *agent) awaitOutcome(eventType engine.EventType, want engine.Outcome) engine.RunRecord {
	a.t.Helper()
	run := awaitRun(a.t, a.Lab, a.node, eventType, func(run engine.RunRecord) bool { return !run.Progress.Finished.IsZero() })
	if run.Progress.Outcome != want {
		a.t.Fatalf("the run ended in %s (%s), want %s", run.Progress.Outcome, run.Progress.Message, want)
	}
	return run
}

func (a *agent) awaitEvent(reason string) (message string) {
	a.t.Helper()
	lab.Eventually(a.t, "a "+reason+" Event", func() bool {
		out, err := a.Kubectl(a.t.Context(), "", "get", "events", "-n", "default", "-o", "jsonpath={.items[*].message}",
			"--field-selector", "involvedObject.name="+a.node+",reason="+reason)
		message = out
		return err == nil && out != ""
	})
	return message
}

func (a *agent) requireUntouched(pods ...*corev1.Pod) {
	a.t.Helper()
	for _, pod := range pods {
		if !a.Kubelet.Fate(pod).Signalled.IsZero() {
			a.t.Errorf("pod %s was signalled", pod.Name)
		}
	}
}

const notifyingSpot = `
sources: {imds: {}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps: [{uses: cordon}, {uses: drain}]
    finally:
      - uses: webhook
        with:
          url: ${HOOK}
          json: {text: "{{ .node.name }}: {{ .event.type }} {{ .run.outcome }}"}
`

func TestSpotNoticeDrainsTheNodeAndLeavesOneTrace(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pods := a.Pods(5, lab.PodSpec{Node: a.node, StopTime: 200 * time.Millisecond})
	daemon := a.Pod(lab.PodSpec{Node: a.node, Owner: lab.DaemonSet})
	a.start(lab.HandlerOptions{Config: notifyingSpot, Args: []string{"--log-format", "json"}})

	a.spotIn(2 * time.Minute)
	run := a.awaitOutcome(engine.SpotInterruption, engine.Success)
	a.AwaitCordon(a.node, true)
	a.AwaitGone(pods...)
	a.requireUntouched(daemon)

	calls := a.hook.Calls()
	var body struct{ Text string }
	if len(calls) != 1 || json.Unmarshal(calls[0].Body, &body) != nil || body.Text != a.node+": spot-interruption success" {
		t.Fatalf("webhook calls: %+v", calls)
	}

	lab.Eventually(t, "the root span", func() bool { return len(a.otlp.Named("spot-interruption")) == 1 })
	root := a.otlp.Named("spot-interruption")[0]
	if traces := a.otlp.Traces(); len(traces) != 1 {
		t.Errorf("got %d traces, want 1", len(traces))
	}
	if root.ParentID != "" || root.Attributes["k8s.node.name"] != a.node || root.Attributes["lastcall.outcome"] != "success" {
		t.Errorf("root span: %+v", root)
	}
	if !root.Start.Equal(run.Event.NoticeTime) {
		t.Errorf("the trace starts at %v, and the notice was at %v", root.Start, run.Event.NoticeTime)
	}
	for _, step := range []string{"cordon", "drain", "webhook"} {
		if spans := a.otlp.Named(step); len(spans) != 1 || spans[0].ParentID != root.SpanID {
			t.Errorf("spans of step %s: %+v", step, spans)
		}
	}
	for _, pod := range pods {
		if spans := a.otlp.Named("pod " + pod.Namespace + "/" + pod.Name); len(spans) != 1 || spans[0].Attributes["lastcall.pod.fate"] != "evicted" {
			t.Errorf("spans of pod %s: %+v", pod.Name, spans)
		}
	}
	if parent := calls[0].Header.Get("Traceparent"); !strings.Contains(parent, root.TraceID) {
		t.Errorf("the webhook's traceparent %q is not in trace %s", parent, root.TraceID)
	}
	if logs := a.handler.Logs(); !strings.Contains(logs, `"trace_id":"`+root.TraceID+`"`) {
		t.Errorf("the logs lack the trace id")
	}

	a.awaitEvent("RunSucceeded")
	metrics, err := a.handler.Metrics(t.Context())
	lab.Check(t, err)
	for name, got := range map[string]float64{
		"events":        metrics.Sum("lastcall_events_total", "type", "spot-interruption", "result", "accepted"),
		"runs":          metrics.Sum("lastcall_runs_total", "outcome", "success"),
		"cordon times":  metrics.Sum("lastcall_notice_to_cordon_seconds_count"),
		"time to spare": metrics.Sum("lastcall_time_to_spare_seconds_count"),
		"drain times":   metrics.Sum("lastcall_step_duration_seconds_count", "step", "drain"),
		"source health": metrics.Sum("lastcall_healthy", "part", "source/imds"),
	} {
		if got != 1 {
			t.Errorf("metric for %s is %v, want 1", name, got)
		}
	}
}

func TestWithNoConfigurationTheAgentFindsItsCloudAndDrains(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{Env: a.otlp.GRPCEnv()})

	a.announce(lab.EC2Notices{SpotTime: time.Now().Add(2 * time.Minute), SpotAction: "stop"})
	if run := a.awaitOutcome(engine.SpotInterruption, engine.Success); run.Event.Effect != engine.EffectStop {
		t.Errorf("effect is %q, want stop", run.Event.Effect)
	}
	a.AwaitGone(pod)
	lab.Eventually(t, "the trace over gRPC", func() bool { return len(a.otlp.Named("spot-interruption")) == 1 })
}

func TestBlockedPodIsSignalledInTimeForItsGracePeriod(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	const grace = 4 * time.Second
	blocked := a.Pod(lab.PodSpec{Node: a.node, App: "db", Grace: grace, StopTime: time.Second})
	free := a.Pod(lab.PodSpec{Node: a.node})
	a.Budget("db")
	a.start(lab.HandlerOptions{Config: notifyingSpot})

	a.spotIn(25 * time.Second)
	run := a.awaitOutcome(engine.SpotInterruption, engine.Success)
	fate := a.Kubelet.Fate(blocked)
	if fate.Grace != grace || fate.Signalled.Add(grace).After(run.Deadline()) {
		t.Errorf("signalled at %v with %v of grace, for a deadline of %v", fate.Signalled, fate.Grace, run.Deadline())
	}
	if !a.Kubelet.Fate(free).Gone.Before(fate.Signalled) {
		t.Error("the budget was not honoured while there was time, or it held up another pod")
	}

	budget := a.Namespace + "/db"
	if message := a.awaitEvent("PodForced"); !strings.Contains(message, budget) {
		t.Errorf("the Event does not name the budget: %s", message)
	}
	if !strings.Contains(a.handler.Logs(), budget) {
		t.Error("the logs do not name the budget")
	}
	lab.Eventually(t, "the pod's span to name the budget", func() bool {
		spans := a.otlp.Named("pod " + a.Namespace + "/" + blocked.Name)
		return len(spans) == 1 && strings.Contains(spans[0].Attributes["lastcall.pod.blocked_by"], budget)
	})
}

func TestKilledInMidDrainTheRunResumesWithOneWebhookAndOneTrace(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	first := a.Pod(lab.PodSpec{Node: a.node})
	held := a.Pod(lab.PodSpec{Node: a.node, App: "db"})
	budget := a.Budget("db")
	a.start(lab.HandlerOptions{Config: `
sources: {imds: {}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps:
      - {uses: cordon}
      - {name: before, uses: webhook, continueOnError: true, with: {url: "${HOOK}/before"}}
      - {uses: drain}
    finally:
      - {name: after, uses: webhook, with: {url: "${HOOK}/after"}}
`})

	a.spotIn(10 * time.Minute)
	a.AwaitGone(first)
	awaitRun(t, a.Lab, a.node, engine.SpotInterruption, func(run engine.RunRecord) bool { return len(run.Progress.Steps) == 3 })
	lab.Eventually(t, "the first steps' spans", func() bool { return len(a.otlp.Named("before")) == 1 })
	a.handler = a.Restart(a.handler)
	a.requireUntouched(held)
	a.Allow(budget, 1)
	a.awaitOutcome(engine.SpotInterruption, engine.Success)
	a.AwaitGone(held)

	var paths []string
	for _, call := range a.hook.Calls() {
		paths = append(paths, call.Path)
	}
	if want := []string{"/before", "/after"}; !slices.Equal(paths, want) {
		t.Errorf("webhooks went to %v, want %v", paths, want)
	}
	lab.Eventually(t, "the root span", func() bool { return len(a.otlp.Named("spot-interruption")) == 1 })
	root := a.otlp.Named("spot-interruption")[0]
	if len(a.otlp.Traces()) != 1 || a.otlp.Named("before")[0].ParentID != root.SpanID || a.otlp.Named("after")[0].ParentID != root.SpanID {
		t.Errorf("the steps from before and after the crash do not hang from one root")
	}
}

func TestShutdownLeavesTheRunForTheNextProcessWithoutFinally(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	a.Pod(lab.PodSpec{Node: a.node, App: "db"})
	budget := a.Budget("db")
	a.start(lab.HandlerOptions{Config: notifyingSpot})
	a.spotIn(10 * time.Minute)
	a.AwaitCordon(a.node, true)

	if code, err := a.handler.Terminate(t.Context()); code != 0 || err != nil {
		t.Fatalf("exit status %d, error %v", code, err)
	}
	if calls := a.hook.Calls(); len(calls) != 0 {
		t.Fatalf("finally ran at shutdown: %+v", calls)
	}
	a.Allow(budget, 1)
	a.handler = a.Restart(a.handler)
	a.awaitOutcome(engine.SpotInterruption, engine.Success)
	if calls := a.hook.Calls(); len(calls) != 1 {
		t.Errorf("got %d webhooks, want 1", len(calls))
	}
}

func TestNoticeDuringAnAPIOutageIsHandledWhenItEnds(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	proxy := a.Proxy()
	a.start(lab.HandlerOptions{Config: notifyingSpot, Kubeconfig: proxy.Kubeconfig})

	proxy.Cut()
	a.spotIn(10 * time.Minute)
	lab.Eventually(t, "the cordon to fail", func() bool { return strings.Contains(a.handler.Logs(), "will be tried again") })
	lab.Eventually(t, "readiness to fail", func() bool { _, err := a.handler.Get(t.Context(), "/readyz"); return err != nil })
	proxy.Restore()
	a.awaitOutcome(engine.SpotInterruption, engine.Success)
	a.AwaitGone(pod)
	lab.Check(t, a.handler.WaitHTTP(t.Context(), a.handler.URL+"/readyz"))
}
