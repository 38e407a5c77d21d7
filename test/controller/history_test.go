package controller_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

var terminations = flag.Int("terminations", 100, "how many the test of the history's bounds plays; it keeps a tenth")

type termination struct {
	Name, Node, Event, Outcome, Owner, InstanceType, Zone, TraceID string
	PodCount, HurtCount                                            int
	Pods                                                           []struct {
		Name, Workload, Fate string
		StopSeconds          float64
	}
}

func historyRig(t *testing.T) *rig {
	r := newRig(t, time.Hour)
	r.Lab = lab.NewPrivate(t, lab.ControlPlaneOptions{History: true})
	return r
}

func (r *rig) history(args ...string) []termination {
	r.t.Helper()
	var report struct{ Terminations []termination }
	lab.Check(r.t, json.Unmarshal([]byte(r.lastcall(append([]string{"history", "-o", "json"}, args...)...)), &report))
	return report.Terminations
}

func (r *rig) awaitHistory(m machine, outcome engine.Outcome) (found termination) {
	r.t.Helper()
	lab.Eventually(r.t, fmt.Sprint("a Termination with the outcome ", outcome), func() bool {
		all := r.history("--node", m.node, "--outcome", string(outcome))
		if len(all) == 1 {
			found = all[0]
		}
		return len(all) == 1
	})
	return found
}

func ofType(instanceType string) lab.NodeSpec {
	return lab.NodeSpec{Labels: map[string]string{"node.kubernetes.io/instance-type": instanceType, "topology.kubernetes.io/zone": "us-east-1a"}}
}

func (r *rig) wantIn(text string, wanted ...string) {
	r.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			r.t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestHistoryOutlivesTheNodesAndSaysWhoWasHurt(t *testing.T) {
	r, collector := historyRig(t), lab.NewCollector(t)
	calm := r.machines(fleet{count: 2, pods: 2, node: ofType("m5.large"), pod: lab.PodSpec{App: "web", StopTime: time.Second}})
	hurt := r.machine(fleet{node: ofType("c6g.xlarge"), pod: lab.PodSpec{App: "db", Owner: lab.StatefulSet, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}}})
	h := r.leader(lab.HandlerOptions{Config: r.config(""), Env: collector.Env()})
	for _, m := range append(calm, hurt) {
		r.queue.Send(standin.Spot(m.id, "terminate"))
	}
	for _, m := range append(calm, hurt) {
		r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	}
	r.wantIn(r.lastcall("status", hurt.node), hurt.pods[0].Name+" forced")
	for _, m := range append(calm, hurt) {
		lab.Check(t, r.Client.Nodes().Delete(t.Context(), m.node, metav1.DeleteOptions{}))
		r.awaitHistory(m, engine.Success)
	}

	got := r.awaitHistory(calm[0], engine.Success)
	if got.InstanceType != "m5.large" || got.Zone != "us-east-1a" || got.PodCount != 2 || got.Pods[0].Workload != "ReplicaSet/web" || got.Pods[0].StopSeconds < 0.9 {
		t.Errorf("got %+v", got)
	}
	for args, want := range map[string]int{
		"": 3, "--instance-type m5.large": 2, "--workload statefulset/db": 1, "--workload web -n " + r.Namespace: 2, "--hurt": 1, "--zone us-east-1b": 0,
		"--since 1h": 3, "--until 1d": 0, "--since 2020-01-01 --outcome failure": 0, "--event node-removal": 0,
	} {
		if got := r.history(strings.Fields(args)...); len(got) != want {
			t.Errorf("history %s has %d runs, want %d", args, len(got), want)
		}
	}
	r.wantIn(r.lastcall("history", "--by", "instance-type"), "STOP m5.large 2 0 4 0", "c6g.xlarge 1 0 1 1")
	r.wantIn(r.lastcall("history", "--by", "workload"), "STOP "+r.Namespace+"/StatefulSet/db 1 0 1 1")
	r.wantIn(r.lastcall("history", got.TraceID), "spot-interruption on "+calm[0].node+": success", "m5.large", "evicted, stopped in", "cordon", "drain")
	table, err := r.Kubectl(t.Context(), "", "get", "terminations")
	lab.Check(t, err)
	r.wantIn(table, hurt.node+" spot-interruption c6g.xlarge us-east-1a success")

	r.awaitMetric(h, 2, "lastcall_node_events_total", "instance_type", "m5.large", "zone", "us-east-1a")
	lab.Eventually(t, "a trace with the instance type", func() bool {
		for _, span := range collector.Named("spot-interruption") {
			if span.TraceID == got.TraceID && span.Attributes["host.type"] == "m5.large" {
				return true
			}
		}
		return false
	})

	// The history now knows how long web takes.
	next := r.machine(fleet{pod: lab.PodSpec{App: "web"}})
	var plan struct{ TakesSeconds, ExpectedSeconds float64 }
	lab.Check(t, json.Unmarshal([]byte(r.lastcall("plan", next.node, "--event", "spot-interruption", "-o", "json")), &plan))
	if plan.TakesSeconds != 30 || plan.ExpectedSeconds < 0.9 || plan.ExpectedSeconds >= 30 {
		t.Errorf("got %+v", plan)
	}
}

func TestControllerCompletesTheTerminationOfAnAgentThatDiedWithItsMachine(t *testing.T) {
	r := historyRig(t)
	m := r.machine(fleet{node: ofType("m5.large"), pod: lab.PodSpec{StopTime: lab.Forever}})
	r.leader(lab.HandlerOptions{Config: r.config("")})
	agent, metadata := r.agent(m, "")
	metadata.Spot("terminate", time.Now().Add(2*time.Minute))
	r.awaitHistory(m, engine.Running)
	agent.Kill()
	lab.Check(t, r.Client.Nodes().Delete(t.Context(), m.node, metav1.DeleteOptions{}))
	if got := r.awaitHistory(m, engine.Lost); got.Owner != "agent" || got.InstanceType != "m5.large" || len(r.history()) != 1 {
		t.Errorf("got %+v", r.history())
	}
}

func TestDrainDoesNotWaitForTheHistory(t *testing.T) {
	r := historyRig(t)
	proxy, held, release := r.Proxy(), make(chan struct{}, 100), make(chan struct{})
	proxy.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if strings.Contains(request.URL.Path, "/terminations") {
			held <- struct{}{}
			<-release
		}
		return false
	})
	r.leader(lab.HandlerOptions{Config: r.config(""), Kubeconfig: proxy.Kubeconfig})
	machines := r.machines(fleet{count: 2})
	for i, m := range machines {
		r.queue.Send(standin.Spot(m.id, "terminate"))
		if r.awaitOutcome(m, engine.SpotInterruption, engine.Success); i == 0 {
			<-held
		}
	}
	close(release)
	for _, m := range machines {
		r.awaitHistory(m, engine.Success)
	}
}

func TestWithoutTheCRDNodesDrainAndDoctorSaysHowToAddIt(t *testing.T) {
	r := newRig(t, time.Hour)
	r.Lab = lab.NewPrivate(t, lab.ControlPlaneOptions{})
	h, machines := r.leader(lab.HandlerOptions{Config: r.config("")}), r.machines(fleet{count: 2})
	m := machines[0]
	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	r.awaitLog(h, "helm show crds")
	quiet := filepath.Join(t.TempDir(), "lastcall.yaml")
	lab.Check(t, os.WriteFile(quiet, []byte("sources: {nodeCondition: {conditions: {type: Hot}}}"), 0o600))
	_, err := h.Get(t.Context(), "/readyz")
	lab.Check(t, err)
	r.wantIn(r.lastcall("doctor", "--config", quiet), "skip history:", "helm show crds CHART | kubectl apply")

	// It needs no restart.
	lab.Check(t, r.AddHistory(t.Context()))
	m = machines[1]
	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.awaitHistory(m, engine.Success)
}

func TestHistoryStaysWithinItsBoundsAndHoldsNoSecret(t *testing.T) {
	const secret = "hunter2-0123456789"
	r, limit := historyRig(t), *terminations/10
	r.webhook.Always(lab.Reply{Status: http.StatusForbidden, Body: "no such token: " + secret})
	r.leader(lab.HandlerOptions{Args: []string{fmt.Sprint("--history-limit=", limit)}, Env: []string{"API_TOKEN=" + secret}, Config: r.config(`
pipelines:
  - name: spot
    events: [spot-interruption]
    steps: [{uses: drain}]
    finally: [{uses: webhook, with: {url: "${HOOK}/${API_TOKEN}", headers: {Authorization: "Bearer ${API_TOKEN}"}}}]`)})
	var last machine
	for left := *terminations - 1; left >= 0; left -= 100 {
		var machines []machine
		for _, node := range r.Nodes(min(left, 100), r.selected(ofType("m5.large"))) {
			r.cloud.AddInstances(workers, lab.InstanceID(node))
			machines = append(machines, machine{id: lab.InstanceID(node), node: node.Name})
		}
		if left < 100 {
			// More pods than one Termination has room for.
			last = r.machine(fleet{pods: 250, pod: lab.PodSpec{App: strings.Repeat("long-name", 5)}})
		}
		for _, m := range machines {
			r.queue.Send(standin.Spot(m.id, "terminate"))
		}
		for _, m := range machines {
			r.awaitRun(m, engine.SpotInterruption, engine.StateFinished)
			lab.Check(t, r.Client.Nodes().Delete(t.Context(), m.node, metav1.DeleteOptions{}))
		}
	}
	nextSecond()
	m := last
	r.queue.Send(standin.Spot(m.id, "terminate"))
	if got := r.awaitHistory(m, engine.Success); got.PodCount != 250 || len(got.Pods) == 0 || len(got.Pods) == 250 {
		t.Errorf("it counts %d pods, and lists %d", got.PodCount, len(got.Pods))
	}
	lab.Eventually(t, "the oldest to be deleted", func() bool { return len(r.history()) == limit })
	text, err := r.Kubectl(t.Context(), "", "get", "--raw", "/apis/lastcall.dev/v1/terminations")
	lab.Check(t, err)
	var stored struct {
		Items []struct{ Spec json.RawMessage }
	}
	lab.Check(t, json.Unmarshal([]byte(text), &stored))
	for _, item := range stored.Items {
		if len(item.Spec) > 32<<10 || strings.Contains(string(item.Spec), secret) || !strings.Contains(string(item.Spec), "403") {
			t.Fatalf("a spec of %d bytes: %.2000s", len(item.Spec), item.Spec)
		}
	}
	t.Logf("after %d terminations, %d objects of %d bytes in all", *terminations, len(stored.Items), len(text))
}

func TestOldTerminationsAreDeleted(t *testing.T) {
	r := historyRig(t)
	r.leader(lab.HandlerOptions{Config: r.config(""), Args: []string{"--history-age=20s"}})
	for i, m := range r.machines(fleet{count: 2}) {
		time.Sleep(time.Duration(i) * 21 * time.Second)
		r.queue.Send(standin.Spot(m.id, "terminate"))
		r.awaitHistory(m, engine.Success)
	}
	lab.Eventually(t, "the older one to be deleted", func() bool { return len(r.history()) == 1 })
}

func TestLeaderExportsTheWorkloadsAtRisk(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pod: lab.PodSpec{Owner: lab.Bare}})
	r.Pod(lab.PodSpec{Node: m.node, App: "db", Owner: lab.StatefulSet})
	h := r.leader(lab.HandlerOptions{Config: r.config(""), Args: []string{"--risk-interval=1s", "--risk-selector=" + r.selector()}})
	for _, reason := range []string{"work-lost", "down"} {
		r.awaitMetric(h, 1, "lastcall_workloads_at_risk", "namespace", r.Namespace, "reason", reason)
	}
	r.machine(fleet{pod: lab.PodSpec{App: "db", Owner: lab.StatefulSet}})
	r.awaitMetric(h, 1, "lastcall_workloads_at_risk")
}
