package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	warnAnnotation    = "lastcall.dev/warn"
	leavingAnnotation = "lastcall.dev/leaving"
	// warnLead is the time that a kubelet gets to put a warning into the pod's downward API files, ahead of its SIGTERM.
	warnLead = 2 * time.Second
)

// leaving is what a pod is told of an event.
type leaving struct {
	Type     engine.EventType `json:"type"`
	Deadline time.Time        `json:"deadline,omitzero"`
	Drill    bool             `json:"drill,omitempty"`
}

func leavingFor(event engine.Event) leaving {
	return leaving{event.Type, event.Deadline.UTC().Truncate(time.Second), event.Drill}
}

func (j job) wantsWarning(pod *corev1.Pod) (bool, error) {
	text, set := pod.Annotations[warnAnnotation]
	if !set || !j.config.Warn || !placement.Active(pod) {
		return false, nil
	}
	wants, err := strconv.ParseBool(strings.TrimSpace(text))
	if err != nil {
		return false, fmt.Errorf("the annotation %s is %.40q, and must be true or false", warnAnnotation, text)
	}
	return wants, nil
}

// isNewsTo reports whether the pod lacks the warning. That of another event stays if it is more pressing.
func (l leaving) isNewsTo(pod *corev1.Pod) bool {
	var has leaving
	if json.Unmarshal([]byte(pod.Annotations[leavingAnnotation]), &has) != nil {
		return true
	}
	if has.Type == l.Type && has.Drill == l.Drill {
		return !has.Deadline.Equal(l.Deadline)
	}
	return !has.Deadline.After(time.Now()) || !l.Deadline.IsZero() && l.Deadline.Before(has.Deadline)
}

// warnPods warns those that lack the warning, whatever their wave and also if they stay.
func (d *drain) warnPods(ctx context.Context) {
	warning := sync.OnceValue(func() leaving { return leavingFor(d.call.Current().Event) })
	for _, p := range d.byUID {
		if wants, _ := d.wantsWarning(p.object); !wants || d.node.dead() || d.unasked(p) || p.warned == warning() || !warning().isNewsTo(p.object) {
			continue
		}
		object, text := p.object, warning()
		p.warned, p.warnedUntil = text, timeutil.Earlier(p.warnedUntil, d.now.Add(warnLead))
		d.warning, d.warningUntil = d.warning+1, p.warnedUntil
		d.workers.Go(func() {
			d.warn(ctx, object, text)
			d.inbox.post(func() { d.warning-- })
		})
	}
}

// warnAhead warns the node's pods before the drain has begun, and again if the deadline moves.
func (j job) warnAhead(ctx context.Context) {
	var warning sync.WaitGroup
	for failures := 0; j.config.Warn && ctx.Err() == nil; {
		moved, text := j.call.Deadlines().Changed, leavingFor(j.call.Current().Event)
		endTurn := j.shared.gates.lists.Wait(ctx, text.Deadline)
		_, err := j.deps.Kube.Pods("").Each(ctx, fromCache(j.onNode()), func(pod *corev1.Pod) {
			if wants, _ := j.wantsWarning(pod); wants && text.isNewsTo(pod) {
				warning.Go(func() { j.warn(ctx, pod, text) })
			}
		})
		endTurn()
		if warning.Wait(); err != nil {
			// The drain will say so, if it cannot list them either.
			failures++
			timeutil.Sleep(ctx, timeutil.Backoff(failures, 10*time.Second))
			continue
		}
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}

func (j job) warn(ctx context.Context, pod *corev1.Pod, warning leaving) {
	const attempts = 5
	j.call.NeedsUndo(ctx)
	text, _ := json.Marshal(warning) // it holds only a word and a time
	for attempt := 1; ; attempt++ {
		err := j.writeWarning(ctx, pod, new(string(text)))
		if err == nil || ctx.Err() != nil {
			return
		}
		if attempt == attempts || apierrors.IsForbidden(err) {
			j.call.Log.Warn("Cannot warn a pod", "pod", placement.Name(pod), "error", err)
			j.deps.Reporter.PodEvent(pod, corev1.EventTypeWarning, "CannotWarn", err.Error())
			return
		}
		timeutil.Sleep(ctx, timeutil.Backoff(attempt, time.Second))
	}
}

// unwarn takes the warning off every pod on the node.
func (j job) unwarn(ctx context.Context) error {
	pods, err := j.deps.Kube.Pods("").List(ctx, j.onNode())
	for _, pod := range pods {
		if _, warned := pod.Annotations[leavingAnnotation]; warned {
			err = errors.Join(err, j.writeWarning(ctx, pod, nil))
		}
	}
	return err
}

func (j job) writeWarning(ctx context.Context, pod *corev1.Pod, text *string) error {
	defer j.shared.gates.warnings.Wait(ctx, j.call.Event.Deadline)()
	return annotate(ctx, j.deps.Kube, pod, map[string]*string{leavingAnnotation: text})
}
