package lifecycle

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// Resolver returns the function with which the engine learns what an AWS notice
// does not say: a lifecycle event's hard deadline, and the instance's group for
// a pipeline that limits concurrency. For any other event it makes no call.
func Resolver(d *deps.Deps) func(ctx context.Context, event engine.Event, pipeline *engine.Pipeline) (engine.Event, error) {
	return func(ctx context.Context, event engine.Event, pipeline *engine.Pipeline) (engine.Event, error) {
		if hookless(event) == "" {
			return resolveHooks(ctx, d, event, pipeline)
		}
		if event.Provider != awsx.Provider || pipeline.Concurrency == nil || event.Group != "" {
			return event, nil
		}
		region, err := d.AWS.In(ctx, event.Region)
		if err == nil {
			event.Group, err = region.Groups.Of(ctx, event.InstanceID)
		}
		return event, err
	}
}

func resolveHooks(ctx context.Context, d *deps.Deps, event engine.Event, pipeline *engine.Pipeline) (engine.Event, error) {
	settings, beats := settingsOf(pipeline, heartbeatName, event)
	if !beats {
		settings, _ = settingsOf(pipeline, completeName, event)
	}
	w, err := findHooks(ctx, d, event, settings.names(d))
	if err != nil || w.group == "" {
		return event, err
	}
	event.Group, event.Attributes = w.group, maps.Clone(event.Attributes)
	if event.Attributes == nil {
		event.Attributes = map[string]string{}
	}
	event.Attributes[awsx.AttrGroup] = w.group
	if len(w.ours) == 1 && event.Attributes[awsx.AttrHook] == "" {
		event.Attributes[awsx.AttrHook] = w.ours[0].Name
	}

	// Hooks that are not ours get no heartbeat, but still hold the instance for a while.
	hooks := w.ours
	if len(hooks) == 0 {
		hooks, beats = w.all, false
	}
	var holds []time.Duration
	for _, hook := range hooks {
		if hook.HeartbeatTimeout == 0 {
			return event, fmt.Errorf("group %s does not list its lifecycle hook %s", w.group, hook.Name)
		}
		holds = append(holds, settings.hold(hook, beats))
	}
	if len(holds) > 0 {
		event.Deadline = noticed(event, time.Now()).Add(slices.Min(holds))
	}
	return event, nil
}

// hold is how long after the notice the hook is sure to keep the instance.
func (c heartbeatConfig) hold(hook awsx.Hook, beats bool) time.Duration {
	switch {
	case !beats:
		return hook.HeartbeatTimeout
	case c.Until == 0:
		return hook.GlobalTimeout
	}
	interval, _ := c.intervalFor("", hook)
	return min(max(c.Until-interval, 0)+hook.HeartbeatTimeout, hook.GlobalTimeout)
}

// settingsOf reads the first step that uses an action. Settings that cannot be
// rendered from the event alone count as unset.
func settingsOf(pipeline *engine.Pipeline, action string, event engine.Event) (c heartbeatConfig, found bool) {
	for _, step := range slices.Concat(pipeline.Steps, pipeline.Finally) {
		if step.Action == nil || step.Action.Name != action {
			continue
		}
		if step.With == nil {
			return c, true
		}
		var normalized struct {
			Interval, Until string
			hookChoice
		}
		if settings, err := step.With(engine.Scope{Event: event}); err == nil && json.Unmarshal(settings.JSON, &normalized) == nil {
			c.hookChoice = normalized.hookChoice
			// An absent duration fails to parse, and so stays zero.
			c.Interval, _ = time.ParseDuration(normalized.Interval)
			c.Until, _ = time.ParseDuration(normalized.Until)
		}
		return c, true
	}
	return c, false
}
