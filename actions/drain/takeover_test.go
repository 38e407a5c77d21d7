package drain

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func TestDrainOfAControllersOwnNodeLeavesTimeForATakeover(t *testing.T) {
	for name, c := range map[string]struct {
		own                  string
		left, takeover, ends time.Duration
		err                  error
	}{
		"a standby takes over": {"node", 120 * sec, sec, sec, engine.ErrShutdown},
		"there is no standby":  {"node", 120 * sec, never, 5 * sec, nil},
		"time is short":        {"node", 4 * sec, never, 2*sec + linger/2, nil},
		"another node":         {"other", 120 * sec, never, linger, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				pod := r.pod("web")
				r.deps.NodeName, r.deps.TakeoverTime = c.own, 5*sec
				r.deadlines(c.left, never)
				ctx, cancel := context.WithCancelCause(r.ctx)
				defer cancel(nil)
				if r.ctx = ctx; c.takeover != never {
					r.after(c.takeover, func() { cancel(engine.ErrShutdown) })
				}
				if _, err := r.try(""); !errors.Is(err, c.err) {
					r.t.Errorf("got the error %v, want %v", err, c.err)
				}
				r.wantSignalled(pod, 0, 30*sec)
				r.wantNow(c.ends)
			})
		})
	}
}
