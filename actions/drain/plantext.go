package drain

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

func (d *planData) render() engine.Plan {
	plan := engine.Plan{Takes: time.Duration(d.TakesSeconds) * time.Second}
	plan.Summary = fmt.Sprintf("Evict %s in %s, taking up to %s", humanize.Count(d.Pods, "pod"), humanize.Count(len(d.Waves), "wave"), plan.Takes)
	if d.Pods == 0 {
		plan.Summary = "No pods to evict"
	}
	if d.ExpectedSeconds > 0 {
		plan.Summary += fmt.Sprintf(", and %gs by the history", d.ExpectedSeconds)
	}
	if d.Skipped > 0 {
		plan.Summary += "; leave " + humanize.Count(d.Skipped, "pod") + " in place"
	}
	settling := 0.0
	for _, w := range d.Waves {
		var names []string
		for _, p := range w.Pods {
			names = append(names, p.Namespace+"/"+p.Name)
			plan.Warnings = append(plan.Warnings, p.warnings()...)
			if notes := p.notes(); len(notes) > 0 {
				names[len(names)-1] += " (" + strings.Join(notes, ", ") + ")"
			}
			settling = max(settling, p.SettleSeconds)
		}
		plan.Details = append(plan.Details, fmt.Sprintf("Wave %s, %s: %s", w.Name, humanize.Count(len(names), "pod"), result.ListSome(names)))
	}
	plan.Details = append(plan.Details, d.stepLines()...)
	if settling > 0 {
		plan.Details = append(plan.Details, fmt.Sprintf("Pods behind a Service settle for up to %gs before their SIGTERM", settling))
	}
	if d.ExpectedSeconds > 0 && len(d.Unseen) > 0 {
		plan.Details = append(plan.Details, "The history has not seen these stop, so they count at their worst: "+result.ListSome(d.Unseen))
	}
	if d.Dead {
		plan.Details = append(plan.Details, "The node is dead, so its pods are not waited for")
	}
	if len(d.Down) > 0 {
		plan.Warnings = append(plan.Warnings, "Workloads that would go down: "+strings.Join(d.Down, ", "))
	}
	plan.Warnings = append(plan.Warnings, d.whyRouted...)
	if d.late {
		plan.Warnings = append(plan.Warnings, "Pods that use all of their grace period would not be gone by the deadline")
	}
	return plan
}

func (p podPlan) notes() (notes []string) {
	if p.Warned {
		notes = append(notes, "is warned")
	}
	if p.WaitFor {
		notes = append(notes, "may run to completion")
	}
	if p.Outlasts {
		notes = append(notes, "serves the API server, so it leaves after the others")
	}
	if p.whyNotSettled != "" {
		notes = append(notes, "does not settle, as "+p.whyNotSettled)
	}
	if p.Surged {
		notes = append(notes, "gets its replacement first")
	} else if p.NoSurge != "" {
		notes = append(notes, "gets no replacement first, as "+p.NoSurge)
	}
	if p.AwaitsBalancers {
		notes = append(notes, "serves until the load balancers send elsewhere")
	}
	if p.KeepServingSeconds > 0 {
		notes = append(notes, fmt.Sprintf("waits up to %ds for a replacement", p.KeepServingSeconds))
	} else if len(p.down) > 0 {
		notes = append(notes, "is the last ready pod of Service "+result.ListSome(p.down))
	}
	if p.SettleSeconds > 0 {
		notes = append(notes, fmt.Sprintf("settles for %gs", p.SettleSeconds))
	}
	return notes
}

func (p podPlan) warnings() []string {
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

// stepLines has a line for each step of the first pods that have any.
func (d *planData) stepLines() (lines []string) {
	pods := 0
	for _, w := range d.Waves {
		for _, p := range w.Pods {
			if len(p.Steps) == 0 {
				continue
			}
			pods++
			if pods > result.MostNamed {
				continue
			}
			for _, s := range p.Steps {
				line := fmt.Sprintf("Pod %s/%s, step %s", p.Namespace, p.Name, s.Name)
				if s.Skipped != "" {
					line += ", is skipped"
				}
				if what := cmp.Or(s.Skipped, s.Summary); what != "" {
					line += ": " + what
				}
				lines = append(lines, line)
			}
		}
	}
	if pods > result.MostNamed {
		lines = append(lines, "Steps are taken for "+humanize.Count(pods-result.MostNamed, "more pod"))
	}
	return lines
}
