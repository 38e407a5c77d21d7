package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// servingPod is a pod whose address is this machine's, and whose handover answers 202 until done is set.
func (a *agent) servingPod(spec lab.PodSpec, done *atomic.Bool) *corev1.Pod {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !done.Load() {
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	a.t.Cleanup(server.Close)
	spec.Node, spec.Annotations = a.node, map[string]string{
		"lastcall.dev/handover": strings.Replace(server.URL, "127.0.0.1", "", 1) + "/leaving", "lastcall.dev/handover-timeout": "5m", "lastcall.dev/warn": "true",
	}
	pod := a.Pod(spec)
	address := `{"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}}`
	_, err := a.Client.Pods(pod.Namespace).Patch(a.t.Context(), pod.Name, types.MergePatchType, []byte(address), "status")
	lab.Check(a.t, err)
	return pod
}

func (a *agent) warningOf(pod *corev1.Pod) string {
	current, err := a.Client.Pods(pod.Namespace).Get(a.t.Context(), pod.Name)
	lab.Check(a.t, err)
	return current.Annotations["lastcall.dev/leaving"]
}

const podStepsConfig = `
sources: {imds: {}}
plugins: {p: {command: [%q], startTimeout: 1m}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: drain
        with:
          eachPod:
            - selector: app=db
              steps:
                - {name: ask, uses: p/noop}
                - {name: tell, uses: webhook, with: {url: "${HOOK}"}}
`

func TestPodStepsShowEverywhereAndResumeAfterACrash(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	var done atomic.Bool
	db, web := a.servingPod(lab.PodSpec{Name: "db-0", App: "db"}, &done), a.Pod(lab.PodSpec{Node: a.node})
	name, config := a.Namespace+"/db-0", fmt.Sprintf(podStepsConfig, pluginFaulty(t))
	options := lab.HandlerOptions{Config: config, Env: []string{"TMPDIR=" + pluginSockets(t)}}
	operate(t, a.Admin, []string{"HOOK=" + a.hook.URL}, "plan", a.node, operateSpot, "--deadline=20m", "--config", operateFile(t, config)).
		exits(0, "Pod "+name+", step ask: Does nothing", "Pod "+name+", step tell: ", "step lastcall.dev/handover: POST")
	a.start(options)

	drill := a.operate("trigger", a.node, operateSpot, "--deadline=20m", "--yes")
	drill.awaitText("pod " + name + ": tell success")
	drill.awaitText("the pod is not done yet")
	a.AwaitGone(web)
	a.operate("status", a.node).exits(0, "Pod "+name, "ask: success", "lastcall.dev/handover: running")
	lab.Eventually(t, "the warning", func() bool { return strings.Contains(a.warningOf(db), `"drill":true`) })
	lab.Eventually(t, "the step's span", func() bool { return len(a.otlp.Named("tell")) > 0 })
	a.handler.Kill()
	a.start(options)
	a.requireUntouched(db)
	done.Store(true)
	drill.exits(0, "pod "+name+": lastcall.dev/handover success", "Outcome: success")
	a.AwaitGone(db)

	var told struct{ Pod engine.Pod }
	lab.Check(t, json.Unmarshal(a.hook.Calls()[0].Body, &told))
	if len(a.hook.Calls()) != 1 || told.Pod.UID != string(db.UID) || told.Pod.IP != "127.0.0.1" || told.Pod.Annotations != nil || time.Until(told.Pod.Deadline) < 10*time.Minute {
		t.Errorf("%d calls, the first with %s", len(a.hook.Calls()), a.hook.Calls()[0].Body)
	}
	lab.Eventually(t, "the pod's span", func() bool {
		return len(a.otlp.Named("pod "+name)) > 0 && len(a.otlp.Named("lastcall.dev/handover")) > 0
	})
	if pod, step := a.otlp.Named("pod " + name)[0], a.otlp.Named("lastcall.dev/handover")[0]; step.ParentID != pod.SpanID || a.otlp.Named("tell")[0].TraceID != pod.TraceID {
		t.Errorf("the step %+v is not under the pod %+v", step, pod)
	}
}

func TestWarningIsTakenBackWithTheEvent(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	db := a.servingPod(lab.PodSpec{}, new(atomic.Bool))
	a.start(lab.HandlerOptions{Config: notifyingSpot})
	a.spotIn(10 * time.Minute)
	lab.Eventually(t, "the warning", func() bool { return strings.Contains(a.warningOf(db), `"type":"spot-interruption"`) })
	a.announce(lab.EC2Notices{})
	a.AwaitCordon(a.node, false)
	lab.Eventually(t, "the warning to go", func() bool { return a.warningOf(db) == "" })
	a.requireUntouched(db)
}
