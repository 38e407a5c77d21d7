package riskcmd

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// The test on real nodes has the usual kinds of workload.
func TestRiskSaysWhyAndWhatToChange(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	db := func(c *kubetest.Cluster, edits ...func(*corev1.Pod)) {
		for _, node := range []string{"a", "b"} {
			c.AddPod(node, "db-"+node, append(edits, kubetest.App("db"), kubetest.OwnedBy("StatefulSet", "db"))...)
		}
	}
	jobs := func(c *kubetest.Cluster, name string, took time.Duration) {
		c.AddPod("a", name+"-2-x", kubetest.OwnedBy("Job", name+"-2"), func(p *corev1.Pod) { p.Status.StartTime = new(metav1.Now()) })
		c.AddPod("b", name+"-1-x", kubetest.OwnedBy("Job", name+"-1"), func(p *corev1.Pod) {
			p.Status.Phase, p.Status.StartTime = corev1.PodSucceeded, new(metav1.NewTime(time.Now().Add(-took)))
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}}}}
		})
	}
	for name, c := range map[string]struct {
		pipeline string
		fill     func(*kubetest.Cluster)
		want     []string
	}{
		"a DaemonSet stays with its node": {
			"steps: [{uses: drain}]", func(c *kubetest.Cluster) { c.AddPod("a", "logs", kubetest.OwnedBy("DaemonSet", "logs")) }, []string{"0 workloads"},
		},
		"the drain's own timeout cuts the grace period": {
			"steps: [{uses: webhook, with: {url: 'http://127.0.0.1:1'}}, {uses: drain, timeout: 40s}]", func(c *kubetest.Cluster) { db(c, kubetest.Grace(time.Minute)) },
			[]string{"cut-short: it wants 1m to stop, and would get 38s (a, b)", "Have it stop within 37s"},
		},
		"a pod that is never forced gets no SIGTERM": {
			"steps: [{uses: drain, with: {force: never}}]", func(c *kubetest.Cluster) { db(c); c.AddBudget("db", 0) }, []string{"cut-short: the budget db", "no SIGTERM"},
		},
		"nor does one that is skipped": {
			"steps: [{uses: drain, with: {skip: [{selector: app=db}]}}]", func(c *kubetest.Cluster) { db(c) }, []string{"cut-short: the drain skips its pods"},
		},
		"a later drain takes what the first skips": {
			"steps: [{uses: drain, with: {skip: [{selector: app=db}]}}, {uses: drain}]", func(c *kubetest.Cluster) { db(c) }, []string{"1 workload: 1 safe"},
		},
		"an owner's name stays one word": {
			"steps: [{uses: drain}]", func(c *kubetest.Cluster) {
				for _, name := range []string{"x", "y"} {
					c.AddPod("a", name, kubetest.App("db"), kubetest.OwnedBy("StatefulSet", "a'; rm -r b"))
				}
			},
			[]string{`create pdb 'a'\''; rm -r b' --selector=app=db`},
		},
		"a custom owner gets advice in words": {
			"steps: [{uses: drain}]", func(c *kubetest.Cluster) { c.AddPod("a", "x", kubetest.OwnedBy("Broker", "events")) }, []string{"Broker/events in default", "down:", "Run a second replica"},
		},
		"a Job is safe if its last run fits the notice": {
			"steps: [{uses: drain}]", func(c *kubetest.Cluster) { jobs(c, "report", time.Minute); jobs(c, "backup", time.Hour) }, []string{"Job/backup-2", "1 work-lost, 1 safe"},
		},
		"nodes that nothing drains are named": {
			"steps: [{uses: cordon}]", func(c *kubetest.Cluster) { db(c) }, []string{"Not judged: a, b: pipeline spot has no drain"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "lastcall.yaml")
			if err := os.WriteFile(path, []byte("sources: {imds: {}}\npipelines: [{name: spot, events: [spot-interruption], "+c.pipeline+"}]"), 0o600); err != nil {
				t.Fatal(err)
			}
			synctest.Test(t, func(t *testing.T) {
				cluster := kubetest.New()
				nodes := []*corev1.Node{cluster.AddNode("b"), cluster.AddNode("a")}
				c.fill(cluster)
				app := handlers.Prepare(&cli.App{Wire: builtin.Wire}, cluster.Client(), "default", "")
				report, err := assess(t.Context(), app, handlers.Options{Paths: &[]string{path}}, sample.Request{Type: engine.SpotInterruption}, handlers.ClusterForecast(t.Context(), app.Deps.Kube, sim.OutcomeOnly), nodes)
				if err != nil {
					t.Fatal(err)
				}
				var out strings.Builder
				printReport(&out, report)
				for _, want := range c.want {
					if !strings.Contains(out.String(), want) {
						t.Errorf("no %q in:\n%s", want, out.String())
					}
				}
			})
		})
	}
}

// A controller works the metric out again and again, and the runtime may keep a step's context in a stopped timer.
func TestSnapshotIsFreedAlthoughAStepsContextIsKept(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	path := filepath.Join(t.TempDir(), "lastcall.yaml")
	if err := os.WriteFile(path, []byte("sources: {imds: {}}\npipelines: [{name: spot, events: [spot-interruption], steps: [{uses: drain}]}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		fake := kubetest.New()
		nodes := []*corev1.Node{fake.AddNode("a")}
		fake.AddPod("a", "web")
		app := handlers.Prepare(&cli.App{Wire: builtin.Wire}, fake.Client(), "default", "")
		var kept context.Context
		var snapshot weak.Pointer[sim.Snapshot]
		forecast := sim.Forecast{Read: func(ctx context.Context) (*sim.Snapshot, error) {
			s, err := cluster.ReadAll(ctx, app.Deps.Kube)
			kept, snapshot = ctx, weak.Make(s)
			return s, err
		}}
		if _, err := assess(t.Context(), app, handlers.Options{Paths: &[]string{path}}, sample.Request{Type: engine.SpotInterruption}, forecast, nodes); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		runtime.GC()
		if snapshot.Value() != nil {
			t.Error("the snapshot is still in memory")
		}
		if sim.FromContext(kept) == nil {
			t.Error("the context that was kept is not a step's")
		}
	})
}
