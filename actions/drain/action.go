// Package drain is the action that gets pods off a node: in waves, within
// their disruption budgets for as long as there is time, and signalled before
// the machine goes when there is not.
package drain

import (
	"context"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// New returns the drain action.
func New(d *deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[config, outputs]{
		Name:    "drain",
		Summary: "Evicts the node's pods in waves and waits until they are gone.",
		Doc: "Workloads leave first and system pods last, so that DNS outlasts its users. " +
			"DaemonSet and mirror pods stay unless a wave asks for them, and lastcall's own pod always stays.\n\n" +
			"A pod behind a Service is taken out of it before its SIGTERM, and a Service's last ready pod waits for a replacement that is on its way.\n\n" +
			"Grace periods are cut to fit a hard deadline. A pod that is blocked by a disruption budget or an annotation " +
			"is deleted at the last moment that leaves it its grace period, if `force` allows. Pods left behind fail the step.",
		Traits:   engine.NeedsNode | engine.Drains,
		Validate: func(c config) error { _, err := c.compile(); return err },
		Run: func(ctx context.Context, call *engine.Call, c config) (outputs, error) {
			j, err := newJob(d, call, c)
			if err != nil {
				return outputs{}, err
			}
			out, err := j.run(ctx)
			if err == nil {
				err = awaitHandover(ctx, d, call)
			}
			return out, err
		},
		Plan: func(ctx context.Context, call *engine.Call, c config) (engine.Plan, error) {
			j, err := newJob(d, call, c)
			if err != nil {
				return engine.Plan{}, err
			}
			return j.plan(ctx)
		},
		Needs: func(ctx context.Context, call *engine.Call, c config) time.Duration {
			j, err := newJob(d, call, c)
			if err != nil {
				return 0
			}
			return j.needs(ctx)
		},
	})
}
