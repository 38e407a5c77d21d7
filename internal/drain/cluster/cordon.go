package cluster

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// A Node that has registered again gets its cordon back with its record, and a slip may be corrected.
const beforeRenewing, beforeStopping = 250 * time.Millisecond, 2 * time.Second

var errUncordoned = errors.New("somebody uncordoned the node, so evicted pods could come back to it; lastcall retry cordons it again and goes on")

// cordonKeeper is the [supervisor] of drain. It follows the node's cordon, which somebody may lift.
type cordonKeeper struct {
	call *engine.Call
	// seen is set once the node is known to have been cordoned, and lifted is since when it has not been.
	seen   bool
	lifted time.Time
	// wanted says that whoever asked for this attempt wants the cordon back.
	wanted  bool
	writing bool
	// retryAt follows a write that failed, and wake is when the keeper next has something to do.
	retryAt, wake time.Time
}

// uncordoned is a drain's state in the record.
type uncordoned struct {
	// Uncordoned says that the last attempt stopped for that reason.
	Uncordoned bool `json:"uncordoned,omitempty"`
}

func newCordonKeeper(call *engine.Call) *cordonKeeper {
	var last uncordoned
	call.Recall(&last)
	return &cordonKeeper{call: call, seen: last.Uncordoned, wanted: last.Uncordoned}
}

func (k *cordonKeeper) deadlines() engine.Deadlines { return k.call.Deadlines() }

// before cordons the node again if its machine is about to go. Otherwise the operator has the last word.
func (k *cordonKeeper) before(ctx context.Context, d *drain) error {
	k.wake = time.Time{}
	node, _ := d.CachedNode()
	if node == nil || d.node.State.Dead() || !k.isLifted(d, node) {
		d.handle(ctx, machine.Paused(false))
		return nil
	}
	hard := k.call.Deadlines().Hard
	urgent := !hard.IsZero() && time.Until(hard) < policy.Imminent
	d.handle(ctx, machine.Paused(!urgent))
	registeredAgain := string(node.UID) != k.call.Node.UID
	renews := urgent || k.wanted || registeredAgain

	due := k.lifted.Add(beforeStopping)
	if renews {
		due = timeutil.Later(k.lifted.Add(beforeRenewing), k.retryAt)
	}
	switch {
	case time.Now().Before(due):
		k.wake = due
	case !renews:
		return engine.Permanent(errors.Join(errUncordoned, k.call.Remember(ctx, uncordoned{Uncordoned: true})))
	case !k.writing:
		k.renew(ctx, d, node)
	}
	return nil
}

func (k *cordonKeeper) after(context.Context, *drain) (wake time.Time, busy bool) {
	return k.wake, k.writing
}

// isLifted also notes since when.
func (k *cordonKeeper) isLifted(d *drain, node *corev1.Node) bool {
	k.seen = k.seen || node.Spec.Unschedulable || d.Deps.Editor.Cordoned(node, k.call.Run.ID)
	if !k.seen || node.Spec.Unschedulable {
		k.lifted = time.Time{}
		return false
	}
	k.lifted = timeutil.Earlier(k.lifted, time.Now())
	return true
}

func (k *cordonKeeper) renew(ctx context.Context, d *drain, node *corev1.Node) {
	call, wanted := *k.call, k.wanted
	call.Node.UID = string(node.UID)
	k.writing = true
	d.workers.Go(func() {
		changed, err := d.Deps.Editor.Edit(ctx, &call, record.Change{Cordon: true})
		if err == nil && wanted {
			err = call.Remember(ctx, uncordoned{})
		}
		d.inbox.post(func() { k.renewed(d, changed, err) })
	})
}

func (k *cordonKeeper) renewed(d *drain, changed bool, err error) {
	k.writing = false
	if err != nil {
		k.retryAt = time.Now().Add(5 * time.Second)
		k.call.Log.Warn("The node was uncordoned, and cannot be cordoned again", "error", err)
		return
	}
	k.wanted = false
	k.lifted = time.Time{}
	if changed {
		message := "The node was uncordoned during its drain for " + string(k.call.Event.Type) + ", and is cordoned again; lastcall restore --force ends the run"
		k.call.Log.Warn(message)
		d.reporter.warnNode("CordonedAgain", message)
	}
}
