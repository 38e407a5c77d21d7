package pipelines

import (
	"context"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// stepGroup is a group with its own includes written out.
type stepGroup struct {
	steps []object
	used  bool
}

// flatten replaces each include with its group's steps. It stops just past
// the most that a pipeline may have, so groups cannot multiply without end.
func (l *loader) flatten(list *node, within []string) []object {
	var steps []object
	for _, n := range list.List() {
		if len(steps) > mostSteps {
			return steps[:mostSteps+1]
		}
		if n.Kind == yamltree.Scalar && !n.Refused {
			l.errorf(n.At, `a step has keys, as in "- uses: cordon", with a space after the colon`)
			continue
		}
		l.checkMisplacedSettings(n)
		o := l.object(n, stepKeys, "a step")
		switch {
		case o.get("include") != nil:
			steps = append(steps, l.include(o, within)...)
		case o.get("uses") != nil:
			steps = append(steps, o)
		case n.Kind == yamltree.Mapping:
			l.errorf(n.At, `a step needs "uses", naming an action, or "include", naming a step group`)
		}
	}
	return steps
}

// checkMisplacedSettings catches an action's settings that are indented as if they were the step's.
func (l *loader) checkMisplacedSettings(step *node) {
	uses := yamltree.Find(step.Entries, "uses")
	if uses == nil || l.actions[uses.Value.Text] == nil {
		return
	}
	action := l.actions[uses.Value.Text]
	step.Entries = slices.DeleteFunc(step.Entries, func(e entry) bool {
		misplaced := stepKeys.Member(e.Key.Text).Kind == "" && action.Config.Member(e.Key.Text).Kind != ""
		if misplaced {
			l.errorf(e.Key.At, `%q is a setting of %s: indent it under "with"`, e.Key.Text, action.Name)
		}
		return misplaced
	})
}

func (l *loader) include(o object, within []string) []object {
	for key := range o.entries {
		if key != "include" && o.get(key) != nil {
			l.errorf(o.keyAt(key), "%q has no effect beside include: set it on the group's own steps", key)
		}
	}
	name, known := o.text("include")
	switch {
	case slices.Contains(within, name):
		cycle := slices.Concat(within[slices.Index(within, name):], []string{name})
		l.errorf(o.at("include"), "step groups include each other without end: %s", strings.Join(cycle, " includes "))
	case len(within) > deepestInclude:
		l.errorf(o.at("include"), "step groups are nested more than %d deep", deepestInclude)
	case yamltree.Find(l.groups, name) != nil:
		group := l.group(name, within)
		group.used = true
		return group.steps
	case known && !l.incomplete:
		var names []string
		for _, e := range l.groups {
			names = append(names, e.Key.Text)
		}
		l.errorf(o.at("include"), "no step group %q is defined under stepGroups%s", name, humanize.Hint(name, names))
	}
	return nil
}

func (l *loader) group(name string, within []string) *stepGroup {
	if l.expanded[name] == nil {
		steps := l.flatten(yamltree.Find(l.groups, name).Value, slices.Concat(within, []string{name}))
		l.expanded[name] = &stepGroup{steps: steps}
	}
	return l.expanded[name]
}

// checkUnusedGroups checks the steps that no pipeline led to, as far as they can be by themselves.
func (l *loader) checkUnusedGroups(ctx context.Context) {
	for _, e := range l.groups {
		l.group(e.Key.Text, nil)
	}
	for _, e := range l.groups {
		group := l.expanded[e.Key.Text]
		if group.used {
			continue
		}
		// In the chart, the other role may.
		if !l.incomplete && l.options.Chart == "" {
			l.warnf(e.Key.At, "no pipeline includes the step group %q", e.Key.Text)
		}
		for _, o := range group.steps {
			l.step(ctx, o, &engine.Step{Action: l.uses(o)}, &view{pod: true}, nil, map[string]position{})
		}
	}
}

// deepestInclude bounds how deep step groups may include one another.
const deepestInclude = 64
