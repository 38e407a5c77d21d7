package drain

import (
	"context"
	"errors"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// awaitTakeover keeps a quick drain of a controller's own node unfinished while
// a standby may still take over. That replica then evicts this one, which would
// otherwise go on to end the machine that it runs on.
func awaitTakeover(ctx context.Context, d *deps.Deps, call *engine.Call) error {
	wait := time.Until(call.Started.Add(d.TakeoverTime))
	if d.TakeoverTime == 0 || call.Node.Name != d.NodeName || wait <= 0 {
		return nil
	}
	if deadline := call.Deadlines().Step; !deadline.IsZero() {
		wait = min(wait, time.Until(deadline)/2)
	}
	call.Progress("waiting for another replica to take over")
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		if cause := context.Cause(ctx); errors.Is(cause, engine.ErrShutdown) {
			return cause
		}
	}
	return nil
}
