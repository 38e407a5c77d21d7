package testcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type report struct {
	Passed int `json:"passed"`
	Failed int `json:"failed"`
	// Errors are the faults that kept a file's cases from running.
	Errors []string     `json:"errors"`
	Tests  []caseReport `json:"tests"`
}

type caseReport struct {
	Name        string         `json:"name"`
	File        string         `json:"file"`
	Line        int            `json:"line"`
	Passed      bool           `json:"passed"`
	Failures    []failure      `json:"failures"`
	Pipeline    string         `json:"pipeline,omitempty"`
	StartsAfter string         `json:"startsAfter,omitempty"`
	Outcome     engine.Outcome `json:"outcome,omitempty"`
	Held        bool           `json:"held"`
	Steps       []stepReport   `json:"steps"`
}

type failure struct {
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

type stepReport struct {
	Name     string          `json:"name"`
	Pod      string          `json:"pod,omitempty"`
	Outcome  engine.Outcome  `json:"outcome"`
	Error    string          `json:"error,omitempty"`
	Attempts int             `json:"attempts"`
	With     json.RawMessage `json:"with,omitempty"`
}

// try runs one case. What it returns holds no secret.
func try(ctx context.Context, config *pipelines.Config, c *testCase) caseReport {
	got := rehearse(ctx, config, c)
	j := &judge{testCase: c, config: config, got: got, hide: secretsOf(got.steps)}
	j.compare()
	r := caseReport{
		Name: c.title(), File: c.written.At.File, Line: c.written.At.Line, Passed: len(j.Faults) == 0,
		Outcome: got.outcome, Held: got.held, Failures: []failure{}, Steps: []stepReport{},
	}
	if got.pipeline != nil {
		r.Pipeline, r.StartsAfter = got.pipeline.Name, got.startsAfter.String()
	}
	for _, fault := range j.Faults {
		r.Failures = append(r.Failures, failure{fault.At.Line, fault.At.Column, j.hide.Text(fault.Message)})
	}
	for _, step := range got.steps {
		r.Steps = append(r.Steps, stepReport{
			Name: step.name, Pod: step.pod, Outcome: step.outcome, Error: j.hide.Text(step.reason), Attempts: step.attempts, With: j.hide.JSON(step.settings.JSON),
		})
	}
	return r
}

func (r *report) add(c caseReport) {
	if r.Tests = append(r.Tests, c); c.Passed {
		r.Passed++
	} else {
		r.Failed++
	}
}

func (r *report) print(out io.Writer, verbose bool) {
	colours := humanize.ColoursFor(out)
	for _, c := range r.Tests {
		verdict := colours.Good("ok  ")
		if !c.Passed {
			verdict = colours.Bad("FAIL")
		}
		fmt.Fprintf(out, "%s  %s: %s\n", verdict, c.File, c.Name)
		for _, f := range c.Failures {
			fmt.Fprintf(out, "      %s:%d:%d: %s\n", c.File, f.Line, f.Column, strings.ReplaceAll(f.Message, "\n", "\n      "))
		}
		if verbose && c.Pipeline != "" {
			fmt.Fprintf(out, "      pipeline %s: %s\n", c.Pipeline, c.Outcome)
			for _, s := range c.Steps {
				fmt.Fprintf(out, "        %s: %s %s\n", stepRun{name: s.Name, pod: s.Pod}.title(), because(s.Outcome, s.Error), colours.Dim(string(s.With)))
			}
		}
	}
	for _, line := range r.Errors {
		fmt.Fprintln(out, colours.Bad(line))
	}
	summary := fmt.Sprintf("%d passed, %d failed", r.Passed, r.Failed)
	if len(r.Errors) > 0 {
		summary += ", " + humanize.Count(len(r.Errors), "error")
	}
	fmt.Fprintln(out, summary)
}
