package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/hold"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// removerFollower is the [supervisor] of drain.assist. It tells the machine which pods the remover asks for, by the webhook's marks.
type removerFollower struct {
	call  *engine.Call
	state hold.State
	// recorded counts the abandoned pods of this attempt that the state has.
	recorded int
}

func newRemoverFollower(call *engine.Call) *removerFollower {
	f := &removerFollower{call: call}
	call.Recall(&f.state)
	return f
}

// deadlines are none, since each pod has its own.
func (*removerFollower) deadlines() engine.Deadlines { return engine.Deadlines{} }

func (f *removerFollower) before(ctx context.Context, d *drain) error {
	node, _ := d.CachedNode()
	events := d.Deps.Editor.LiveEvents(node)
	for _, p := range d.machine.Result().Pods {
		if !p.Pending() {
			continue
		}
		if request, found := policy.RequestOn(p.Object, f.call.Run.ID); found {
			until := d.Rules.HoldUntil(p.Object, request.Since, events)
			d.handle(ctx, machine.EvictionRequested{UID: p.Object.UID, Since: request.Since, Last: request.Last, Until: until})
		} else {
			d.handle(ctx, machine.EvictionWithdrawn{UID: p.Object.UID})
		}
	}
	return nil
}

func (f *removerFollower) after(ctx context.Context, d *drain) (wake time.Time, busy bool) {
	const patience = 2 * time.Second
	f.recordState(ctx, d.machine)
	f.call.Idle(onlyWaits(d.machine.Result()))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	wake, err := f.judgeCordon(ctx, d)
	if err != nil {
		f.call.Log.Warn("Cannot record whose cordon the node has; trying again", "error", err)
		return time.Now().Add(patience), true
	}
	return wake, false
}

// onlyWaits reports whether every pod that is left is in service, and waits for its remover or its budget.
func onlyWaits(r *result.Drain) bool {
	waits := []result.Reason{result.ForRemover, result.ForEviction, result.Blocked}
	return !slices.ContainsFunc(r.Pods, func(p *result.Pod) bool {
		return p.Pending() && (!slices.Contains(waits, p.Reason) || policy.TakenOut(p.Object))
	})
}

// recordState is for the webhook, which does not hold a pod again and again, nor give one up unseen.
func (f *removerFollower) recordState(ctx context.Context, m *machine.Machine) {
	r := m.Result()
	beginsWatching := !f.state.Watching && m.KnowsServices() && slices.ContainsFunc(r.Pods, (*result.Pod).Pending)
	if !beginsWatching && f.recorded == len(r.Abandoned) {
		return
	}
	f.state.Watching = f.state.Watching || beginsWatching
	for _, p := range r.Abandoned[f.recorded:] {
		f.call.Log.Info("The remover no longer asks for a pod, which stays", "pod", placement.Name(p.Object))
		f.state.Abandon(p.Object)
	}
	f.recorded = len(r.Abandoned)
	// With a context that has ended, the record is written but not waited for.
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	if err := f.call.Remember(ctx, f.state); err != nil {
		f.call.Log.Warn("Cannot record the step's state", "error", err)
	}
}

// judgeCordon decides about a cordon that lastcall set for another event, and that only this removal may be keeping in place.
// A drain asks for every pod, and gets the cordon. A stray eviction must not keep the node out of use.
func (f *removerFollower) judgeCordon(ctx context.Context, d *drain) (wake time.Time, err error) {
	node, _ := d.CachedNode()
	event, r := f.call.Event, d.machine.Result()
	beganWithEviction := event.Effect != engine.EffectTerminate && !event.Drill
	if !beganWithEviction || r.Listed.IsZero() || !d.Deps.Editor.OwnsCordon(node) {
		return wake, nil
	}
	askedForAll, asking, lastSeen := f.requests(r)
	wake = lastSeen.Add(policy.AbandonedAfter)
	switch {
	case askedForAll && event.Effect == engine.EffectReboot:
		// kured lifts no cordon that it has found, so this one is lifted when the reboot ends the removal.
	case askedForAll:
		err = d.Deps.Editor.KeepCordon(ctx, f.call.Node.Name)
	case asking || len(d.Deps.Editor.LiveEvents(node)) != 1:
	case time.Now().Before(wake):
		return wake, nil
	default:
		withdrawal := record.Notice{Event: event, TakesBack: func(string) bool { return true }}
		_, err = d.Deps.Notices.Record(ctx, f.call.Node.Name, withdrawal)
	}
	return time.Time{}, err
}

// requests says whether the remover has asked for every pod, whether it asks for any now, and when it last got one.
func (f *removerFollower) requests(r *result.Drain) (askedForAll, asking bool, lastSeen time.Time) {
	askedForAll, lastSeen = true, r.Listed
	for _, p := range r.Pods {
		_, requested := policy.RequestOn(p.Object, f.call.Run.ID)
		// A pod that was evicted with no request went in lastcall's own drain.
		if !requested && (p.Pending() || p.Fate == result.Evicted) {
			askedForAll = false
		}
		if p.Pending() && p.Reason != result.ForRemover {
			asking = true
		}
		lastSeen = timeutil.Later(lastSeen, p.Times.Signalled)
	}
	return askedForAll, asking, lastSeen
}
