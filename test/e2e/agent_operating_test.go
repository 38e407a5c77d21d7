package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestTargetLifecycleStateDrainsTheNode(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{Config: `
sources: {imds: {}}
pipelines:
  - {name: scale-in, events: [lifecycle-terminate], steps: [{uses: cordon}, {uses: drain}]}
`})

	a.announce(lab.EC2Notices{Terminated: true})
	a.awaitOutcome(engine.LifecycleTerminate, engine.Success)
	a.AwaitGone(pod)
	a.AwaitCordon(a.node, true)
}

func TestIdleAgentMakesNoRequestsBeyondItsWatch(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	user := a.User()
	a.start(lab.HandlerOptions{Config: notifyingSpot, Kubeconfig: user.Kubeconfig})

	// Long enough for every metadata path to be polled twice.
	lab.Consistently(t, "one list and one watch", 5*time.Second, func() bool {
		requests, err := a.Requests(user)
		lab.Check(t, err)
		if len(requests) > 2 {
			t.Logf("requests: %+v", requests)
		}
		return len(requests) <= 2
	})
}

func TestDryRunSaysWhatItWouldDoAndChangesNothing(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	user := a.User()
	a.start(lab.HandlerOptions{Config: notifyingSpot, Kubeconfig: user.Kubeconfig, Args: []string{"--dry-run"}})

	a.spotIn(2 * time.Minute)
	lab.Eventually(t, "the run to finish", func() bool { return strings.Contains(a.handler.Logs(), "run finished") })
	_, err := a.handler.Terminate(t.Context())
	lab.Check(t, err)
	if logs := a.handler.Logs(); strings.Count(logs, "dry run: ") != 3 || !strings.Contains(logs, pod.Name) {
		t.Errorf("the logs do not say what each step would do:\n%s", logs)
	}
	requests, err := a.Requests(user)
	lab.Check(t, err)
	for _, request := range requests {
		if request.Verb != "get" && request.Verb != "list" && request.Verb != "watch" {
			t.Errorf("a dry run wrote: %+v", request)
		}
	}
	if len(a.hook.Calls()) > 0 {
		t.Error("a dry run called the webhook")
	}
}

func TestNoSecretReachesALogEventSpanOrAnnotation(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	const path, token = "T0123-hush-hush", "xoxb-never-shown"
	file := filepath.Join(t.TempDir(), "url")
	lab.Check(t, os.WriteFile(file, []byte(a.hook.URL+"/"+path+"\n"), 0o600))
	a.hook.Script(lab.Reply{Status: http.StatusServiceUnavailable, Body: "no route to /" + path})
	a.hook.Always(lab.Reply{Status: http.StatusForbidden, Body: "token " + token + " may not post to /" + path})
	a.start(lab.HandlerOptions{Env: []string{"API_TOKEN=" + token}, Args: []string{"--log-level", "debug"}, Config: `
sources: {imds: {}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: webhook
        with:
          url: ${file:` + file + `}
          headers: {Authorization: "Bearer ${API_TOKEN}"}
`})

	a.spotIn(2 * time.Minute)
	a.awaitOutcome(engine.SpotInterruption, engine.Failure)
	if calls := a.hook.Calls(); len(calls) != 2 || calls[1].Path != "/"+path || calls[1].Header.Get("Authorization") != "Bearer "+token {
		t.Fatalf("the secrets were not used: %+v", calls)
	}
	lab.Eventually(t, "the root span", func() bool { return len(a.otlp.Named("spot-interruption")) == 1 })
	var spans strings.Builder
	for _, span := range a.otlp.Spans() {
		fmt.Fprintln(&spans, span.Raw)
	}
	for where, text := range map[string]string{
		"the logs":       a.handler.Logs(),
		"the Events":     a.awaitEvent("StepFailed") + a.awaitEvent("RunFailed"),
		"the spans":      spans.String(),
		"the annotation": a.GetNode(a.node).Annotations[record.Annotation],
	} {
		if !strings.Contains(text, "403") {
			t.Errorf("%s do not tell of the failure: %s", where, text)
		}
		if strings.Contains(text, path) || strings.Contains(text, token) {
			t.Errorf("a secret is in %s: %s", where, text)
		}
	}
}

func TestDeadCollectorAndCorruptRecordDoNotStopADrain(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{Annotations: map[string]string{record.Annotation: `{"version":1,"runs":[{"id":`}})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	collector := lab.NewWebhook(t)
	collector.Always(lab.Reply{Hold: t.Context().Done()})
	a.start(lab.HandlerOptions{Config: notifyingSpot, Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}})

	a.spotIn(2 * time.Minute)
	a.awaitOutcome(engine.SpotInterruption, engine.Success)
	a.AwaitGone(pod)
	lab.Eventually(t, "an export to be stuck", func() bool { return len(collector.Calls()) > 0 })
}

func TestReadinessNamesTheFix(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{})
	for name, test := range map[string]struct{ node, want string }{
		"no metadata service": {node.Name, "hostNetwork"},
		"wrong node name":     {"no-such-node", "spec.nodeName"},
	} {
		t.Run(name, func(t *testing.T) {
			h := lab.On(t, l.ControlPlane).Run(lab.HandlerOptions{Config: "sources: {imds: {}}", NodeName: test.node, NoWait: true})
			lab.Await(t, func() error {
				if _, err := h.Get(t.Context(), "/readyz"); err == nil || !strings.Contains(err.Error(), test.want) {
					return fmt.Errorf("/readyz gave %w", err)
				}
				return nil
			})
			_, err := h.Get(t.Context(), "/healthz")
			lab.Check(t, err)
		})
	}
}
