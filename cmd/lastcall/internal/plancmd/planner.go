package plancmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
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
}

func newPlanner(app *cli.App, found []*handlers.Handler, request sample.Request) (*planner, error) {
	for _, h := range found {
		if err := h.Diagnostics.Err(); err != nil {
			return nil, fmt.Errorf("%s cannot be used:\n%w", h.Origin, err)
		}
		// Opening a source tells the actions its settings, such as which hooks are ours.
		for _, source := range h.Sources {
			if _, err := source.Type.Open(source.Settings); err != nil && !handlers.Unresolved(source.Settings) && !handlers.Absent(source) {
				return nil, fmt.Errorf("setting up source %s: %w", source.Type.Name, err)
			}
		}
	}
	declared := handlers.Declared(found)
	request.Effect = cmp.Or(request.Effect, declared[request.Type])
	return &planner{app: app, handlers: found, request: request}, sample.CheckType(request.Type, slices.Collect(maps.Keys(declared))...)
}

func (p *planner) origin() string {
	var origins []string
	for _, h := range p.handlers {
		origins = append(origins, h.Origin)
	}
	return strings.Join(origins, " and ")
}

func (p *planner) plan(ctx context.Context, node *corev1.Node) *report {
	r := &report{Node: node.Name, Verdict: fits, Reasons: []string{}, Passed: []engine.Mismatch{}, Notes: []string{}, Steps: []stepPlan{}}
	h, pipeline := p.match(r, node)
	if pipeline == nil {
		r.Configuration = p.origin()
		r.object(unhandled, fmt.Sprintf("no pipeline handles this %s event, so it would only be logged", p.request.Type))
		return r
	}
	r.Configuration, r.Role, r.Pipeline = h.Origin, h.Role, pipeline.Name
	p.resolve(ctx, r, pipeline)
	r.remark(h, node, pipeline)
	r.add(h, pipeline.Preview(ctx, r.Event, record.NodeOf(node), func(step *engine.Step, finally bool) bool {
		return !p.timingOnly || !finally && (step.Action.Traits.Has(engine.Drains) || step.Action.Name == "wait")
	}), pipeline)
	return r
}

// match finds the pipeline, among the handlers that would hear of the event if any would.
func (p *planner) match(r *report, node *corev1.Node) (*handlers.Handler, *engine.Pipeline) {
	candidates := slices.DeleteFunc(slices.Clone(p.handlers), func(h *handlers.Handler) bool {
		source, emits := h.Source(p.request.Type)
		return !emits || !handlers.Watches(source, node)
	})
	deaf := len(candidates) == 0
	if deaf {
		candidates = p.handlers
	}
	// A controller stands in for an agent that is not there.
	if i := slices.IndexFunc(candidates, func(h *handlers.Handler) bool { return h.Installed.Covers(node) }); i > 0 {
		candidates = slices.Concat(candidates[i:], candidates[:i])
	}
	for _, h := range candidates {
		source, _ := h.Source(p.request.Type)
		r.Event = p.request.Event(p.app.Sources, node, source, time.Now())
		pipeline, passed := engine.Match(h.Pipelines, engine.Scope{Event: r.Event, Node: record.NodeOf(node)})
		if r.Passed = append(r.Passed, passed...); pipeline == nil {
			continue
		}
		if deaf && len(h.Sources) > 0 {
			r.object(unhandled, fmt.Sprintf("no source reports %s events for this node, so only a drill would run the pipeline", r.Event.Type))
		}
		return h, pipeline
	}
	return nil, nil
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
	if !h.Installed.Covers(node) {
		r.object(unhandled, fmt.Sprintf("the %s has no pod that would hear of this node's events", h.Role))
	}
	if h.Args.DryRun {
		r.object(unhandled, fmt.Sprintf("the %s runs with --dry-run, so it would only log these steps", h.Role))
	}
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
