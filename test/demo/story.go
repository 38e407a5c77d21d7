package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// beat is one line of the story. Each is something that was seen to happen, in lastcall's log or on the node.
type beat struct {
	at         time.Time
	who, words string
	mood       mood
}

// logLine is the part of lastcall's JSON log that the story draws on.
type logLine struct {
	Time                                           time.Time
	Level, Msg, Pipeline, Step, Outcome, BlockedBy string
	Pod, Took, Reason                              string
}

type story struct {
	*stage
	deadline time.Time
	// blocked and opened are when the budget first held a pod back, and when it let go.
	blocked, opened time.Time
	// end is the log's word on the finished run.
	end logLine
}

// tell gives the notice, opens the budget in due course, and narrates until the run is over.
func tell(ctx context.Context, s *stage, out *screen) error {
	// A notice has whole seconds, and the trace starts at the notice.
	notice := time.Now().Truncate(time.Second).Add(time.Second)
	if err := pause(ctx, time.Until(notice)); err != nil {
		return err
	}
	t := &story{stage: s, deadline: notice.Add(2 * time.Minute)}
	s.metadata.Spot("terminate", t.deadline)
	out.beat(notice, beat{notice, "EC2", "spot notice: this instance will be terminated in 2 minutes", alarming})

	told := map[string]bool{}
	for t.end.Outcome == "" {
		if err := t.proceed(ctx); err != nil {
			return err
		}
		beats := append(t.fromLog(), t.fromNode()...)
		slices.SortStableFunc(beats, func(a, b beat) int { return a.at.Compare(b.at) })
		for _, b := range beats {
			if !told[b.who+b.words] {
				told[b.who+b.words] = true
				out.beat(notice, b)
			}
		}
	}
	if t.end.Outcome != "success" {
		return fmt.Errorf("the run ended in %s: %s", t.end.Outcome, t.end.Reason)
	}
	return nil
}

// proceed lets a moment pass, and plays the part of the disruption controller.
func (t *story) proceed(ctx context.Context) error {
	switch err := pause(ctx, 50*time.Millisecond); {
	case err != nil:
		return err
	case t.handler.Exited():
		return errors.New("lastcall has stopped")
	case time.Now().After(t.deadline):
		return errors.New("the run did not finish before the notice ran out")
	case t.opened.IsZero() && !t.blocked.IsZero() && time.Since(t.blocked) > budgetOpensAfter:
		t.opened = time.Now()
		return t.cluster.AllowEvictions(ctx, t.budget, 1)
	}
	return nil
}

func (t *story) fromLog() (beats []beat) {
	for text := range strings.Lines(t.handler.Logs()) {
		var line logLine
		if json.Unmarshal([]byte(text), &line) != nil {
			// The rest of it is yet to be written.
			continue
		}
		say := func(who, words string, m mood) { beats = append(beats, beat{line.Time, who, words, m}) }
		switch {
		case line.Msg == "run started":
			say("lastcall", "pipeline "+line.Pipeline+" starts", plain)
		case line.Msg == "run finished":
			t.end = line
			say("lastcall", fmt.Sprintf("%s, with %s to spare", line.Outcome, t.deadline.Sub(line.Time).Round(time.Second)), moodOf(line.Outcome))
		case line.Msg == "step finished":
			say("lastcall", fmt.Sprintf("step %s: %s in %s", line.Step, line.Outcome, line.Took), moodOf(line.Outcome))
		case line.BlockedBy != "" && line.Level == "INFO":
			t.blocked = line.Time
			say("lastcall", line.Pod+" is held back by "+line.BlockedBy, worrying)
		case line.Step == "handover":
			say("plugin", line.Msg, plain)
		}
	}
	return beats
}

func moodOf(outcome string) mood {
	if outcome == "success" {
		return pleasing
	}
	return alarming
}

func (t *story) fromNode() (beats []beat) {
	if !t.opened.IsZero() {
		beats = append(beats, beat{t.opened, "cluster", "a replica is ready elsewhere, so the budget opens", worrying})
	}
	for i, w := range cast {
		name := w.name()
		if len(w.suffixes) > 1 {
			name += " (" + humanize.Count(len(w.suffixes), "pod") + ")"
		}
		if at := t.whenAll(i, func(f lab.Fate) time.Time { return f.Signalled }); !at.IsZero() {
			beats = append(beats, beat{at, "node", "SIGTERM to " + name, plain})
		}
		if at := t.whenAll(i, func(f lab.Fate) time.Time { return f.Gone }); !at.IsZero() {
			beats = append(beats, beat{at, "node", name + " exited", quiet})
		}
	}
	return beats
}

// whenAll returns when something happened to the last of a workload's pods, or zero if it has yet to.
func (t *story) whenAll(workload int, when func(lab.Fate) time.Time) (last time.Time) {
	for _, pod := range t.pods[workload] {
		at := when(t.cluster.Kubelet.Fate(pod))
		if at.IsZero() {
			return at
		}
		if at.After(last) {
			last = at
		}
	}
	return last
}
