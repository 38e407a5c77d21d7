package drillcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/internal/waterfall"
)

// mostUnfolded is how many pods with steps the waterfall shows one by one.
const mostUnfolded = 10

// result is the report of a run that was followed to its end.
type result struct {
	runview.Run
	Pods        []podResult  `json:"pods"`
	NodeDeleted bool         `json:"nodeDeleted"`
	Restore     *restoration `json:"restore,omitempty"`
}

// podResult is a pod in a drain's outputs, with the times that this command saw.
type podResult struct {
	Namespace      string    `json:"namespace"`
	Name           string    `json:"name"`
	Fate           string    `json:"fate"`
	BlockedBy      string    `json:"blockedBy,omitempty"`
	BlockedSeconds float64   `json:"blockedSeconds,omitempty"`
	Stopping       time.Time `json:"stopping,omitzero"`
	Gone           time.Time `json:"gone,omitzero"`

	step string
}

func (f *follower) conclude(ctx context.Context, restore bool) error {
	f.pods.catchUp()
	r := result{Run: runview.Of(f.node, f.run), Pods: f.podResults(), NodeDeleted: f.deleted}
	// Deleting the Node takes its record along, so a run that is meant to do so cannot be seen to finish.
	succeeded := r.Outcome == engine.Success || f.deleted && f.run.Destructive && r.Outcome == engine.Running
	if !f.json && !r.Started.IsZero() {
		fmt.Fprintf(f.out, "\n%s\n", waterfall.Text(r.spans(f.roundStart()), waterfall.Options{Width: f.width(), Color: bool(f.colours)}))
	}
	f.summarize(r)

	var err error
	switch {
	case f.deleted || !f.run.Live():
	case restore:
		r.Restore, err = f.restore(ctx, ending{id: f.run.ID})
	case r.State == engine.StateHeld:
		f.say(`The run is held, and the node is %[2]s. Try again with "lastcall retry %[1]s", or end it with "lastcall restore %[1]s".`, f.node, schedulable(f.last))
	case r.Drill:
		f.say(`The node is %[2]s. End the drill and undo its changes with "lastcall restore %[1]s".`, f.node, schedulable(f.last))
	}
	if f.json {
		err = cmp.Or(err, cli.WriteJSON(f.out, r))
	}
	if err == nil && (!succeeded || r.Restore != nil && !r.Restore.Restored) {
		return cli.ErrReported
	}
	return err
}

func (f *follower) summarize(r result) {
	text := "Outcome: " + runview.Paint(f.colours, r.Outcome, string(r.Outcome))
	if !r.Finished.IsZero() {
		text += " after " + humanize.Measured(r.Finished.Sub(cmp.Or(f.run.Progress.Opened, r.Finished)))
		if r.Outcome == engine.Success && r.Deadline.After(r.Finished) {
			text += ", with " + humanize.Duration(r.Deadline.Sub(r.Finished)) + " to spare"
		}
	} else if f.deleted {
		text = "The Node was deleted during the run, whose outcome is in the handler's log and trace"
	}
	if r.Detail != "" && !f.deleted {
		text += ": " + humanize.Plain(r.Detail)
	}
	fmt.Fprintln(f.progress, text)
	if r.TraceID != "" {
		f.say("Trace: %s", r.TraceID)
	}
}

func (f *follower) width() int {
	if file, ok := f.out.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil {
			return min(columns, 140)
		}
	}
	return 0
}

func (f *follower) podResults() []podResult {
	all := []podResult{}
	for _, step := range f.run.Progress.Steps {
		var outputs struct{ Pods []podResult }
		if json.Unmarshal(step.Outputs, &outputs) != nil {
			continue
		}
		for _, pod := range outputs.Pods {
			if pod.Fate != "" && pod.Fate != "skipped" {
				seen := f.pods.times(pod.Namespace + "/" + pod.Name)
				pod.step, pod.Stopping, pod.Gone = step.Name, seen.stopping.UTC(), seen.gone.UTC()
				all = append(all, pod)
			}
		}
	}
	return all
}

// roundStart leaves out the earlier rounds of a run that was held, which may be hours back.
func (f *follower) roundStart() time.Time {
	if f.run.Progress.Round > 0 {
		return f.run.Progress.Opened
	}
	return f.run.Seen
}

func (r result) spans(start time.Time) []waterfall.Span {
	end := cmp.Or(r.Finished, time.Now())
	// A drill's first sight is on this machine's clock, which may be ahead of the handler's.
	if start.Equal(r.Seen) && r.Started.Before(start) {
		start = r.Started
	}
	spans := []waterfall.Span{{ID: "run", Name: r.Title(), Start: start, End: end, Status: statusOf(r.Outcome)}}
	for _, step := range r.Steps {
		if step.Started.IsZero() || !step.Finished.IsZero() && step.Finished.Before(start) {
			continue
		}
		span := waterfall.Span{
			ID: "step " + step.Name, Parent: "run", Name: step.Name, Start: step.Started, End: cmp.Or(step.Finished, end),
			Status: statusOf(step.Outcome), Note: step.Detail,
		}
		if span.Start.Before(start) {
			span.Start = start
		}
		spans = append(spans, span)
		for _, pod := range r.Pods {
			if pod.step == step.Name {
				spans = append(spans, r.withSteps(pod.span(span), pod)...)
			}
		}
	}
	return spans
}

// withSteps hangs a pod's steps from its span, which then starts with them and has a row of its own.
func (r result) withSteps(span waterfall.Span, pod podResult) []waterfall.Span {
	var steps []waterfall.Span
	for _, p := range r.PodSteps {
		for _, step := range p.Steps {
			if p.Namespace != pod.Namespace || p.Name != pod.Name || step.Started.IsZero() || step.Outcome == engine.Skipped {
				continue
			}
			steps = append(steps, waterfall.Span{
				ID: span.ID + " " + step.Name, Parent: span.ID, Name: step.Name, Start: step.Started, End: cmp.Or(step.Finished, span.End),
				Status: statusOf(step.Outcome), Note: step.Detail,
			})
			if span.Start = timeutil.Earlier(span.Start, step.Started); len(r.PodSteps) <= mostUnfolded || statusOf(step.Outcome) == waterfall.Failed {
				span.Group = span.Name
			}
		}
	}
	return append([]waterfall.Span{span}, steps...)
}

// span keeps the pod within its step, whose times come from another machine's clock.
func (p podResult) span(step waterfall.Span) waterfall.Span {
	within := func(t, fallback time.Time) time.Time {
		switch {
		case t.IsZero():
			return fallback
		case t.Before(step.Start):
			return step.Start
		case t.After(step.End):
			return step.End
		}
		return t
	}
	name := "pod " + p.Namespace + "/" + p.Name
	s := waterfall.Span{ID: step.ID + name, Parent: step.ID, Name: name, Group: "pods", Note: p.Fate, End: within(p.Gone, step.End)}
	if s.Start = step.Start; !p.Stopping.IsZero() {
		s.Start = within(p.Stopping.Add(-time.Duration(p.BlockedSeconds*float64(time.Second))), step.Start)
	}
	if p.BlockedBy != "" {
		s.Status, s.Note = waterfall.Blocked, "blocked by "+p.BlockedBy+", then "+p.Fate
	}
	if p.Fate == "left" || p.Fate == "stopping" {
		s.Status = waterfall.Failed
	}
	return s
}

func statusOf(outcome engine.Outcome) waterfall.Status {
	switch outcome {
	case engine.Failure, engine.Timeout, engine.Lost:
		return waterfall.Failed
	case engine.Skipped, engine.Withdrawn:
		return waterfall.Skipped
	}
	return waterfall.OK
}
