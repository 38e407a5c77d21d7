package drain

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// stepForecast is what one of a pod's steps would do.
type stepForecast struct {
	Name         string   `json:"name"`
	Summary      string   `json:"summary,omitempty"`
	Skipped      string   `json:"skipped,omitempty"`
	TakesSeconds int64    `json:"takesSeconds,omitempty"`
	Warnings     []string `json:"warnings,omitempty"`
}

// playSteps adds the pod's steps and its warning to its forecast, and returns when they would be over.
func (f *forecast) playSteps(ctx context.Context, p *podForecast, pod *corev1.Pod, opened, deadline time.Time) time.Time {
	over, seen := opened, placement.PodOf(pod)
	seen.Deadline = deadline
	lists, fault := f.job.stepsOf(pod)
	for _, fault := range []error{fault, f.job.otherFaults(pod)} {
		if fault != nil {
			p.Faults = append(p.Faults, fault.Error())
		}
	}
	if p.Warned, _ = f.job.wantsWarning(pod); p.Warned && !f.Dead {
		over = timeutil.Earlier(opened.Add(warnLead), deadline)
	}
	for _, list := range lists {
		for _, s := range f.job.call.PlanFor(ctx, seen, list, opened) {
			step := stepForecast{Name: s.Name, Summary: s.Plan.Summary, Skipped: s.Skipped, TakesSeconds: int64(s.Gets / time.Second), Warnings: s.Plan.Warnings}
			if s.Err != nil {
				step.Warnings = append(step.Warnings, "cannot be planned: "+s.Err.Error())
			} else if s.Gets < s.Plan.Takes {
				step.Warnings = append(step.Warnings, fmt.Sprintf("may take %s, and would be stopped after %s", humanize.Duration(s.Plan.Takes), humanize.Duration(s.Gets)))
			}
			p.Steps, over = append(p.Steps, step), timeutil.Later(over, opened.Add(s.Starts+s.Gets))
		}
	}
	return over
}

// stepLines has a line for each step of the first pods that have any.
func (f *forecast) stepLines() (lines []string) {
	pods := 0
	for _, w := range f.Waves {
		for _, p := range w.Pods {
			if len(p.Steps) == 0 {
				continue
			}
			if pods++; pods > mostNamed {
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
	if pods > mostNamed {
		lines = append(lines, "Steps are taken for "+humanize.Count(pods-mostNamed, "more pod"))
	}
	return lines
}
