package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// planData is the data of a drain's plan. It shows the worst case, but for Down, Routed, ExpectedSeconds, and the grace period of a pod that waits for a replacement.
type planData struct {
	result.Forecast
	Skipped      int        `json:"skipped"`
	Fits         bool       `json:"fits"`
	TakesSeconds int64      `json:"takesSeconds"`
	Dead         bool       `json:"dead"`
	Waves        []wavePlan `json:"waves"`
	// ExpectedSeconds is set if the history has seen any of the workloads. Unseen are the others.
	ExpectedSeconds float64  `json:"expectedSeconds,omitempty"`
	Unseen          []string `json:"unseen,omitempty"`

	// late is set if pods would still be stopping when the step's time is up.
	late bool
	// whyRouted has a sentence for each pod in Routed.
	whyRouted []string
}

type wavePlan struct {
	Name string    `json:"name"`
	Pods []podPlan `json:"pods"`
}

type podPlan struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	GraceSeconds int64  `json:"graceSeconds"`
	CutToSeconds int64  `json:"cutToSeconds,omitempty"`
	BlockedBy    string `json:"blockedBy,omitempty"`
	Forced       bool   `json:"forced,omitempty"`
	WaitFor      bool   `json:"waitFor,omitempty"`
	// Outlasts says that the API server calls the pod, which therefore leaves after the others.
	Outlasts bool `json:"outlasts,omitempty"`
	servicePlan

	Steps  []stepPlan `json:"steps,omitempty"`
	Warned bool       `json:"warned,omitempty"`
	// Faults are in the pod's annotations.
	Faults []string `json:"faults,omitempty"`
}

// servicePlan is how a pod leaves its Services.
type servicePlan struct {
	// Unsettled says that the deadline leaves the pod less time to settle than it wants.
	SettleSeconds      float64 `json:"settleSeconds,omitempty"`
	Unsettled          bool    `json:"unsettled,omitempty"`
	KeepServingSeconds int64   `json:"keepServingSeconds,omitempty"`
	// Surged says that its replacement is started first, and NoSurge why that cannot be.
	Surged  bool   `json:"surged,omitempty"`
	NoSurge string `json:"noSurge,omitempty"`
	// AwaitsBalancers says that it serves until the load balancers send elsewhere.
	AwaitsBalancers bool `json:"awaitsBalancers,omitempty"`

	// whyNotSettled is set if its routers rule that out. down has the Services that it leaves with no endpoint.
	whyNotSettled string
	down          []string
}

// stepPlan is what one of a pod's steps would do.
type stepPlan struct {
	Name         string   `json:"name"`
	Summary      string   `json:"summary,omitempty"`
	Skipped      string   `json:"skipped,omitempty"`
	TakesSeconds int64    `json:"takesSeconds,omitempty"`
	Warnings     []string `json:"warnings,omitempty"`
}

func planDrain(ctx context.Context, job cluster.Job) (engine.Plan, error) {
	f, err := forecast(ctx, job, job.Call.Deadlines())
	if err != nil {
		return engine.Plan{}, err
	}
	if f.Detail == sim.OutcomeOnly {
		return engine.Plan{Takes: f.Expected.Takes}, nil
	}
	worst := f.Worst()
	data := newPlanData(worst, f.Expected)
	data.expect(f)
	plan := data.render()
	if err := f.Incomplete(); err != nil {
		plan.Warnings = append(plan.Warnings, "Cannot tell which pods would settle: "+err.Error())
	}
	plan.Data, _ = json.Marshal(data)                     // it holds only text and finite numbers
	plan.Outputs, _ = json.Marshal(worst.Drain.Outputs()) // and so do they
	return plan, nil
}

func newPlanData(worst, expected *sim.Outcome) *planData {
	data := &planData{Forecast: result.NewForecast(), Waves: []wavePlan{}, Dead: worst.Drain.NodeDead, TakesSeconds: seconds(worst.Takes.Round(time.Second))}
	for _, name := range worst.Drain.Waves {
		wave := wavePlan{Name: name}
		for i, p := range worst.Pods {
			if p.Wave != name || p.Fate.Stays() {
				continue
			}
			// At its worst no replacement ever comes, and such a pod would then spend its grace period serving.
			if !p.Times.Kept.IsZero() && i < len(expected.Pods) && expected.Pods[i].Object == p.Object {
				p.Grace = expected.Pods[i].Grace
			}
			wave.Pods = append(wave.Pods, data.add(p, worst))
		}
		if len(wave.Pods) > 0 {
			data.Waves = append(data.Waves, wave)
		}
	}
	data.Skipped = len(worst.Pods) - data.Pods
	data.Fits = !data.late && len(data.Blocked)+len(data.Cut) == 0
	data.Budgets = sorted(data.Budgets)
	return data
}

// add counts a pod that leaves.
func (d *planData) add(p *sim.Pod, worst *sim.Outcome) podPlan {
	plan, name := newPodPlan(p, worst), placement.Name(p.Object)
	d.Pods++
	if plan.CutToSeconds > 0 {
		d.Cut = append(d.Cut, name)
	}
	if !p.StaysBlocked() {
		d.late = d.late || p.Fate.LeftBehind()
		return plan
	}
	d.Blocked = append(d.Blocked, name)
	if p.Blocked.By.Kind == result.ByBudget {
		for _, b := range p.Budgets {
			d.Budgets = append(d.Budgets, b.Title())
		}
	}
	return plan
}

// expect adds what is not the worst case.
func (d *planData) expect(f *sim.Forecast) {
	d.Down = sim.Names(f.Expected.DownInDrain)
	var seen bool
	var unseen []string
	for _, p := range f.Expected.Pods {
		if why := p.WhyRouted(); why != "" && p.Fate.Signalled() {
			name := placement.Name(p.Object)
			d.Routed = append(d.Routed, name)
			d.whyRouted = append(d.whyRouted, name+" would get its SIGTERM while traffic is still routed to it, as "+why)
		}
		switch {
		case p.Fate.Stays():
		case p.Timing.Stop > 0:
			seen = true
		default:
			unseen = append(unseen, p.Workload.Namespace+"/"+p.Workload.String())
		}
	}
	if seen && !d.Dead {
		d.ExpectedSeconds = max(result.Tenths(f.MeanTime()), 0.1)
		d.Unseen = sorted(unseen)
	}
}

func newPodPlan(p *sim.Pod, worst *sim.Outcome) podPlan {
	plan := podPlan{
		Namespace: p.Object.Namespace, Name: p.Object.Name, GraceSeconds: seconds(p.Grace.Wanted),
		Forced: p.Forced, WaitFor: (p.Profile.MayComplete || p.Completes) && !worst.Drain.NodeDead, Outlasts: p.Outlasts, Warned: p.Warned,
		servicePlan: servicePlan{
			SettleSeconds: result.Tenths(p.Times.Settled()), KeepServingSeconds: seconds(p.Times.KeptServing()),
			whyNotSettled: p.Settling.WhyNot, down: worst.ServicesDown(p),
			Surged: !p.Surge.Started.IsZero(), NoSurge: p.Surge.WhyNot, AwaitsBalancers: p.AwaitsBalancers,
		},
	}
	if p.Object.DeletionTimestamp == nil && p.Fate.Signalled() {
		plan.Unsettled = p.Times.Settled() < p.Settling.Time
		if p.Grace.Cut() && !worst.Drain.NodeDead {
			plan.CutToSeconds = seconds(p.Grace.Given)
		}
	}
	if p.StaysBlocked() {
		plan.BlockedBy = p.Blocked.By.Text
	}
	for _, fault := range p.Faults {
		plan.Faults = append(plan.Faults, fault.Error())
	}
	for _, step := range p.Steps.Plans {
		plan.Steps = append(plan.Steps, newStepPlan(step))
	}
	return plan
}

func newStepPlan(s engine.StepPreview) stepPlan {
	step := stepPlan{Name: s.Name, Summary: s.Plan.Summary, Skipped: s.Skipped, TakesSeconds: seconds(s.Gets), Warnings: s.Plan.Warnings}
	if s.Err != nil {
		step.Warnings = append(step.Warnings, "cannot be planned: "+s.Err.Error())
	} else if s.Gets < s.Plan.Takes {
		step.Warnings = append(step.Warnings, fmt.Sprintf("may take %s, and would be stopped after %s", humanize.Duration(s.Plan.Takes), humanize.Duration(s.Gets)))
	}
	return step
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }

func sorted(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
