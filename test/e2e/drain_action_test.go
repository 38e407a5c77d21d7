package e2e_test

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/actions/drain"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// drainRig calls the drain action by itself, as a user of its own, on the real API server.
type drainRig struct {
	*lab.Lab
	tb     testing.TB
	user   *lab.User
	client *kube.Client
	action *engine.Action
}

func newDrainRig(tb testing.TB, l *lab.Lab) *drainRig {
	user := l.User()
	client, err := kube.New(user.Config)
	lab.Check(tb, err)
	d, _ := depstest.New(tb, nil)
	d.Kube = client
	return &drainRig{l, tb, user, client, drain.New(d)}
}

// start drains a node in the background. Wait returns the outputs.
func (r *drainRig) start(node *corev1.Node, left time.Duration) (step *depstest.Step, wait func() string) {
	step = depstest.NewStep(r.tb, engine.Event{Deadline: time.Now().Add(left)}, engine.Node{Name: node.Name})
	step.Call.Log = slog.New(slog.DiscardHandler)
	var running errgroup.Group
	var outputs json.RawMessage
	running.Go(func() (err error) {
		outputs, err = step.Run(r.tb.Context(), r.action, "")
		return err
	})
	return step, func() string {
		r.tb.Helper()
		lab.Check(r.tb, running.Wait())
		return string(outputs)
	}
}

func (r *drainRig) awaitProgress(step *depstest.Step, text string) {
	r.tb.Helper()
	lab.Eventually(r.tb, "the drain to say "+text, func() bool {
		return strings.Contains(strings.Join(step.Messages(), "\n"), text)
	})
}

func TestDrainUnderstandsTheRealServersRefusals(t *testing.T) {
	t.Parallel()
	// Each case blocks the pod, and returns the blocker's name and what lifts it.
	for name, block := range map[string]func(r *drainRig) (string, func()){
		"closed budget": func(r *drainRig) (string, func()) {
			budget := r.Budget("api")
			return "budget " + r.Namespace + "/api", func() { r.Allow(budget, 1) }
		},
		"stale budget": func(r *drainRig) (string, func()) {
			budget, err := r.Client.Budgets(r.Namespace).Create(r.tb.Context(), lab.NewBudget(r.Namespace, "api", 1))
			lab.Check(r.tb, err)
			return "budget " + r.Namespace + "/api", func() { r.Allow(budget, 1) }
		},
		"overlapping budgets": func(r *drainRig) (string, func()) {
			r.Allow(r.Budget("api"), 1)
			budgets, twin := r.Client.Budgets(r.Namespace), lab.NewBudget(r.Namespace, "api", 1)
			twin.Name = "twin"
			_, err := budgets.Create(r.tb.Context(), twin)
			lab.Check(r.tb, err)
			return "overlapping budgets " + r.Namespace + "/api and " + r.Namespace + "/twin", func() {
				lab.Check(r.tb, budgets.Delete(r.tb.Context(), "twin", metav1.DeleteOptions{}))
			}
		},
		"budget with too many evictions pending": func(r *drainRig) (string, func()) {
			budget := r.Budget("api")
			setPending := func(n int) {
				lab.Check(r.tb, lab.Edit(r.tb.Context(), r.Client.Budgets(r.Namespace), budget.Name, func(b *policyv1.PodDisruptionBudget) {
					b.Status.DisruptionsAllowed, b.Status.DisruptedPods = 1, map[string]metav1.Time{}
					for range n {
						b.Status.DisruptedPods[lab.UniqueName("pod")] = metav1.Now()
					}
				}, "status"))
			}
			setPending(2010)
			return "budget " + r.Namespace + "/api", func() { setPending(0) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newDrainRig(t, lab.New(t))
			node := r.Node(lab.NodeSpec{})
			r.Pod(lab.PodSpec{Node: node.Name, App: "api"})
			blocker, lift := block(r)
			step, wait := r.start(node, 5*time.Minute)
			r.awaitProgress(step, "blocked by "+blocker)
			lift()
			if outputs := wait(); !strings.Contains(outputs, `"evicted":1`) {
				t.Errorf("outputs: %s", outputs)
			}
		})
	}
}

func TestDrainDeletesThePodOfATerminatingNamespaceInTime(t *testing.T) {
	t.Parallel()
	r := newDrainRig(t, lab.New(t))
	node := r.Node(lab.NodeSpec{})
	r.Pod(lab.PodSpec{Node: node.Name})
	lab.Check(t, r.Client.Namespaces().Delete(t.Context(), r.Namespace, metav1.DeleteOptions{}))
	// Admission learns of the deletion from a cache.
	lab.Eventually(t, "the namespace to refuse evictions", func() bool {
		err := r.client.Evict(t.Context(), r.Namespace, "absent", metav1.DeleteOptions{})
		return err != nil && strings.Contains(err.Error(), "being terminated")
	})
	step, wait := r.start(node, time.Hour)
	r.awaitProgress(step, "blocked by the deletion of namespace "+r.Namespace)
	soon := time.Now().Add(20 * time.Second)
	step.Move(soon, soon)
	if outputs := wait(); !strings.Contains(outputs, `"forced":1`) {
		t.Errorf("outputs: %s", outputs)
	}
}

func TestDrainOfAFullNodeLeavesDNSUntilLast(t *testing.T) {
	t.Parallel()
	r := newDrainRig(t, lab.New(t))
	node := r.Node(lab.NodeSpec{Cloud: lab.GCE})
	pods := r.Pods(108, lab.PodSpec{Node: node.Name, App: "web", StopTime: time.Second})
	pods = append(pods, r.Pod(lab.PodSpec{Node: node.Name, Grace: 300 * time.Second, StopTime: 3 * time.Second}))
	dns := r.Pod(lab.PodSpec{Node: node.Name, App: "dns", PriorityClass: "system-cluster-critical"})
	// One budget for them all makes the evictions conflict over its status.
	r.Allow(r.Budget("web"), 108)
	_, wait := r.start(node, 2*time.Minute)
	wait()
	last := r.Kubelet.Fate(dns).Signalled
	for _, pod := range pods {
		if fate := r.Kubelet.Fate(pod); fate.Grace < time.Second || fate.Grace > 2*time.Minute || fate.Signalled.After(last) {
			t.Errorf("%s: %+v, and DNS was signalled at %s", pod.Name, fate, last)
		}
	}
}

// BenchmarkDrainBudgetOpens times the way from the start of the write that opens a budget to the pod's SIGTERM.
func BenchmarkDrainBudgetOpens(b *testing.B) {
	r := newDrainRig(b, lab.New(b))
	node, budget := r.Node(lab.NodeSpec{}), r.Budget("api")
	var times []time.Duration
	for b.Loop() {
		pod := r.Pod(lab.PodSpec{Node: node.Name, App: "api"})
		step, wait := r.start(node, time.Hour)
		r.awaitProgress(step, "blocked by budget")
		opened := time.Now()
		r.Allow(budget, 1)
		wait()
		times = append(times, r.Kubelet.Fate(pod).Signalled.Sub(opened))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
}

// BenchmarkDrainStorm compares 100 drains at once with the same evictions sent bare, 64 at a time.
func BenchmarkDrainStorm(b *testing.B) {
	l := lab.New(b)
	nodes := l.Nodes(100, lab.NodeSpec{})
	fill := func() (pods []*corev1.Pod) {
		for _, node := range nodes {
			pods = append(pods, l.Pods(30, lab.PodSpec{Node: node.Name, StopTime: time.Second})...)
		}
		return pods
	}
	// Unlike the clock, the server's CPU time says much the same on a busy machine.
	serverCPU := func() time.Duration {
		usage, err := l.APIServer.Usage()
		lab.Check(b, err)
		return usage.CPU
	}
	for b.Loop() {
		bare, pods := newDrainRig(b, l), fill()
		began, cpu := time.Now(), serverCPU()
		var evictions errgroup.Group
		evictions.SetLimit(64)
		for _, pod := range pods {
			evictions.Go(func() error { return bare.client.Evict(b.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}) })
		}
		lab.Check(b, evictions.Wait())
		l.AwaitGone(pods...)
		floor, floorCPU := time.Since(began), serverCPU()-cpu

		r, pods := newDrainRig(b, l), fill()
		began, cpu = time.Now(), serverCPU()
		var waits []func() string
		for _, node := range nodes {
			_, wait := r.start(node, 2*time.Minute)
			waits = append(waits, wait)
		}
		for _, wait := range waits {
			wait()
		}
		took, tookCPU := time.Since(began), serverCPU()-cpu
		requests, err := l.Requests(r.user)
		lab.Check(b, err)
		b.ReportMetric(floor.Seconds(), "floor-s")
		b.ReportMetric(took.Seconds()/floor.Seconds(), "x-floor")
		b.ReportMetric(tookCPU.Seconds()/floorCPU.Seconds(), "x-floor-server-cpu")
		b.ReportMetric(float64(len(requests))/float64(len(pods)), "requests/pod")
	}
}
