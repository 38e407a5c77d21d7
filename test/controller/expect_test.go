package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func (r *rig) runs(m machine) []engine.RunRecord {
	r.t.Helper()
	stored, err := record.Read(r.GetNode(m.node))
	lab.Check(r.t, err)
	return stored.Runs
}

// awaitRun waits until the machine's latest run for a type of event is in a state.
func (r *rig) awaitRun(m machine, event engine.EventType, state engine.RunState) (found engine.RunRecord) {
	r.t.Helper()
	lab.Await(r.t, func() error {
		for _, run := range r.runs(m) {
			if run.Event.Type == event {
				found = run
			}
		}
		if found.Progress.State != state {
			return fmt.Errorf("the %s run of %s is not %s: %+v", event, m.node, state, found)
		}
		return nil
	})
	return found
}

func (r *rig) awaitOutcome(m machine, event engine.EventType, want engine.Outcome) engine.RunRecord {
	r.t.Helper()
	run := r.awaitRun(m, event, engine.StateFinished)
	if run.Progress.Outcome != want {
		r.t.Fatalf("the %s run ended in %s (%s), want %s", event, run.Progress.Outcome, run.Progress.Message, want)
	}
	return run
}

// awaitStep waits until the Node's record shows that a step has begun.
func (r *rig) awaitStep(m machine, name string) {
	r.t.Helper()
	lab.Eventually(r.t, "step "+name+" on "+m.node, func() bool {
		return slices.ContainsFunc(r.runs(m), func(run engine.RunRecord) bool {
			return slices.ContainsFunc(run.Progress.Steps, func(step engine.StepRecord) bool { return step.Name == name })
		})
	})
}

// hook is an instance's first lifecycle action.
func (r *rig) hook(id string) standin.Action {
	if actions := r.cloud.Actions(id); len(actions) > 0 {
		return actions[0]
	}
	return standin.Action{}
}

// awaitCompleted waits for the end of a machine's hook, which must be a completion that leaves none of its pods.
func (r *rig) awaitCompleted(m machine) standin.Action {
	r.t.Helper()
	lab.Eventually(r.t, "the hook of "+m.id+" to end", func() bool { return r.hook(m.id).Result != "" })
	hook := r.hook(m.id)
	if hook.Result != "CONTINUE" || hook.TimedOut {
		r.t.Fatalf("the hook of %s was not completed: %+v", m.id, hook)
	}
	for _, pod := range m.pods {
		if _, err := r.Client.Pods(pod.Namespace).Get(r.t.Context(), pod.Name); !apierrors.IsNotFound(err) {
			r.t.Fatalf("the hook of %s was completed, and pod %s is not gone (error: %v)", m.id, pod.Name, err)
		}
	}
	return hook
}

// awaitHeartbeat waits for one that comes after a time.
func (r *rig) awaitHeartbeat(id string, after time.Time) {
	r.t.Helper()
	lab.Eventually(r.t, "a heartbeat for "+id, func() bool {
		hook := r.hook(id)
		return hook.Result != "" || slices.ContainsFunc(hook.Heartbeats, after.Before)
	})
	if hook := r.hook(id); hook.Result != "" {
		r.t.Fatalf("the hook of %s has ended: %+v", id, hook)
	}
}

func (r *rig) awaitEmptyQueue() {
	r.t.Helper()
	lab.Await(r.t, func() error {
		if left := r.queue.Messages(); len(left) > 0 {
			return fmt.Errorf("%d messages are left, among them %.500s", len(left), left[0].Body)
		}
		return nil
	})
}

func (r *rig) awaitMetric(h *lab.Handler, want float64, name string, labels ...string) {
	r.t.Helper()
	lab.Await(r.t, func() error {
		metrics, err := h.Metrics(r.t.Context())
		if got := metrics.Sum(name, labels...); err == nil && got != want {
			err = fmt.Errorf("%s%v is %v, want %v", name, labels, got, want)
		}
		return err
	})
}

func (r *rig) awaitLog(h *lab.Handler, text string) {
	r.t.Helper()
	lab.Eventually(r.t, "the log to say "+text, func() bool { return strings.Contains(h.Logs(), text) })
}

// wantUntouched fails if a machine is cordoned, or one of its pods was signalled.
func (r *rig) wantUntouched(m machine) {
	r.t.Helper()
	if r.GetNode(m.node).Spec.Unschedulable {
		r.t.Errorf("%s is cordoned", m.node)
	}
	r.wantRunning(m)
}

func (r *rig) wantRunning(m machine) {
	r.t.Helper()
	for _, pod := range m.pods {
		if !r.Kubelet.Fate(pod).Signalled.IsZero() {
			r.t.Errorf("pod %s of %s was signalled", pod.Name, m.node)
		}
	}
}

// wantWebhooks compares the bodies so far, in any order.
func (r *rig) wantWebhooks(want ...string) {
	r.t.Helper()
	var got []string
	for _, call := range r.webhook.Calls() {
		got = append(got, string(call.Body))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.t.Errorf("the webhook got %q, want %q", got, want)
	}
}
