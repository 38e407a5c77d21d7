package drillcmd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// result is the report of a run that was followed to its end.
type result struct {
	runview.Run
	// Pods is there even if it is empty.
	Pods        []runview.Fate `json:"pods"`
	NodeDeleted bool           `json:"nodeDeleted"`
	Restore     *restoration   `json:"restore,omitempty"`
	Probe       *probeReport   `json:"probe,omitempty"`
}

func (f *follower) conclude(ctx context.Context, restore bool) error {
	f.pods.catchUp()
	r := result{Run: runview.Of(f.node, f.run), NodeDeleted: f.deleted}
	for i := range r.Run.Pods {
		pod := &r.Run.Pods[i]
		seen := f.pods.times(pod.Namespace + "/" + pod.Name)
		pod.Stopping, pod.Gone = seen.stopping.UTC(), seen.gone.UTC()
	}
	r.Pods = append([]runview.Fate{}, r.Run.Pods...)
	// Deleting the Node takes its record along, so a run that is meant to do so cannot be seen to finish.
	succeeded := r.Outcome == engine.Success || f.deleted && f.run.Destructive && r.Outcome == engine.Running
	if !f.json && !r.Started.IsZero() {
		fmt.Fprintf(f.out, "\n%s\n", r.Waterfall(f.out, f.roundStart()))
	}
	f.summarize(r)
	if f.probing != nil {
		r.Probe = f.probing.finish(ctx)
		r.Probe.print(f.session)
		succeeded = succeeded && r.Probe.Failed == 0 && ctx.Err() == nil
	}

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
	for _, harm := range r.Harm.List() {
		f.say("Harm: %s", harm)
	}
	if r.TraceID != "" {
		f.say("Trace: %s", r.TraceID)
	}
}

// roundStart leaves out the earlier rounds of a run that was held, which may be hours back.
func (f *follower) roundStart() time.Time {
	if f.run.Progress.Round > 0 {
		return f.run.Progress.Opened
	}
	return f.run.Seen
}
