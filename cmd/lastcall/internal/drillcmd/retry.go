package drillcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
)

// Retry returns the retry command.
func Retry() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry NODE",
		Short: "Try a held run again",
		Long: `Try a held run again, from the step that failed, and follow it. A run is held
when a step fails: it keeps its heartbeat and its concurrency slot until its
event ends. The exit status is 0 only if the run succeeds.`,
		Example: `  lastcall retry ip-10-0-3-17

  # Where the node has several held runs
  lastcall retry ip-10-0-3-17 --event lifecycle-terminate`,
	}
	var only engine.EventType
	sample.EventFlag(cmd, &only, "only the run for this type of event")
	return nodeCommand(cmd, func(ctx context.Context, s *session) error { return s.retry(ctx, only) })
}

func (s *session) retry(ctx context.Context, only engine.EventType) error {
	f := newFollower(ctx, s)
	defer f.close()
	if ctx.Err() != nil {
		return errors.New("interrupted: the node is unchanged")
	}
	err := s.amend(ctx, func(node *corev1.Node, stored *engine.Record) error {
		if err := sample.CheckType(only, typesIn(stored)...); err != nil {
			return err
		}
		run, err := s.heldRun(stored, only)
		if err == nil {
			run.RetriesAsked = max(run.RetriesAsked, run.Progress.RetriesDone) + 1
			f.run, f.last = *run, node
		}
		return err
	})
	if err != nil {
		return err
	}
	view, asked := runview.Of(s.node, f.run), f.run.RetriesAsked
	s.say("Asked the %s to try the %s run on %s again.", view.Owner, view.Title(), s.node)
	for _, step := range view.Steps {
		// The earlier round is no news.
		f.shown[step.Name] = f.stepLine(step)
	}

	round := f.run.Progress.Round
	err = f.follow(ctx, request{
		taken:    func(run *engine.RunRecord) bool { return run.Progress.Round > round },
		takeBack: func(_ *engine.Record, run *engine.RunRecord) { run.RetriesAsked = min(run.RetriesAsked, asked-1) },
	})
	if errors.Is(err, errUntaken) {
		return fmt.Errorf(`the %s did not respond within %s, so the request was taken back and the run is still held; "lastcall doctor" shows whether it is running`, view.Owner, s.wait)
	}
	if err != nil {
		return err
	}
	return f.conclude(ctx, false)
}

// heldRun prefers a real event to a drill of the same type.
func (s *session) heldRun(stored *engine.Record, only engine.EventType) (*engine.RunRecord, error) {
	var held *engine.RunRecord
	var others []string
	for i := range stored.Runs {
		run := &stored.Runs[i]
		switch view := runview.Of(s.node, *run); {
		case !run.Live():
		case view.State != engine.StateHeld || only != "" && only != view.Event:
			others = append(others, view.Title()+" is "+view.Standing())
		case held != nil && held.Event.Type != view.Event:
			return nil, fmt.Errorf("node %s has held runs for %s and %s: choose one with --event", s.node, held.Event.Type, view.Event)
		case held == nil || held.Event.Drill:
			held = run
		}
	}
	if held != nil {
		return held, nil
	}
	text := fmt.Sprintf("node %s has no held %s", s.node, strings.TrimSpace(string(only)+" run"))
	if len(others) > 0 {
		text += ": " + strings.Join(others, "; ")
	}
	return nil, errors.New(text)
}
