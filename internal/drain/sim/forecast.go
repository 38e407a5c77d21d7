// Package sim drives the drain's machine from a snapshot of the cluster, in virtual time. It stands in for the API server, the kubelet
// and the controllers, and makes none of a drain's decisions. lastcall plan, risk and test all get their answers from it.
package sim

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Detail is how much a command wants of the steps' plans.
type Detail int

const (
	// Full has all that a plan shows.
	Full Detail = iota
	// Brief leaves out whatever takes requests of its own, since many nodes are forecast.
	Brief
	// OutcomeOnly wants nothing but [Forecast.Expected].
	OutcomeOnly
)

// Forecast follows one node through the steps of a pipeline. A command puts it into the context of a
// preview, and the plans of drain and surge add to it, so that each sees what the earlier ones have done.
type Forecast struct {
	Detail Detail
	// Read is called when a step first needs the snapshot, and Past, which may be nil, when it needs the history.
	Read func(context.Context) (*Snapshot, error)
	Past func(context.Context) Timings
	// Expected is what the drains so far are expected to do. It is nil before the first.
	Expected *Outcome

	snapshot *Snapshot
	pods     []*corev1.Pod
	past     Timings
	drains   []Drain
	surge    *Surge
	surged   map[kube.Workload]surged
}

// Drain is one step that drains the node.
type Drain struct {
	NodeName  string
	Node      policy.Node
	Rules     *policy.Rules
	Start     time.Time
	Deadlines engine.Deadlines
	Warning   policy.Warning
	// WhyNoSurge says why no replacement would be started for a pod, or returns "". It is given the selectors of its namespace's Services.
	WhyNoSurge func(pod *corev1.Pod, selectors map[string]map[string]string) string
	// PlanSteps asks a pod's steps what they would do.
	PlanSteps func(pod engine.Pod, steps policy.Steps, start time.Time) []engine.StepPreview
}

type contextKey struct{}

// NewContext returns a context that has the forecast.
func NewContext(ctx context.Context, f *Forecast) context.Context {
	return context.WithValue(ctx, contextKey{}, f)
}

// FromContext returns nil if the context has none.
func FromContext(ctx context.Context) *Forecast {
	f, _ := ctx.Value(contextKey{}).(*Forecast)
	return f
}

func (f *Forecast) read(ctx context.Context, node string) error {
	if f.snapshot != nil {
		return nil
	}
	snapshot, err := f.Read(ctx)
	if err != nil {
		return err
	}
	f.snapshot = snapshot
	f.pods = snapshot.podsOn(node)
	if f.Past != nil && len(f.pods) > 0 {
		f.past = f.Past(ctx)
	}
	return nil
}

// Add plays a drain after those so far, with each workload as quick as it is expected to be.
func (f *Forecast) Add(ctx context.Context, d Drain) error {
	if err := f.read(ctx, d.NodeName); err != nil {
		return err
	}
	d.WhyNoSurge = askOnce(d.WhyNoSurge)
	f.drains = append(f.drains, d)
	f.Expected = f.play(f.expectedTiming, time.Time{})
	surges, err := f.chooseSurges(ctx)
	if surges {
		f.Expected = f.play(f.expectedTiming, time.Time{})
	}
	return err
}

// Worst plays the drains at their worst: no budget opens, no replacement turns ready, no pod completes, and each uses all its grace.
func (f *Forecast) Worst() *Outcome {
	return f.play(func(kube.Workload, *corev1.Pod) Timing { return Timing{} }, time.Time{})
}

// Interrupted is [Forecast.Expected] for a kubelet that next writes its pods' status at the given time, and so puts back those that settle.
func (f *Forecast) Interrupted(next time.Time) *Outcome { return f.play(f.expectedTiming, next) }

// MeanTime is how long the last drain is expected to take, on average over the kubelet's period.
func (f *Forecast) MeanTime() time.Duration {
	const samples = 10
	if !slices.ContainsFunc(f.Expected.Pods, func(p *Pod) bool { return p.Times.Settled() > 0 }) {
		return f.Expected.Takes
	}
	var total time.Duration
	start := f.drains[len(f.drains)-1].Start
	for offset := policy.StatusPeriod / (2 * samples); offset < policy.StatusPeriod; offset += policy.StatusPeriod / samples {
		total += f.Interrupted(start.Add(offset)).Takes
	}
	return total / samples
}

// SelectsOnly reports whether a selector matches no pod of another workload.
func (f *Forecast) SelectsOnly(w kube.Workload, selector labels.Selector) bool {
	return f.snapshot.selectsOnly(w, selector)
}

// LosesBalancer reports whether the node would stay in a load balancer that is in front of one of the pod's Services.
func (f *Forecast) LosesBalancer(p *Pod) bool {
	return slices.Contains(f.Expected.Drain.Harm, result.StayedInBalancers) && slices.ContainsFunc(p.Services, func(name string) bool {
		return f.snapshot.routing[p.Object.Namespace][name].ThroughAnyNode
	})
}

// Incomplete is why the snapshot may lack Services.
func (f *Forecast) Incomplete() error { return f.snapshot.Incomplete }

// Needs is the time in which a drain's waves can each take their steps, settle and have their longest grace period.
func (f *Forecast) Needs(ctx context.Context, d Drain) (time.Duration, error) {
	if err := f.read(ctx, d.NodeName); err != nil {
		return 0, err
	}
	w := newWorld(f.snapshot, f.pods, f.expectedTiming)
	m := w.start(d)
	m.Advance(d.Start)
	// Any pod can ask for a handover, so it takes no more than the default from earlier steps.
	var handover time.Duration
	for _, p := range m.Result().Pods {
		if asked := d.Rules.StepsOf(p.Object, d.Node.State).Handover; asked != nil && !p.Fate.Stays() {
			handover = max(handover, min(asked.Timeout, policy.DefaultStepTimeout))
		}
	}
	return m.Needs() + handover, nil
}

func (f *Forecast) expectedTiming(w kube.Workload, pod *corev1.Pod) Timing {
	return f.snapshot.expected(f.past, w, pod)
}

func (f *Forecast) play(timing func(kube.Workload, *corev1.Pod) Timing, kubeletWrites time.Time) *Outcome {
	w := newWorld(f.snapshot, f.pods, timing)
	w.kubeletWrites = kubeletWrites
	w.now = f.drains[0].Start
	f.startReplacements(w)
	out := &Outcome{}
	for _, d := range f.drains {
		out.add(w, w.drain(d))
	}
	w.loseNode()
	out.Down = w.down
	for _, p := range w.pods {
		p.restore()
	}
	return out
}
