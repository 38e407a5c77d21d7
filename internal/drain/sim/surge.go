package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Surge is a step that starts replacements ahead of the drain.
type Surge struct {
	Start time.Time
	// MaxWait is its setting, and Gets the time that the drain leaves it; zero if there is no limit.
	MaxWait, Gets time.Duration
	// WhyNot says why the step would start no replacement for a Deployment's pod, or returns "".
	WhyNot func(context.Context, *corev1.Pod, selectors) (string, error)
}

// surged is what the step does for one Deployment.
type surged struct {
	// pods get a replacement, which takes that long to start. whyNot is set unless that is ready before the drain.
	pods    []*corev1.Pod
	startup time.Duration
	whyNot  string
}

// AddSurge counts only ahead of the first drain.
func (f *Forecast) AddSurge(s Surge) {
	if len(f.drains) == 0 {
		f.surge = &s
		f.surged = map[kube.Workload]surged{}
	}
}

// WhyNoSurge says why a surge step does not help a workload that needs it, or returns "".
func (f *Forecast) WhyNoSurge(w kube.Workload) string { return f.surged[w].whyNot }

// chooseSurges asks the step about each Deployment that a drain would take down or could not evict. It reports whether any gets a replacement.
func (f *Forecast) chooseSurges(ctx context.Context) (surges bool, err error) {
	if f.surge == nil {
		return false, nil
	}
	needing := map[kube.Workload][]*Pod{}
	for _, p := range f.Expected.Pods {
		if _, asked := f.surged[p.Workload]; asked || p.Workload.Kind != "Deployment" || kube.HashLabel(p.Object) == "" || p.Fate == result.Skipped || !serves(p.Object) {
			continue
		}
		// One replacement keeps a workload up, while a budget that never opens takes one for each pod.
		first := len(needing[p.Workload]) == 0
		if p.BudgetNeverOpens() || first && slices.Contains(f.Expected.Down, p.Workload) {
			needing[p.Workload] = append(needing[p.Workload], p)
		}
	}
	for w, pods := range needing {
		if f.surged[w], err = f.surge.of(ctx, pods, f.snapshot.selectors[w.Namespace]); err != nil {
			return false, fmt.Errorf("looking at %s in namespace %s: %w", w, w.Namespace, err)
		}
		surges = surges || len(f.surged[w].pods) > 0
	}
	return surges, nil
}

func (s *Surge) of(ctx context.Context, pods []*Pod, services selectors) (surged, error) {
	whyNot, err := s.WhyNot(ctx, pods[0].Object, services)
	if whyNot != "" || err != nil {
		return surged{whyNot: whyNot}, err
	}
	out := surged{startup: pods[0].Timing.Replacement}
	for _, p := range pods {
		out.pods = append(out.pods, p.Object)
	}
	switch takes := humanize.Duration(out.startup); {
	case out.startup > s.MaxWait:
		out.whyNot = fmt.Sprintf("a replacement takes %s, and maxWait is %s", takes, humanize.Duration(s.MaxWait))
	case s.Gets != 0 && out.startup > s.Gets:
		out.whyNot = fmt.Sprintf("a replacement takes %s, and the drain would have to start after %s", takes, humanize.Duration(max(s.Gets, 0)))
	}
	return out, nil
}

// startReplacements does what the surge step has done by the time of the first drain.
func (f *Forecast) startReplacements(w *world) {
	for _, s := range f.surged {
		for _, object := range s.pods {
			p := w.byUID[object.UID]
			p.replaced = true
			switch {
			case s.whyNot == "":
				w.addReplacement(p, time.Time{})
			case p.timing.Replacement > 0:
				w.at(f.surge.Start.Add(s.startup), func() { w.addReplacement(p, w.now) })
			}
		}
	}
}

// askOnce spares the API server, since a drain is played several times.
func askOnce(whyNot func(*corev1.Pod, selectors) string) func(*corev1.Pod, selectors) string {
	answers := map[types.UID]string{}
	return func(pod *corev1.Pod, services selectors) string {
		if _, asked := answers[pod.UID]; !asked {
			answers[pod.UID] = whyNot(pod, services)
		}
		return answers[pod.UID]
	}
}

// surge answers a drain's own request for a replacement.
func (w *world) surge(p *pod) machine.Reply {
	if p.replaced {
		return machine.Reply{Accepted: true}
	}
	if whyNot := w.playing.WhyNoSurge(p.object, w.snapshot.selectors[p.object.Namespace]); whyNot != "" {
		return machine.Reply{WhyNot: whyNot}
	}
	w.startReplacement(p)
	return machine.Reply{Accepted: true}
}

func (w *world) startReplacement(p *pod) {
	p.replaced = true
	if p.timing.Replacement > 0 {
		w.at(w.now.Add(p.timing.Replacement), func() { w.addReplacement(p, w.now) })
	}
}
