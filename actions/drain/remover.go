package drain

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// hold is what drain.assist knows of the remover's wish to evict one pod.
type hold struct {
	// since is when the remover first asked, and is zero while it does not ask. The webhook refuses it until the other time.
	since, until time.Time
	// cleared is the pod's [readiness] when it was last marked as evictable, at clearedAt.
	cleared   string
	clearedAt time.Time
	// abandoned is the request that the remover gave up on. releasing is set until the pod is back in service and unmarked.
	abandoned time.Time
	releasing bool
}

// unasked reports a pod that drain.assist must leave alone.
func (d *drain) unasked(p *pod) bool { return d.assists() && p.hold.since.IsZero() }

// holdUntil ends a hold in time for the pod's grace period, if any event on the node has a deadline.
func (j job) holdUntil(pod *corev1.Pod, since time.Time, events []engine.Event) time.Time {
	const removersRetry = 10 * time.Second
	until := since.Add(j.maxHold)
	for _, event := range events {
		if !event.Deadline.IsZero() && event.Effect != engine.EffectMigrate && event.Effect != engine.EffectNone {
			until = timeutil.Earlier(until, event.Deadline.Add(-j.rules.stopOf(pod).total()-slack-removersRetry))
		}
	}
	return until
}

// followRemover takes in which pods the remover asks for, and which it has given up on.
func (d *drain) followRemover(ctx context.Context) {
	if !d.assists() {
		return
	}
	node, _ := d.cachedNode()
	events := d.deps.Editor.LiveEvents(node)
	for _, p := range d.pods {
		switch request, found := requestOn(p.object, d.call.Run.ID); {
		case !p.pending() || p.hold.releasing:
		case found && !d.due(request.Last.Add(abandonedAfter)):
			p.hold.since, p.hold.until = request.Since, d.holdUntil(p.object, request.Since, events)
		case !p.hold.since.IsZero() || found && !request.Last.Equal(p.hold.abandoned):
			d.abandon(ctx, p, request)
		}
	}
}

// abandon gives a pod back, as if it had never been asked for.
func (d *drain) abandon(ctx context.Context, p *pod, request evictionRequest) {
	d.call.Log.Info("The remover no longer asks for a pod, which stays", "pod", placement.Name(p.object))
	d.resolveClaim(p, claimUnused)
	p.unblock(d.now)
	p.steps.end(errAbandoned)
	p.hold, p.steps.begun, p.failures = hold{abandoned: request.Last, releasing: true}, false, 0
	p.since, p.kept, p.awaited, p.warned, p.warnedUntil = time.Time{}, time.Time{}, nil, leaving{}, time.Time{}
	d.abandoned = append(d.abandoned, shortUID(p.object))
	// With a context that has ended, the record is written but not waited for.
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	if err := d.call.Remember(ctx, remembered{Abandoned: d.abandoned[max(0, len(d.abandoned)-1000):]}); err != nil {
		d.call.Log.Warn("Cannot record that a pod stays", "error", err)
	}
}

func (d *drain) cleared(p *pod, r request) {
	p.hold.cleared, p.hold.clearedAt, p.failures = readiness(r.pod), d.now, 0
	p.unblock(d.now)
}

// isCleared reports whether the pod is marked as evictable, or the watch has yet to show that.
func (d *drain) isCleared(p *pod) bool {
	return evictable(p.object) || p.hold.cleared == readiness(p.object) && !d.due(p.hold.clearedAt.Add(watchLag))
}

func (d *drain) evictedByRemover(ctx context.Context, p *pod) {
	d.begin(ctx, p)
	if _, cleared := p.object.Annotations[evictableAnnotation]; !cleared && !d.unasked(p) && (p.isOut() || p.steps.stop != nil || !p.kept.IsZero() || len(p.member.shared) > 0) {
		message := fmt.Sprintf("Pod %s was evicted before it was ready to go, %s after that was first asked for", placement.Name(p.object), d.now.Sub(p.hold.since).Round(time.Second))
		d.call.Log.Warn(message)
		p.span.AddEvent("evicted before it was ready")
		if d.told.unprepared++; d.told.unprepared <= mostNamed {
			d.deps.Reporter.NodeEvent(d.call.Node, corev1.EventTypeWarning, "EvictedTooSoon", message)
		}
	}
	d.terminating(p, fateEvicted)
	d.announce(p)
}
