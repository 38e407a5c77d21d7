package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

const (
	heartbeatName   = "lifecycle.heartbeat"
	longestInterval = 5 * time.Minute
	// shortestTimeout is the least that Auto Scaling allows, and is assumed of a hook that cannot be read.
	shortestTimeout = 30 * time.Second
	// retryRoom is the least time that an interval must leave for trying a failed heartbeat again.
	retryRoom = 10 * time.Second
	// beatTimeout keeps a dead connection from using up that room.
	beatTimeout = 4 * time.Second
	// tracedCalls keeps a wait of two days from filling the trace.
	tracedCalls = 20
)

type heartbeatConfig struct {
	Interval time.Duration `json:"interval" doc:"The time between heartbeats. The default is a third of the hook's heartbeat timeout, and at most 5 minutes. One that is too long for the hook gets a warning, and the default is used."`
	Until    time.Duration `json:"until" doc:"Send no heartbeat later than this after the notice, so that the hook times out. The default is to go on until the hook is completed or reaches its global timeout."`
	hookChoice
}

type heartbeatOutputs struct {
	Hooks      []string `json:"hooks,omitempty" doc:"The hooks that were kept alive."`
	Heartbeats int      `json:"heartbeats" doc:"How many heartbeats were recorded since the step last started."`
}

// Heartbeat defines lifecycle.heartbeat.
func Heartbeat(d *deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[heartbeatConfig, heartbeatOutputs]{
		Name:    heartbeatName,
		Summary: "Keeps an Auto Scaling lifecycle hook from timing out.",
		Doc: "It sends one heartbeat at once and goes on until the hook is completed, through throttling, restarts and API server outages, " +
			"and while a failed run is held. With this step the event's deadline is the hook's global timeout, and without it the heartbeat timeout. " +
			"Put it first, with `background: true`. It does nothing in a drill.",
		Traits:      engine.Endless,
		Permissions: []engine.Permission{findingHooks, awsx.Allow(awsx.Group, "autoscaling:RecordLifecycleActionHeartbeat")},
		Validate: func(c heartbeatConfig) error {
			var short error
			if c.Interval > 0 && c.Interval < time.Second {
				short = engine.Invalid("interval", "must be at least 1s")
			}
			return errors.Join(short, awsx.ValidateHookNames(c.HookNames))
		},
		Fit: func(_ heartbeatConfig, at engine.Placement) error { return fit(heartbeatName, at) },
		Run: func(ctx context.Context, call *engine.Call, c heartbeatConfig) (heartbeatOutputs, error) {
			h := &heart{deps: d, call: call, config: c, known: map[string]awsx.Hook{}}
			err := h.run(ctx)
			return h.outputs, err
		},
		Plan: func(ctx context.Context, call *engine.Call, c heartbeatConfig) (engine.Plan, error) {
			return plan(ctx, d, call.Event, c.hookChoice, "keep alive lifecycle hook", func(w *waiting, hook awsx.Hook, p *engine.Plan) {
				interval, warning := c.intervalFor(w.group, hook)
				p.Details = append(p.Details, fmt.Sprintf("%s: a heartbeat every %s; it times out after %s without one, and after %s in all",
					hook.Name, interval, hook.HeartbeatTimeout, hook.GlobalTimeout))
				if warning != "" {
					p.Warnings = append(p.Warnings, warning)
				}
			})
		},
		Warm: func(ctx context.Context, _ heartbeatConfig) { d.AWS.Warm(ctx) },
	})
}

func (c heartbeatConfig) intervalFor(group string, hook awsx.Hook) (interval time.Duration, warning string) {
	timeout := max(hook.HeartbeatTimeout, shortestTimeout)
	safe := min(timeout/3, longestInterval)
	switch {
	case c.Interval == 0:
		return safe, ""
	case c.Interval <= timeout-retryRoom:
		return c.Interval, ""
	case hook.HeartbeatTimeout == 0:
		return safe, ""
	}
	return safe, fmt.Sprintf("an interval of %s is too long for lifecycle hook %s of group %s, which times out after %s: using %s",
		c.Interval, hook.Name, group, timeout, safe)
}
