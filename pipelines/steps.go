package pipelines

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
)

// validateTimeout keeps a plugin that hangs from holding up the load.
const validateTimeout = 10 * time.Second

// steps compiles a pipeline's ordinary and finally steps, which share their names.
func (l *loader) steps(ctx context.Context, p *pipeline) {
	ordinary := l.flatten(p.source.get("steps"), nil)
	sources := slices.Concat(ordinary, l.flatten(p.source.get("finally"), nil))
	if len(sources) > mostSteps {
		l.errorf(p.source.keyAt("steps"), "a pipeline may have %d steps at most, counting finally and included ones", mostSteps)
		return
	}
	p.stepSources = sources
	at := l.placement(p.Events)
	if p.vagueEvents {
		at.Events = engine.EventTypes()
	}
	known := len(l.config.Steps)
	steps := l.stepList(ctx, sources, view{steps: expr.Steps{}}, map[string]position{}, func(i int) *engine.Placement {
		at.Finally = i >= len(ordinary)
		return new(at)
	})
	for i := known; i < len(l.config.Steps); i++ {
		l.config.Steps[i].Pipeline = p.Name
	}
	p.Steps, p.Finally = slices.Clip(steps[:len(ordinary)]), steps[len(ordinary):]
}

// stepList compiles steps that see each other, and all that the outer view does. Their names are added to those taken.
func (l *loader) stepList(ctx context.Context, sources []object, outer view, taken map[string]position, placement func(int) *engine.Placement) []engine.Step {
	steps := make([]engine.Step, len(sources))
	for i, o := range sources {
		steps[i].Action = l.uses(o)
	}
	names, outputs := l.stepNames(sources, steps, taken), maps.Clone(outer.steps)
	for i, name := range names {
		if steps[i].Name = name; outputs != nil {
			outputs[name] = steps[i].Action.Outputs
		}
	}
	for i, o := range sources {
		at := placement(i)
		static := l.step(ctx, o, &steps[i], &view{steps: outputs, ahead: slices.Concat(names[i:], outer.ahead), pod: outer.pod}, at, taken)
		if at != nil {
			l.config.Steps = append(l.config.Steps, StaticStep{Name: names[i], Action: steps[i].Action, Settings: static})
		}
	}
	return steps
}

// podSteps compiles one list of a drain's steps for each pod, and returns their names.
func (l *loader) podSteps(ctx context.Context, list *node, drain *engine.Step, v view, at *engine.Placement, taken map[string]position) []string {
	const ofNode = engine.Drains | engine.Endless | engine.Destructive | engine.CompletesHook | engine.EditsNode
	names := []string{}
	sources := slices.DeleteFunc(slices.Clone(l.flatten(list, nil)), func(o object) bool {
		action := l.uses(o)
		if action.Traits.Has(ofNode) {
			l.errorf(o.at("uses"), "%s acts on the whole node, so it cannot be a step for each pod", action.Name)
		} else if o.boolean("background") {
			l.errorf(o.keyAt("background"), "background has no effect under eachPod, whose entries run side by side already")
		}
		return action.Traits.Has(ofNode)
	})
	if len(drain.EachPod)+len(sources) > mostSteps {
		l.errorf(list.At, "a drain may have %d steps for each pod at most, counting included ones", mostSteps)
		return names
	}
	v.pod = true
	for _, step := range l.stepList(ctx, sources, v, taken, func(int) *engine.Placement { return at }) {
		names, drain.EachPod = append(names, step.Name), append(drain.EachPod, step)
	}
	return names
}

func (l *loader) uses(o object) *engine.Action {
	name, known := o.text("uses")
	if !known {
		return unchecked(name, nil)
	}
	return l.action(strings.TrimSpace(name), o.at("uses"))
}

// stepNames settles the names that were given first, and numbers the repeats of the others.
func (l *loader) stepNames(sources []object, steps []engine.Step, taken map[string]position) []string {
	names := make([]string, len(sources))
	for i, o := range sources {
		if names[i] = o.name("name"); names[i] == "" {
			continue
		}
		switch first, repeated := taken[names[i]]; {
		case !repeated:
			taken[names[i]] = o.at("name")
		case first == o.at("name"):
			l.errorf(first, "the step %q is in one pipeline twice, but names must differ: leave the name out to have it numbered", names[i])
		default:
			l.errorf(o.at("name"), "the pipeline already has a step named %q, at %s", names[i], first)
		}
	}
	for i, o := range sources {
		if names[i] != "" {
			continue
		}
		names[i] = steps[i].Action.Name
		for count := 2; taken[names[i]] != (position{}); count++ {
			names[i] = fmt.Sprintf("%s-%d", steps[i].Action.Name, count)
		}
		if taken[names[i]] = o.at("uses"); len(names[i]) > longestName {
			l.errorf(o.at("uses"), "the step needs a name, since its action's is longer than %d bytes", longestName)
		}
	}
	return names
}

// step fills in a step whose action is set, and returns its static settings.
// It has no placement if it is in no pipeline.
func (l *loader) step(ctx context.Context, o object, step *engine.Step, v *view, at *engine.Placement, taken map[string]position) engine.Settings {
	step.If = expression(o, "if", v, expr.Condition)
	step.Timeout = o.duration("timeout")
	step.ContinueOnError, step.Background = o.boolean("continueOnError"), o.boolean("background")
	if retries, set := o.integer("retries"); retries < 0 {
		l.errorf(o.at("retries"), "retries cannot be negative; to retry until time is up, leave it out")
	} else if set {
		step.Retries = &retries
	}
	action := step.Action
	_, backgroundKnown := o.text("background")
	switch endless, finally := action.Traits.Has(engine.Endless), at != nil && at.Finally; {
	case endless && finally:
		l.errorf(o.at("uses"), "%s runs until it is stopped, so it cannot be a finally step", action.Name)
	case endless && !step.Background && backgroundKnown:
		l.errorf(o.at("uses"), "%s runs until it is stopped, so it needs background: true", action.Name)
	case action.Traits.Has(engine.NeedsPod) && !v.pod:
		l.errorf(o.at("uses"), "%s acts on one pod, so it belongs under a drain's eachPod", action.Name)
	case finally && step.Background:
		l.errorf(o.keyAt("background"), "background has no effect in finally, whose steps are independent already")
	}

	if v.background = step.Background; !strings.Contains(action.Name, "/") {
		v.nest = func(list *node) []string { return l.podSteps(ctx, list, step, *v, at, taken) }
	}
	s := l.settings(o.get("with"), o.at("uses"), action.Config, action.Name, v)
	if normal := s.normalize(); normal != nil {
		l.validate(ctx, s, action, normal)
		if action.Fit != nil && at != nil && !l.incomplete {
			at.Background = step.Background
			s.report(action.Fit(normal, *at))
		}
	}
	root, env := s.root, l.environmentOf(action.Name)
	step.With = func(scope engine.Scope) (engine.Settings, error) {
		settings, err := root.settings(action.Config, &scope)
		if env != nil {
			// A plugin may quote its own credentials in an error, a log line, a span or an output.
			settings.Secrets = append(settings.Secrets, env.known()...)
		}
		return settings, err
	}
	return s.static()
}

func (l *loader) validate(ctx context.Context, s *settings, action *engine.Action, normal json.RawMessage) {
	if plugin, _, _ := strings.Cut(action.Name, "/"); l.unopened[plugin] && plugin != action.Name || action.Validate == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, validateTimeout)
	defer cancel()
	err := action.Validate(ctx, normal)
	// A plugin that broke since it started must not keep nodes from being drained.
	if _, aboutSettings := errors.AsType[*engine.FieldError](err); err != nil && !aboutSettings &&
		!l.options.Validating && slices.Contains(l.config.PluginActions, action) {
		err = &engine.FieldError{Message: "checking the settings: " + err.Error(), Warning: true}
	}
	for _, fault := range engine.FieldErrors(err) {
		// A fault that names no setting may be about a stand-in. The run checks the real value.
		if fault.Path == "" && s.hasStandIn() {
			fault.Message, fault.Warning = fault.Message+" (checked without the values of its templates and unset variables)", true
		}
		s.report(&fault)
	}
}
