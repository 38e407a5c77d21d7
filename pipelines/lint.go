package pipelines

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// lint warns of what is valid, but unlikely to do what its author wants.
func (l *loader) lint(all []*pipeline) {
	sure := !l.incomplete && len(all) == len(l.pipelines)
	for i, p := range all {
		l.lintShadowed(p, all[:i])
		l.lintBeforeDrain(p)
		l.lintLateCordon(p)
		l.lintHook(p)
		if sure = sure && !p.vagueEvents; !p.vagueEvents && !l.incomplete {
			l.lintUnreachable(p)
		}
	}
	if sure {
		l.lintUnhandled(all)
	}
}

func (l *loader) lintShadowed(p *pipeline, earlier []*pipeline) {
	left := slices.Clone(p.Events)
	for _, first := range earlier {
		if first.NodeSelector != nil && first.selector != p.selector || first.If != nil && first.condition != p.condition {
			continue
		}
		var taken []engine.EventType
		left = slices.DeleteFunc(left, func(t engine.EventType) bool {
			if slices.Contains(first.Events, t) {
				taken = append(taken, t)
			}
			return slices.Contains(first.Events, t)
		})
		if len(taken) > 0 {
			l.warnf(p.source.at("name"), "the pipeline %q is shadowed for %s: %q, at %s, matches first; put the narrower one first",
				p.Name, strings.Join(eventNames(taken), ", "), first.Name, first.source.at("name"))
		}
	}
}

func (l *loader) lintUnreachable(p *pipeline) {
	sources := l.possibleSources()
	if len(sources) == 0 || slices.ContainsFunc(p.Events, func(t engine.EventType) bool { return emitted(sources, t) }) {
		return
	}
	l.warnf(p.source.at("events"), "the pipeline %q never runs: no source here emits %s", p.Name, strings.Join(eventNames(p.Events), " or "))
}

func (l *loader) lintUnhandled(all []*pipeline) {
	for _, source := range l.config.Sources {
		unhandled := slices.DeleteFunc(slices.Clone(source.Type.Events), func(t engine.EventType) bool {
			// The defaults see to the built-in types, and a source that takes whatever it is sent may never be sent one.
			return slices.Contains(engine.EventTypes(), t) && (l.addDefaults || source.Type.DeclaredEvents) || slices.ContainsFunc(all, func(p *pipeline) bool { return slices.Contains(p.Events, t) })
		})
		var at position
		if e := yamltree.Find(l.sources, source.Type.Name); e != nil {
			at = e.Key.At
		}
		if len(unhandled) > 0 {
			l.warnf(at, "no pipeline handles %s, which %s emits: such events are only logged and counted",
				strings.Join(eventNames(unhandled), ", "), source.Type.Name)
		}
	}
}

// spotNotice is the shortest warning that the sources give: two minutes on AWS, and 30 seconds elsewhere.
func (l *loader) spotNotice() time.Duration {
	for _, source := range l.possibleSources() {
		if name := source.Type.Name; name != "imds" && name != "sqs" && !source.Type.DeclaredEvents && slices.Contains(source.Type.Events, engine.SpotInterruption) {
			return 30 * time.Second
		}
	}
	return 2 * time.Minute
}

func (l *loader) lintBeforeDrain(p *pipeline) {
	drain := slices.IndexFunc(p.Steps, func(s engine.Step) bool { return s.Action.Traits.Has(engine.Drains) })
	spot := slices.Contains(p.Events, engine.SpotInterruption)
	// Where the provider can wait, a step that waits is a gate, and a fair thing to want.
	urgent := spot || slices.Contains(p.Events, engine.ScheduledMaintenance)
	notice, used := l.spotNotice(), time.Duration(0)
	for i, step := range p.Steps[:max(drain, 0)] {
		source, waits := p.stepSources[i], step.Action.Traits.Has(engine.Waits)
		_, known := l.actions[step.Action.Name]
		plugin, _, isPlugin := strings.Cut(step.Action.Name, "/")
		if step.Background || step.Action.Traits.Has(engine.EditsNode) || !known && !l.unopened[plugin] {
			continue
		}
		at := source.at("uses")
		if source.get("continueOnError") == nil && (urgent || isPlugin || !waits) {
			l.warnf(at, "if the step %q fails, the node is not drained: set continueOnError to true, or to false if that is what you want", step.Name)
		}
		if !spot || waits {
			continue
		}
		switch limit := cmp.Or(step.Timeout, step.Action.Timeout); {
		case limit == 0 && known:
			l.warnf(at, "the step %q could use up a spot notice of %s before the drain: give it a timeout, or set background: true", step.Name, notice)
		case used+limit > notice/2:
			l.warnf(at, "the step %q could put off the drain by %s of a spot notice of %s: shorten its timeout, or set background: true",
				step.Name, used+limit, notice)
		default:
			used += limit
		}
	}
}

func (l *loader) lintLateCordon(p *pipeline) {
	drain := slices.IndexFunc(p.Steps, func(s engine.Step) bool { return s.Action.Name == "drain" })
	closes := slices.IndexFunc(p.Steps, func(s engine.Step) bool { return s.Action.Name == "cordon" || s.Action.Name == "taint" })
	if drain >= 0 && closes > drain && p.Steps[closes].Action.Name == "cordon" {
		l.warnf(p.stepSources[closes].at("uses"), "the cordon comes after the drain, so evicted pods can be scheduled on the node again: put it first")
	}
}

func (l *loader) lintHook(p *pipeline) {
	hook := slices.IndexFunc(p.Events, func(t engine.EventType) bool { return t.Properties().Hook })
	// A plugin may do it.
	if hook < 0 || l.incomplete || slices.ContainsFunc(slices.Concat(p.Steps, p.Finally), func(s engine.Step) bool {
		return s.Action.Traits.Has(engine.CompletesHook) || l.actions[s.Action.Name] == nil || strings.Contains(s.Action.Name, "/")
	}) {
		return
	}
	l.warnf(p.source.at("events"), "no step completes the hook of %s, so each instance waits until that times out: end the steps with lifecycle.complete", p.Events[hook])
}
