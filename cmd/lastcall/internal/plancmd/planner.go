package plancmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// askTimeout bounds a question to a cloud.
const askTimeout = 30 * time.Second

type planner struct {
	app      *cli.App
	handlers []*handlers.Handler
	request  sample.Request
	// timingOnly leaves out the steps that would ask a cloud or a plugin about each of many nodes.
	timingOnly bool
	limits     limits
}

func newPlanner(app *cli.App, found []*handlers.Handler, request sample.Request) (*planner, error) {
	if err := handlers.Check(found, &request); err != nil {
		return nil, err
	}
	for _, h := range found {
		// Opening a source tells the actions its settings, such as which hooks are ours.
		for _, source := range h.Sources {
			if _, err := source.Type.Open(source.Settings); err != nil && !handlers.Unresolved(source.Settings) && !handlers.Absent(source) {
				return nil, fmt.Errorf("setting up source %s: %w", source.Type.Name, err)
			}
		}
	}
	return &planner{app: app, handlers: found, request: request}, nil
}

func (p *planner) plan(ctx context.Context, node *corev1.Node, forecast *sim.Forecast) *report {
	r := &report{Node: node.Name, Verdict: fits, Reasons: []string{}, Passed: []engine.Mismatch{}, Notes: []string{}, Steps: []stepPlan{}, drained: result.NewForecast()}
	m := handlers.Choose(p.handlers, p.app.Sources, p.request, node)
	h, pipeline := m.Handler, m.Pipeline
	r.Event, r.Passed = m.Event, append(r.Passed, m.Passed...)
	for _, obstacle := range m.Obstacles {
		r.object(unhandled, obstacle)
	}
	if pipeline == nil {
		r.Configuration = handlers.Origins(p.handlers)
		return r
	}
	r.Configuration, r.Role, r.Pipeline = h.Origin, h.Role, pipeline.Name
	p.resolve(ctx, r, pipeline)
	if r.remark(h, node, pipeline); !p.timingOnly {
		p.compare(ctx, r, h, node)
	}
	r.add(h, pipeline.Preview(sim.NewContext(ctx, forecast), r.Event, record.NodeOf(node), func(step *engine.Step, finally bool) bool {
		return !p.timingOnly || handlers.TakesTime(step, finally)
	}), pipeline)
	if forecast.Expected != nil {
		r.drained.Down = sim.Names(forecast.Expected.Down)
	}
	p.limits.remark(r, h, pipeline)
	return r
}

// compare notes where what would really run may not be what is planned.
func (p *planner) compare(ctx context.Context, r *report, h *handlers.Handler, node *corev1.Node) {
	running, _ := h.Ask(ctx, p.app.Deps.Kube) // doctor says why no pod answers
	if len(running.Differ) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("This is not the configuration in use in %s; lastcall doctor says more.", humanize.Some(running.Differ, 3)))
	}
	others := slices.DeleteFunc(slices.Clone(p.handlers), func(other *handlers.Handler) bool { return other == h })
	if rival := handlers.Choose(others, p.app.Sources, p.request, node); len(rival.Obstacles) == 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("The %s's pipeline %s matches too. The first to see the notice runs it, which is usually the agent.", rival.Handler.Role, rival.Pipeline.Name))
	}
}

// resolve looks up a hook's deadline and the instance's group, as a run would.
func (p *planner) resolve(ctx context.Context, r *report, pipeline *engine.Pipeline) {
	needed := r.Event.Type.Properties().Hook && p.request.Deadline == nil
	if p.app.Resolve == nil || p.timingOnly && !needed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	found, err := p.app.Resolve(ctx, r.Event, pipeline)
	switch {
	case err != nil && needed:
		r.object(unknown, fmt.Sprintf("the lifecycle hook's deadline could not be looked up (--deadline stands in for it): %v", err))
	case err != nil:
		r.Notes = append(r.Notes, fmt.Sprintf("The instance's group could not be looked up: %v", err))
	case needed:
		r.Event = found
	default:
		r.Event.Group, r.Event.Attributes = found.Group, found.Attributes
	}
}

// remark notes what bears on the run besides its steps.
func (r *report) remark(h *handlers.Handler, node *corev1.Node, pipeline *engine.Pipeline) {
	if h.PluginFaults != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("Plugins are left out: %v", h.PluginFaults))
	}
	if c := pipeline.Concurrency; c != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("The run may first wait for a slot: the limit is %s at a time.", humanize.Count(c.Limit, "node")))
	}
	stored, _ := record.Read(node) // a handler takes a record that cannot be read for empty, too
	for _, run := range stored.Runs {
		if run.Live() && run.Event.Type == r.Event.Type && !run.Event.Drill {
			r.Notes = append(r.Notes, fmt.Sprintf("The node has a %s event already, and another notice would join its run.", run.Event.Type))
		}
	}
}
