package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// forecast plays a drain through at its worst: no budget opens, no replacement turns
// ready, no pod completes, and each uses all its grace. Its JSON is the plan's data.
type forecast struct {
	Pods         int            `json:"pods"`
	Skipped      int            `json:"skipped"`
	Fits         bool           `json:"fits"`
	TakesSeconds int64          `json:"takesSeconds"`
	Dead         bool           `json:"dead"`
	Waves        []waveForecast `json:"waves"`
	Blocked      []string       `json:"blocked"`
	Budgets      []string       `json:"budgets"`
	Cut          []string       `json:"cut"`
	Down         []string       `json:"down"`

	job     job
	survey  survey
	node    nodeState
	budgets map[string][]*budget
	// replaced has the Services that have lost a pod which will be replaced, and kept the pods that wait for that.
	replaced map[types.NamespacedName]bool
	kept     map[types.UID]bool
	// late is set if pods would still be stopping when the step's time is up.
	late bool
	// unchecked is why Down may be incomplete.
	unchecked error
}

type waveForecast struct {
	Name string        `json:"name"`
	Pods []podForecast `json:"pods"`
}

type podForecast struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	GraceSeconds int64  `json:"graceSeconds"`
	CutToSeconds int64  `json:"cutToSeconds,omitempty"`
	BlockedBy    string `json:"blockedBy,omitempty"`
	Forced       bool   `json:"forced,omitempty"`
	WaitFor      bool   `json:"waitFor,omitempty"`
	// Unsettled says that the deadline leaves the pod less time to settle than it wants.
	SettleSeconds      float64 `json:"settleSeconds,omitempty"`
	Unsettled          bool    `json:"unsettled,omitempty"`
	KeepServingSeconds int64   `json:"keepServingSeconds,omitempty"`

	Steps  []stepForecast `json:"steps,omitempty"`
	Warned bool           `json:"warned,omitempty"`
	// Faults are in the pod's annotations.
	Faults []string `json:"faults,omitempty"`
}

func newForecast(j job, s survey) *forecast {
	node := j.nodeState()
	return &forecast{
		Skipped: s.skipped, Dead: node.dead(),
		Waves: []waveForecast{}, Blocked: []string{}, Budgets: []string{}, Cut: []string{}, Down: []string{},
		job: j, survey: s, node: node, budgets: map[string][]*budget{},
		replaced: map[types.NamespacedName]bool{}, kept: map[types.UID]bool{},
	}
}

func (f *forecast) play(ctx context.Context, start time.Time) {
	s := &f.survey.schedule
	opened, done := start, start
	for wave, pods := range f.survey.waves {
		if len(pods) == 0 {
			continue
		}
		w := waveForecast{Name: f.job.rules.waves[wave].name}
		for _, pod := range pods {
			p, gone := f.playPod(ctx, pod, wave, opened)
			w.Pods, done = append(w.Pods, p), timeutil.Later(done, gone)
		}
		f.Waves, f.Pods = append(f.Waves, w), f.Pods+len(pods)
		if !f.Dead {
			opened = timeutil.Later(opened, timeutil.Earlier(done, s.waveEnd(wave)))
		}
	}
	f.late = f.Pods > 0 && !s.end.IsZero() && done.After(s.end)
	f.Fits = !f.late && len(f.Blocked) == 0 && len(f.Cut) == 0
	f.TakesSeconds = int64(max(timeutil.Earlier(done, s.end).Sub(start), 0).Round(time.Second) / time.Second)
	slices.Sort(f.Budgets)
	f.Budgets = slices.Compact(f.Budgets)
}

// playPod also returns when the drain would be done with the pod.
func (f *forecast) playPod(ctx context.Context, pod *corev1.Pod, wave int, opened time.Time) (podForecast, time.Time) {
	s, stop := &f.survey.schedule, f.job.stopOf(pod)
	grace := stop.grace
	p := podForecast{Namespace: pod.Namespace, Name: pod.Name, GraceSeconds: int64(grace / time.Second)}
	if pod.DeletionTimestamp != nil {
		if f.Dead {
			return p, opened
		}
		return p, pod.DeletionTimestamp.Time
	}
	settle, _ := f.job.rules.settleOf(pod)
	member := f.leave(pod)
	stop.settling = settleTime(settle, member)
	asked, forced := f.playSteps(ctx, &p, pod, opened, s.stepsBy(wave, stop, opened)), time.Time{}
	if p.WaitFor = !f.Dead && f.job.rules.waitsFor(pod); p.WaitFor {
		asked = timeutil.Later(asked, s.lastMoment(wave, stop, s.end))
	}
	if p.BlockedBy = f.debit(pod); p.BlockedBy != "" {
		forced = timeutil.Earlier(s.forceAt(wave, stop, opened), f.job.config.forceUnreadyAt(pod))
	} else if pin := pinnedBy(pod); pin != "" {
		forced = s.unpinAt(wave, stop, opened)
		if expiry := pinExpiry(pod); !expiry.IsZero() && expiry.Equal(timeutil.Earlier(expiry, timeutil.Earlier(forced, s.end))) {
			asked = timeutil.Later(asked, expiry)
		} else {
			p.BlockedBy = "annotation " + pin
		}
	}
	if p.BlockedBy != "" {
		f.Blocked = append(f.Blocked, placement.Name(pod))
		if f.node == nodeOff && f.job.config.Force != forceNever {
			forced = opened
		}
		if p.Forced = !forced.IsZero() && !forced.After(timeutil.Earlier(forced, s.end)); !p.Forced {
			return p, s.end
		}
		asked = timeutil.Later(asked, forced)
	}
	if f.Dead {
		return p, asked
	}
	if f.kept[pod.UID] {
		until := timeutil.Later(asked, timeutil.Earlier(asked.Add(f.job.config.KeepServing), s.keepUntil(wave, stop, opened)))
		p.KeepServingSeconds, f.kept[pod.UID], asked = int64(until.Sub(asked)/time.Second), until.After(asked), until
	}
	if stop.settling > 0 {
		until := timeutil.Later(asked, timeutil.Earlier(asked.Add(settle), s.signalBy(wave, stop, opened)))
		p.SettleSeconds, p.Unsettled, asked = until.Sub(asked).Round(time.Second/10).Seconds(), until.Sub(asked) < settle, until
	}
	given := s.cut(wave, stop, asked)
	if given < grace {
		p.CutToSeconds, f.Cut = int64(given/time.Second), append(f.Cut, placement.Name(pod))
	}
	return p, asked.Add(given + stop.overrun)
}

// leave takes the pod out of its Services, and notes whether one of them would keep it for a replacement.
func (f *forecast) leave(pod *corev1.Pod) membership {
	services := f.survey.services[pod.Namespace]
	if services == nil {
		return membership{}
	}
	member := services.membership(pod, time.Time{}, time.Now())
	services.startLeaving(pod, member, time.Now())
	for _, name := range member.last {
		f.kept[pod.UID] = f.kept[pod.UID] || f.replaced[types.NamespacedName{Namespace: pod.Namespace, Name: name}]
	}
	for _, name := range member.shared {
		if replaceable(pod) {
			f.replaced[types.NamespacedName{Namespace: pod.Namespace, Name: name}] = true
		}
	}
	return member
}

// debit takes the pod's eviction from its budget, or says what refuses it.
func (f *forecast) debit(pod *corev1.Pod) string {
	found := covering(f.budgets[pod.Namespace], pod)
	if len(found) == 0 || len(found) == 1 && found[0].exempts(pod) {
		return ""
	}
	if len(found) == 1 && found[0].allowed > 0 {
		found[0].allowed--
		return ""
	}
	for _, b := range found {
		f.Budgets = append(f.Budgets, b.name)
	}
	return describeBudgets(found)
}

func (f *forecast) render() (engine.Plan, error) {
	plan := engine.Plan{Takes: time.Duration(f.TakesSeconds) * time.Second}
	plan.Summary = fmt.Sprintf("Evict %s in %s, taking up to %s", humanize.Count(f.Pods, "pod"), humanize.Count(len(f.Waves), "wave"), plan.Takes)
	if f.Pods == 0 {
		plan.Summary = "No pods to evict"
	}
	if f.Skipped > 0 {
		plan.Summary += "; leave " + humanize.Count(f.Skipped, "pod") + " in place"
	}
	settling := 0.0
	for _, w := range f.Waves {
		var names []string
		for _, p := range w.Pods {
			names = append(names, p.Namespace+"/"+p.Name)
			plan.Warnings = append(plan.Warnings, p.warnings()...)
			if notes := p.notes(); len(notes) > 0 {
				names[len(names)-1] += " (" + strings.Join(notes, ", ") + ")"
			}
			settling = max(settling, p.SettleSeconds)
		}
		plan.Details = append(plan.Details, fmt.Sprintf("Wave %s, %s: %s", w.Name, humanize.Count(len(names), "pod"), listSome(names)))
	}
	plan.Details = append(plan.Details, f.stepLines()...)
	if settling > 0 {
		plan.Details = append(plan.Details, fmt.Sprintf("Pods behind a Service settle for up to %gs before their SIGTERM", settling))
	}
	if f.survey.unlisted != nil {
		plan.Warnings = append(plan.Warnings, "Cannot tell which pods would settle: "+f.survey.unlisted.Error())
	}
	if f.Dead {
		plan.Details = append(plan.Details, "The node is dead, so its pods are not waited for")
	}
	if len(f.Down) > 0 {
		plan.Warnings = append(plan.Warnings, "Deployments with all their ready pods on this node would go down: "+strings.Join(f.Down, ", "))
	}
	if f.late {
		plan.Warnings = append(plan.Warnings, "Pods that use all of their grace period would not be gone by the deadline")
	}
	if f.unchecked != nil {
		plan.Warnings = append(plan.Warnings, "Cannot tell which Deployments would go down: "+f.unchecked.Error())
	}
	var err error
	plan.Data, err = json.Marshal(f)
	return plan, err
}

func (p podForecast) notes() (notes []string) {
	if p.Warned {
		notes = append(notes, "is warned")
	}
	if p.WaitFor {
		notes = append(notes, "may run to completion")
	}
	if p.KeepServingSeconds > 0 {
		notes = append(notes, fmt.Sprintf("waits up to %ds for a replacement", p.KeepServingSeconds))
	}
	if p.SettleSeconds > 0 {
		notes = append(notes, fmt.Sprintf("settles for %gs", p.SettleSeconds))
	}
	return notes
}

func (p podForecast) warnings() []string {
	var lines []string
	name := p.Namespace + "/" + p.Name
	switch {
	case p.Forced:
		lines = append(lines, fmt.Sprintf("%s is blocked by %s, and would be forced unless that is lifted", name, p.BlockedBy))
	case p.BlockedBy != "":
		lines = append(lines, fmt.Sprintf("%s is blocked by %s, and would be left behind unless that is lifted", name, p.BlockedBy))
	}
	for _, fault := range p.Faults {
		lines = append(lines, name+": "+fault)
	}
	for _, step := range p.Steps {
		for _, warning := range step.Warnings {
			lines = append(lines, fmt.Sprintf("%s, step %s: %s", name, step.Name, warning))
		}
	}
	if p.Unsettled {
		lines = append(lines, name+" would have too little time to settle beside its grace period, so requests may fail")
	}
	if p.CutToSeconds > 0 {
		lines = append(lines, fmt.Sprintf("%s would have its grace period cut from %ds to %ds", name, p.GraceSeconds, p.CutToSeconds))
	}
	return lines
}
