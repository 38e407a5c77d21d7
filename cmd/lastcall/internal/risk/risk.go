// Package risk says what the loss of any one node would do to each workload, by the drain's own forecast.
package risk

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// Permissions are what a controller needs for the metric. The ConfigMaps of its own namespace have the agents' pipelines.
var Permissions = slices.Concat(cluster.DirectRoutePermissions, []engine.Permission{
	kube.Allow("pods", "list"), kube.Allow("poddisruptionbudgets.policy", "list"), kube.Allow("endpointslices.discovery.k8s.io", "list"),
	kube.Allow("services", "list"), kube.Allow("apiservices.apiregistration.k8s.io", "list"),
	kube.Allow("mutatingwebhookconfigurations.admissionregistration.k8s.io", "list"),
	kube.Allow("deployments.apps", "get"), kube.Allow("replicasets.apps", "get"), kube.Allow("rollouts.argoproj.io", "get"), kube.Allow("persistentvolumeclaims", "get"),
	{API: "Kubernetes", Resource: "configmaps", Verbs: []string{"list"}, NamespaceFrom: "namespace"},
})

// Verdict is what would happen to a workload.
type Verdict string

// The verdicts.
const (
	Down          Verdict = "down"
	WorkLost      Verdict = "work-lost"
	Forced        Verdict = "forced"
	CutShort      Verdict = "cut-short"
	DropsRequests Verdict = "drops-requests"
	Safe          Verdict = "safe"
)

// Verdicts has them from worst to best.
var Verdicts = []Verdict{Down, WorkLost, Forced, CutShort, DropsRequests, Safe}

func (v Verdict) compare(other Verdict) int {
	return cmp.Compare(slices.Index(Verdicts, v), slices.Index(Verdicts, other))
}

// Report has the workloads, the worst first.
type Report struct {
	Event         engine.EventType `json:"event"`
	Configuration string           `json:"configuration"`
	// Nodes counts those that were judged. Unhandled has the others, by the reason.
	Nodes     int                 `json:"nodes"`
	Unhandled map[string][]string `json:"unhandled"`
	Workloads []*Workload         `json:"workloads"`
}

// Workload has the verdict of its worst finding.
type Workload struct {
	kube.Workload
	Verdict  Verdict   `json:"verdict"`
	Findings []Finding `json:"findings"`
}

// Finding is one way in which a workload would be hurt.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	// Why speaks of the first of the Nodes.
	Why   string   `json:"why"`
	Nodes []string `json:"nodes"`
	// Advice says what to change. Commands do that, where a command can.
	Advice   string   `json:"advice"`
	Commands []string `json:"commands,omitempty"`

	// cause tells a workload's findings apart.
	cause string
}

type assessment struct {
	app     *cli.App
	found   []*handlers.Handler
	request sample.Request
	// forecast is copied for each node.
	forecast sim.Forecast

	mu        sync.Mutex
	workloads map[kube.Workload]*Workload
	report    Report
}

// Assess judges each node on its own, as if it alone got the notice now. The forecast is a [handlers.ClusterForecast].
func Assess(ctx context.Context, app *cli.App, found []*handlers.Handler, request sample.Request, forecast sim.Forecast, nodes []*corev1.Node) (*Report, error) {
	err := handlers.Check(found, &request)
	if err != nil {
		return nil, err
	}
	a := &assessment{
		app: app, found: found, request: request, forecast: forecast, workloads: map[kube.Workload]*Workload{},
		report: Report{Event: request.Type, Configuration: handlers.Origins(found), Unhandled: map[string][]string{}},
	}
	// Each step of a preview has only a short time.
	if _, err := a.forecast.Read(ctx); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	// A goroutine for each node would spend its time growing its stack.
	const workers = 8
	for some := range slices.Chunk(nodes, len(nodes)/workers+1) {
		group.Go(func() error { return a.assessEach(ctx, some) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return a.sorted(), nil
}

func (a *assessment) assessEach(ctx context.Context, nodes []*corev1.Node) error {
	for _, node := range nodes {
		if err := cmp.Or(ctx.Err(), a.assess(ctx, node)); err != nil {
			return err
		}
	}
	return nil
}

func (a *assessment) assess(ctx context.Context, node *corev1.Node) error {
	m := handlers.Choose(a.found, a.app.Sources, a.request, node)
	if len(m.Obstacles) > 0 {
		a.unhandled(node.Name, m.Obstacles[0])
		return nil
	}
	forecast, drains := new(a.forecast), false
	// The runtime may keep a step's context in a stopped timer for minutes, and with it all the cluster's pods.
	defer func() { *forecast = sim.Forecast{} }()
	for _, step := range m.Pipeline.Preview(sim.NewContext(ctx, forecast), m.Event, record.NodeOf(node), handlers.TakesTime).Steps {
		if step.Action.Name != "drain" && step.Action.Name != "drain.assist" || step.Skipped != "" {
			continue
		}
		if step.Err != nil {
			return fmt.Errorf("forecasting step %s of pipeline %s on node %s: %w", step.Name, m.Pipeline.Name, node.Name, step.Err)
		}
		drains = true
	}
	if !drains {
		a.unhandled(node.Name, "pipeline "+m.Pipeline.Name+" has no drain for this node")
		return nil
	}
	a.add(node.Name, judge(forecast))
	return nil
}

func (a *assessment) unhandled(node, why string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Unhandled[why] = append(a.report.Unhandled[why], node)
}

func (a *assessment) add(node string, judged map[kube.Workload][]Finding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Nodes++
	for key, findings := range judged {
		w := a.workloads[key]
		if w == nil {
			w = &Workload{Workload: key, Verdict: Safe, Findings: []Finding{}}
			a.workloads[key] = w
		}
		for _, f := range findings {
			i := slices.IndexFunc(w.Findings, func(other Finding) bool { return other.cause == f.cause })
			switch {
			case i < 0:
				f.Nodes = []string{node}
				w.Findings = append(w.Findings, f)
			case node < w.Findings[i].Nodes[0]:
				f.Nodes = append(w.Findings[i].Nodes, w.Findings[i].Nodes[0])
				f.Nodes[0], w.Findings[i] = node, f
			case !slices.Contains(w.Findings[i].Nodes, node):
				w.Findings[i].Nodes = append(w.Findings[i].Nodes, node)
			}
		}
	}
}

func (a *assessment) sorted() *Report {
	for _, nodes := range a.report.Unhandled {
		slices.Sort(nodes)
	}
	for _, w := range a.workloads {
		slices.SortFunc(w.Findings, func(a, b Finding) int { return cmp.Or(a.Verdict.compare(b.Verdict), strings.Compare(a.cause, b.cause)) })
		for _, f := range w.Findings {
			slices.Sort(f.Nodes)
			w.Verdict = w.Findings[0].Verdict
		}
	}
	a.report.Workloads = slices.AppendSeq([]*Workload{}, maps.Values(a.workloads))
	slices.SortFunc(a.report.Workloads, func(a, b *Workload) int {
		return cmp.Or(a.Verdict.compare(b.Verdict), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	return &a.report
}
