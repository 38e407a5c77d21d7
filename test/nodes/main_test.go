//go:build linux && nodes

// Package nodes_test judges lastcall by what a workload feels on real nodes. Run it with `make test-nodes`.
package nodes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
)

// The tests take turns on one cluster, and leave its nodes as they found them.
var (
	cluster       *nodelab.Cluster
	first, second *nodelab.Node
	// installed is the chart's present values and environment.
	installed string
)

func TestMain(m *testing.M) {
	nodelab.Isolate()
	var nodes []*nodelab.Node
	var err error
	if cluster, err = nodelab.Start(context.Background()); err == nil {
		nodes, err = cluster.AddNodes(context.Background(), 2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	first, second = nodes[0], nodes[1]
	m.Run()
}

// rig is one test's turn, with a namespace of its own.
type rig struct {
	*lab.Lab
	t     *testing.T
	began time.Time
	// event is the type whose runs the test looks at.
	event engine.EventType
}

// skipIfShort leaves out a case that differs little from another.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("not with -short")
	}
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{lab.On(t, cluster.ControlPlane), t, time.Now(), engine.SpotInterruption}
	before := map[*nodelab.Node]int{}
	for _, node := range []*nodelab.Node{first, second, cluster.Stays} {
		before[node] = len(node.HandlerLogs())
	}
	t.Cleanup(func() {
		for node, old := range before {
			if logs := node.HandlerLogs(); t.Failed() {
				t.Logf("the handlers on %s:\n%s", node.Name, logs[min(old, len(logs)):])
			}
		}
		ctx := context.Background()
		_, err := r.Kubectl(ctx, "", "delete", "deployments,replicasets,services,pods", "--all", "--namespace", r.Namespace, "--force", "--wait=false")
		lab.Check(t, err)
		for _, node := range []*nodelab.Node{first, second, cluster.Stays} {
			node.Withdraw()
			lab.Check(t, lab.Poll(ctx, func() error {
				current, err := r.Client.Nodes().Get(ctx, node.Name)
				if err == nil && (current.Spec.Unschedulable || len(current.Spec.Taints) > 0) {
					err = fmt.Errorf("%s was not given back", node.Name)
				}
				return err
			}))
		}
	})
	return r
}

// install installs the chart with these values, unless it is there already.
func (r *rig) install(values string, env ...string) {
	r.t.Helper()
	if want := fmt.Sprint("values: ", values, env); installed != want {
		installed = ""
		lab.Check(r.t, cluster.Install(r.t.Context(), values, env...))
		installed = want
	}
}

// reinstall has Helm make an object of the agent's again after a test has edited it.
// Helm 4 refuses to change a field that somebody else has written.
func (r *rig) reinstall(kind string) {
	r.t.Helper()
	installed = ""
	_, err := r.Kubectl(r.t.Context(), "", "delete", kind, "lastcall-agent", "--namespace", lab.HandlerNamespace)
	lab.Check(r.t, err)
	r.install("")
}

func (r *rig) run(specs ...lab.PodSpec) []*corev1.Pod {
	r.t.Helper()
	for i := range specs {
		specs[i].Namespace = r.Namespace
	}
	pods, err := cluster.RunPods(r.t.Context(), specs...)
	lab.Check(r.t, err)
	return pods
}

// addNode starts a node for a test that ends it.
func (r *rig) addNode(options nodelab.NodeOptions) *nodelab.Node {
	r.t.Helper()
	node, err := cluster.AddNode(r.t.Context(), options)
	lab.Check(r.t, err)
	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Logf("the handlers on %s:\n%s", node.Name, node.HandlerLogs())
		}
		lab.Check(r.t, node.Remove(context.Background()))
	})
	lab.Check(r.t, cluster.WaitForHandlers(r.t.Context()))
	return node
}

func (r *rig) podOn(app *nodelab.App, node *nodelab.Node) *corev1.Pod {
	r.t.Helper()
	pods, err := app.Pods(r.t.Context())
	lab.Check(r.t, err)
	return pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name })]
}

func (r *rig) awaitSignalled(pod *corev1.Pod) {
	r.t.Helper()
	lab.Eventually(r.t, pod.Name+" to get SIGTERM", func() bool {
		signalled, _ := cluster.Stopping(pod, "main")
		return !signalled.IsZero()
	})
}

func (r *rig) agentContainer(node *nodelab.Node) string {
	r.t.Helper()
	pods, err := r.Client.Pods(lab.HandlerNamespace).List(r.t.Context(), placement.OnNode(node.Name))
	lab.Check(r.t, err)
	agent := pods[slices.IndexFunc(pods, placement.Active)]
	return strings.TrimPrefix(agent.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

func (r *rig) signalAgent(node *nodelab.Node, signal string) {
	r.t.Helper()
	lab.Check(r.t, node.Ctr("tasks", "kill", "--signal", signal, r.agentContainer(node)))
}

// lastRun returns the run of this test's event, or an empty one.
func (r *rig) lastRun(node *nodelab.Node) engine.RunRecord {
	r.t.Helper()
	current, err := r.Client.Nodes().Get(context.Background(), node.Name)
	lab.Check(r.t, err)
	return r.lastRunOn(current)
}

func (r *rig) lastRunOn(node *corev1.Node) (last engine.RunRecord) {
	r.t.Helper()
	stored, err := record.Read(node)
	lab.Check(r.t, err)
	for _, run := range stored.Runs {
		if run.Event.Type == r.event && run.Seen.After(r.began) {
			last = run
		}
	}
	return last
}

func (r *rig) step(node *nodelab.Node, name string) engine.StepResult {
	r.t.Helper()
	for _, step := range r.lastRun(node).Progress.Steps {
		if step.Name == name {
			return step.StepResult
		}
	}
	return engine.StepResult{}
}

func (r *rig) awaitOutcome(node *nodelab.Node, want engine.Outcome) {
	r.t.Helper()
	var run engine.RunRecord
	lab.Eventually(r.t, "the run on "+node.Name+" to end", func() bool {
		run = r.lastRun(node)
		return !run.Progress.Finished.IsZero()
	})
	if run.Progress.Outcome != want {
		r.t.Fatalf("the run on %s ended in %s, want %s: %+v", node.Name, run.Progress.Outcome, want, run.Progress)
	}
}

type podOutput struct {
	Namespace, Name, Fate            string
	GraceSeconds, WantedGraceSeconds int
	CutShort                         bool
}

type drainOutputs struct {
	Evicted, CutShort int
	Pods              []podOutput
}

func (r *rig) drained(node *nodelab.Node) (out drainOutputs) {
	r.t.Helper()
	lab.Check(r.t, json.Unmarshal(r.step(node, "drain").Outputs, &out))
	return out
}

func (r *rig) awaitEvent(node *nodelab.Node, reason string) {
	r.t.Helper()
	lab.Eventually(r.t, "the Event "+reason, func() bool {
		events, _ := r.Client.Events("").List(r.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + node.Name + ",reason=" + reason})
		return slices.ContainsFunc(events, func(e *corev1.Event) bool { return e.LastTimestamp.After(r.began) })
	})
}
