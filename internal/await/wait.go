// Package await lets a step wait, for a bounded time and without polling, until
// the cluster is in some state.
package await

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/timeutil"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// Bound is the settings that limit a wait. Embed it in an action's own.
type Bound struct {
	MaxWait   time.Duration `json:"maxWait" default:"5m" doc:"The longest that the step waits, restarts included."`
	OnTimeout string        `json:"onTimeout" default:"continue" enum:"continue,fail" doc:"What happens after maxWait: the run goes on, with a warning on the Node, or the step fails."`
}

// Validate refuses a wait that is over before it starts.
func (b Bound) Validate() error {
	if b.MaxWait <= 0 {
		return engine.Invalid("maxWait", "must be more than zero, such as 5m")
	}
	return nil
}

// Wait is one attempt's waiting, and the watches that wake it.
type Wait struct {
	deps  *deps.Deps
	call  *engine.Call
	bound Bound

	ctx      context.Context
	stop     func()
	watches  sync.WaitGroup
	changed  chan struct{}
	unlisted atomic.Int32
	// fault is why a watch is down, if one is.
	fault atomic.Pointer[error]
}

var errMaxWait = errors.New("maxWait has passed")

// Start begins a wait. Changes to cached Nodes wake it, as do the sets that [Follow] adds.
func Start(ctx context.Context, d *deps.Deps, call *engine.Call, bound Bound) *Wait {
	// A step that is resumed late still gets to look at the cluster.
	const lastLook = 5 * time.Second
	left := max(time.Until(call.Started.Add(bound.MaxWait)), min(bound.MaxWait, lastLook))
	ctx, cancel := context.WithTimeoutCause(ctx, left, errMaxWait)
	w := &Wait{deps: d, call: call, bound: bound, ctx: ctx, changed: make(chan struct{}, 1)}
	unsubscribe := d.Nodes.Subscribe(func(_, _ *corev1.Node) { w.wake() })
	w.stop = func() { unsubscribe(); cancel() }
	return w
}

// Close ends the wait's watches.
func (w *Wait) Close() {
	w.stop()
	w.watches.Wait()
}

func (w *Wait) wake() { timeutil.Wake(w.changed) }

// Check says what there is still to wait for, as in "2 volumes to detach", or nothing.
type Check func(ctx context.Context) (awaited string, err error)

// Until runs the check after each change, and reports whether it came to pass.
// It outlasts errors, other than permanent ones and refusals, so that the bound
// holds through an outage. False with no error means that the run should go on.
func (w *Wait) Until(check Check) (bool, error) {
	for told := ""; ; {
		awaited, err := w.look(check)
		if w.ctx.Err() != nil && told != "" && (err != nil || awaited != "") {
			return false, w.giveUp(told)
		}
		var again <-chan time.Time
		changed := w.changed
		switch retry, _ := engine.Retryable(err); {
		case !retry || apierrors.IsForbidden(err):
			return false, engine.Permanent(err)
		case err != nil:
			awaited, again, changed = fmt.Sprintf("the Kubernetes API (%v)", err), time.After(time.Second), nil
		case awaited == "":
			return true, nil
		}
		if awaited != told {
			told = awaited
			w.call.Progress("waiting for " + awaited)
		}
		select {
		case <-changed:
		case <-again:
		case <-w.ctx.Done():
			return false, w.giveUp(told)
		}
	}
}

func (w *Wait) look(check Check) (string, error) {
	if fault := w.fault.Load(); fault != nil {
		return "", *fault
	}
	if w.unlisted.Load() > 0 {
		return "the Kubernetes API", nil
	}
	return check(w.ctx)
}

func (w *Wait) giveUp(awaited string) error {
	if cause := context.Cause(w.ctx); !errors.Is(cause, errMaxWait) {
		return fmt.Errorf("waiting for %s: %w", awaited, cause)
	}
	err := fmt.Errorf("gave up after %s of waiting for %s", w.bound.MaxWait, awaited)
	if w.bound.OnTimeout == "fail" {
		return engine.Permanent(err)
	}
	w.Warn("GaveUpWaiting", err.Error())
	return nil
}

// Warn tells of trouble that does not fail the step, in the log and in an Event on the Node.
func (w *Wait) Warn(reason, message string) {
	w.call.Log.Warn(message)
	w.deps.Reporter.NodeEvent(w.call.Node, corev1.EventTypeWarning, reason, w.call.Step+": "+message)
}

// Naming completes a [Check]'s answer with the first few names, or returns nothing if there are none.
func Naming(what string, names []string) string {
	const shown = 5
	if len(names) == 0 {
		return ""
	}
	return what + " " + humanize.Some(slices.Sorted(slices.Values(names)), shown)
}
