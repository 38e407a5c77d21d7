package plancmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/actions/drain"
	"github.com/lastcall-dev/lastcall/actions/node"
	"github.com/lastcall-dev/lastcall/actions/wait"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/sources/imds"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

type leaky struct {
	Token string `json:"token" secret:"true"`
	Fail  bool   `json:"fail"`
}

// blab is an action whose plan repeats its secret everywhere.
var blab = engine.Define(engine.Definition[leaky, engine.None]{
	Name: "blab", Summary: "Talks.",
	Run: func(context.Context, *engine.Call, leaky) (engine.None, error) { return engine.None{}, nil },
	Plan: func(_ context.Context, _ *engine.Call, c leaky) (engine.Plan, error) {
		if c.Fail {
			return engine.Plan{}, errors.New("refused " + c.Token)
		}
		return engine.Plan{Summary: "\x1b[2Jsay " + c.Token, Details: []string{c.Token}, Warnings: []string{c.Token}, Data: fmt.Appendf(nil, "[%q]", c.Token)}, nil
	},
})

// plan runs the command in virtual time, on node a of a cluster that fill adds to.
func plan(t *testing.T, pipelines string, o options, fill func(*kubetest.Cluster)) (output string, cluster *kubetest.Cluster, err error) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	path := filepath.Join(t.TempDir(), "lastcall.yaml")
	if err := os.WriteFile(path, []byte("sources: {imds: {}}\npipelines: "+pipelines), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		cluster = kubetest.New()
		cluster.AddNode("a")
		cluster.AddPod("a", "web")
		if fill != nil {
			fill(cluster)
		}
		config := cluster.Config()
		handlers.ReadOnly(config)
		client, connectErr := kube.New(config)
		if connectErr != nil {
			t.Fatal(connectErr)
		}
		app := handlers.Prepare(&cli.App{Wire: func(d *deps.Deps) cli.Builtins {
			return cli.Builtins{Actions: []*engine.Action{node.Cordon(d), drain.New(d), wait.New(d), blab}, Sources: []*engine.SourceType{imds.New(d)}}
		}}, client, "default", "")
		var out strings.Builder
		o.config.Paths, o.selector = &[]string{path}, labels.Everything()
		err = run(t.Context(), app, o, &out)
		output = out.String()
	})
	return output, cluster, err
}

func spot(steps string) string {
	return "[{name: spot, events: [spot-interruption], steps: [" + steps + "]}]"
}

var onA = options{node: "a", request: sample.Request{Type: engine.SpotInterruption}}

func soleReplica(c *kubetest.Cluster, node, name string) {
	kubetest.Add(c, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: kubetest.Namespace, Name: name}, Status: appsv1.DeploymentStatus{ReadyReplicas: 1}})
	c.AddPod(node, name+"-x-1", kubetest.OwnedBy("ReplicaSet", name+"-x"), func(pod *corev1.Pod) { pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "x" })
}

func TestPlanSaysWhetherItFitsAndWhy(t *testing.T) {
	for name, c := range map[string]struct {
		pipelines string
		request   sample.Request
		fill      func(*kubetest.Cluster)
		fits      bool
		want      []string
	}{
		"earlier steps use up time": {
			pipelines: spot("{uses: wait, with: {duration: 20s}}, {uses: drain}"),
			fits:      true, want: []string{"take up to 50s of the 1m50s"},
		},
		"a background step does not": {
			pipelines: spot("{uses: wait, background: true, with: {duration: 20s}}, {uses: drain}"),
			fits:      true, want: []string{"take up to 30s"},
		},
		"a wait is stopped for the drain": {
			pipelines: spot("{uses: wait, with: {duration: 10m}}, {uses: drain}"),
			fits:      true, want: []string{"needs 10m", "to leave the drain its time"},
		},
		"a wait after the drain overruns": {
			pipelines: spot("{uses: drain}, {uses: wait, with: {duration: 5m}}"),
			want:      []string{"At risk", "step wait needs 5m, and would be stopped after 1m20s"},
		},
		"the drain's own timeout is too short": {
			pipelines: spot("{uses: drain, timeout: 10s}"),
			want:      []string{"At risk", "cut from 30s to 9s"},
		},
		"a condition skips a step": {
			pipelines: spot(`{uses: cordon}, {uses: drain, if: 'steps.cordon.outcome != "success"'}`),
			fits:      true, want: []string{"skipped: its condition is false"},
		},
		"a forced pod sets off the step that pages": {
			pipelines: spot(`{uses: drain}, {name: page, uses: wait, with: {duration: "{{ .steps.drain.outputs.total }}s"}, if: 'steps.drain.outputs.pods.exists(p, p.fate == "forced")'}`),
			fill: func(c *kubetest.Cluster) {
				c.AddPod("a", "db", kubetest.Annotated("karpenter.sh/do-not-disrupt", "true"))
			},
			want: []string{"would be forced", "Wait for 2s"},
		},
		"a later step reads outputs": {
			pipelines: spot(`{uses: drain}, {uses: blab, with: {token: "left-{{ .steps.drain.outputs.left }}"}, if: 'steps.drain.outputs.left == 0'}`),
			fits:      true,
		},
		"an earlier pipeline is passed over": {
			pipelines: "[{name: gpu, events: [spot-interruption], nodeSelector: gpu, steps: [{uses: cordon}]}, " + spot("{uses: drain}")[1:],
			fits:      true, want: []string{"Passed over    gpu:", "spot, the agent's first"},
		},
		"the effect decides": {
			pipelines: `[{name: m, events: [scheduled-maintenance], if: 'event.effect != "migrate"', steps: [{uses: drain}]}]`,
			request:   sample.Request{Type: engine.ScheduledMaintenance, Effect: engine.EffectMigrate},
			want:      []string{"Not handled", "would only be logged"},
		},
		"no source emits the event": {
			pipelines: "[{name: old, events: [node-expiry], steps: [{uses: drain}]}]",
			request:   sample.Request{Type: engine.NodeExpiry},
			want:      []string{"Not handled", "only a drill"},
		},
		"startBefore shortens the window": {
			pipelines: "[{name: m, events: [scheduled-maintenance], startBefore: 20s, steps: [{uses: drain}]}]",
			request:   sample.Request{Type: engine.ScheduledMaintenance, Deadline: new(time.Hour)},
			want:      []string{"would wait 59m40s", "1 grace period would be cut"},
		},
		"a Deployment goes down in time": {
			pipelines: spot("{uses: drain}"),
			fill:      func(c *kubetest.Cluster) { soleReplica(c, "a", "api") },
			fits:      true, want: []string{"1 workload would go down: default/api"},
		},
		"the pods cannot be read": {
			pipelines: spot("{uses: drain}"),
			fill:      func(c *kubetest.Cluster) { c.Fail("list pods", kubetest.Status(403)) },
			want:      []string{"Cannot tell", "listing the pods of node a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := onA
			if c.request.Type != "" {
				o.request = c.request
			}
			out, _, err := plan(t, c.pipelines, o, c.fill)
			if c.fits && err != nil || !c.fits && !errors.Is(err, cli.ErrReported) {
				t.Errorf("got %v, and fits should be %t:\n%s", err, c.fits, out)
			}
			for _, text := range c.want {
				if !strings.Contains(out, text) {
					t.Errorf("no %q in:\n%s", text, out)
				}
			}
		})
	}
}

func TestPlanShowsNoSecretAndNoEscape(t *testing.T) {
	for _, format := range []cli.Output{"text", "json"} {
		o := onA
		o.output = format
		out, _, _ := plan(t, spot("{uses: blab, with: {token: hunter22}}, {uses: blab, with: {token: hunter22, fail: true}}"), o, nil)
		if strings.Contains(out, "hunter22") || strings.Contains(out, "\x1b") || !strings.Contains(out, "say [hidden]") || !strings.Contains(out, "refused [hidden]") {
			t.Errorf("%s:\n%s", format, out)
		}
	}
}

func TestMistypedNodeGetsASuggestion(t *testing.T) {
	o := onA
	o.node = "worker-l"
	_, _, err := plan(t, spot("{uses: drain}"), o, func(c *kubetest.Cluster) { c.AddNode("worker-1") })
	if err == nil || !strings.Contains(err.Error(), `did you mean "worker-1"`) {
		t.Errorf("got %v", err)
	}
}

func TestRankingHundredsOfNodesReadsEachSharedListOnce(t *testing.T) {
	const calm = 300
	o := onA
	o.node = ""
	out, cluster, err := plan(t, spot("{uses: blab, with: {fail: true}}, {uses: drain}"), o, func(c *kubetest.Cluster) {
		for i := range calm {
			c.AddPod(c.AddNode(fmt.Sprint("calm-", i)).Name, fmt.Sprint("web-", i), kubetest.Grace(time.Second))
		}
		c.AddPod(c.AddNode("blocked").Name, "db")
		c.AddBudget("db", 0)
		c.AddPod(c.AddNode("cut").Name, "slow", kubetest.Grace(time.Hour))
		soleReplica(c, c.AddNode("down").Name, "api")
	})
	var first []string
	for _, row := range strings.Split(out, "\n")[3:7] {
		first = append(first, strings.Join(strings.Fields(row)[:2], " "))
	}
	if got, want := strings.Join(first, ", "), "blocked at-risk, cut at-risk, down fits, a fits"; got != want || !errors.Is(err, cli.ErrReported) {
		t.Errorf("the ranking begins %q (%v), want %q", got, err, want)
	}
	if !strings.HasSuffix(out, "304 nodes: 2 at-risk, 302 fits\n") {
		t.Errorf("it ends %q", out[len(out)-100:])
	}
	if budgets, pods := len(cluster.Requests("list poddisruptionbudgets")), len(cluster.Requests("list pods")); budgets != 1 || pods != 1 {
		t.Errorf("%d lists of budgets and %d of pods, want one of each", budgets, pods)
	}
}
