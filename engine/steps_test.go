package engine_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func when(holds bool, err error) option {
	return func(s *engine.Step) { s.If = func(engine.Scope) (bool, error) { return holds, err } }
}

func unrendered(err error) option {
	return func(s *engine.Step) {
		s.With = func(engine.Scope) (engine.Settings, error) { return engine.Settings{}, err }
	}
}

func TestOneStepDecidesTheRunsOutcome(t *testing.T) {
	panics := func(context.Context, *engine.Call) error { panic("oops") }
	shortDefault := func(s *engine.Step) { s.Action.Timeout = second }
	for name, c := range map[string]struct {
		step               engine.Step
		calls, result, run string
		why                string
	}{
		"success":              {step("x", succeed), "x next notify", "success", "finished success", ""},
		"a permanent error":    {step("x", fail), "x notify", "failure", "held failure", "step x: it broke"},
		"retries used up":      {step("x", flake, retries(2)), "x x x notify", "failure", "held failure", "it broke"},
		"no retries":           {step("x", flake, retries(0)), "x notify", "failure", "held failure", "it broke"},
		"a panic":              {step("x", panics), "x notify", "failure", "held failure", "panicked: oops"},
		"its own timeout":      {step("x", hang, timeout(second)), "x notify", "timeout", "held failure", "time is up"},
		"its action's timeout": {step("x", hang, shortDefault), "x notify", "timeout", "held failure", "time is up"},
		"continueOnError":      {step("x", fail, continueOnError), "x next notify", "failure", "finished success", ""},
		"the window used up":   {step("x", hang, continueOnError), "x notify", "timeout", "held timeout", "no time was left for step next"},
		"pods left behind":     {step("x", fail, continueOnError, is(engine.Drains)), "x next notify", "failure", "finished failure", "it broke"},
		"a false condition":    {step("x", fail, when(false, nil)), "next notify", "skipped", "finished success", ""},
		"a broken condition":   {step("x", succeed, when(true, errBroken)), "notify", "failure", "held failure", "its condition"},
		"a broken template":    {step("x", succeed, unrendered(errBroken)), "notify", "failure", "held failure", "rendering its settings"},
		"a missing file":       {step("x", succeed, unrendered(&fs.PathError{Err: errBroken})), "notify", "timeout", "held timeout", "it broke"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.agent(pipeline(engine.SpotInterruption, c.step, step("next", succeed))).Notify(spot())
				w.pass(3 * minute)
				w.wantCalls(strings.Fields(c.calls)...)
				w.wantRuns(c.run)
				w.equal("the step's outcome", string(w.last("notify").Steps["x"].Outcome), c.result)
				w.contains("the run's error", w.last("notify").Run.Error, c.why)
			})
		})
	}
}

func TestErrorsAreRetriedThroughAnOutage(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(pipeline(engine.SpotInterruption, step("x", until(w.at(90*second), flake)))).Notify(spot())
		w.pass(2 * minute)
		w.wantRuns("finished success")
		attempts, pauses := w.calls("x"), map[time.Duration]bool{}
		for i, v := range attempts[1:] {
			pause := v.start.Sub(attempts[i].end)
			pauses[pause] = true
			if pause <= 0 || pause > 5*second || v.Attempt != i+2 || v.IdempotencyKey != attempts[0].IdempotencyKey {
				t.Errorf("attempt %d came after %s, with key %s", v.Attempt, pause, v.IdempotencyKey)
			}
		}
		w.equal("distinct pauses", len(pauses), len(attempts)-1)
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	simulate(t, func(w *world) {
		busy := func(context.Context, *engine.Call) error { return engine.RetryAfter(errBroken, 30*second) }
		w.agent(pipeline(engine.SpotInterruption, step("x", until(w.at(second), busy)))).Notify(spot())
		w.pass(minute)
		w.wantCalls("x", "x", "notify")
		w.wantStart("x", 30*second)
	})
}

func TestBackgroundStepsRunBesideLaterOnesAndAreWaitedFor(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(pipeline(engine.SpotInterruption,
			heartbeat(), step("first", takes(5*second)), step("slow", takes(20*second), background),
			step("broken", fail, background), step("last", takes(second)),
		)).Notify(spot())
		w.pass(minute)
		w.wantStart("slow", 5*second)
		w.wantStart("last", 5*second)
		w.wantStart("notify", 25*second)
		w.wantEnd("heartbeat", 25*second, nil)
		w.wantRuns("finished success")
		w.equal("the failed step", w.last("notify").Steps["broken"].Outcome, engine.Failure)
	})
}

func TestBackgroundStepIsWaitedForOnlyWithinTheWindow(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(pipeline(engine.SpotInterruption, step("stuck", hang, background), cordon())).Notify(spot())
		w.pass(3 * minute)
		w.wantStart("notify", 110*second)
		w.wantRuns("finished success")
	})
}

func TestCompletingTheHookStopsItsHeartbeat(t *testing.T) {
	simulate(t, func(w *world) {
		w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), drain(takes(minute)), complete(), step("after", takes(minute)))).Notify(hook("a"))
		w.pass(5 * minute)
		w.wantEnd("heartbeat", minute, nil)
		w.equal("the heartbeat's outcome", w.last("notify").Steps["heartbeat"].Outcome, engine.Success)
	})
}

func TestOperatorRetriesAHeldRunFromItsFailedStep(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.LifecycleTerminate, heartbeat(), cordon(), drain(until(w.at(hour), fail)), complete())
		first := w.controller(p)
		first.Notify(hook("a"))
		w.pass(hour)
		first.crash()
		w.controller(p)
		w.pass(hour)
		w.wantRuns("held failure")
		w.wantCordon(true)
		w.equal("beating while held", w.beating(), true)

		w.amend("a", func(r *engine.Record) { r.Runs[0].RetriesAsked++ })
		w.pass(second)
		w.wantCalls("cordon", "drain", "notify", "drain", "complete", "notify")
		w.wantRuns("finished success")
		w.equal("beating after the hook", w.beating(), false)
		drains, notices := w.calls("drain"), w.calls("notify")
		w.equal("the drain's key", drains[1].IdempotencyKey, drains[0].IdempotencyKey)
		w.equal("the second outcome has the first one's key", notices[1].IdempotencyKey == notices[0].IdempotencyKey, false)
	})
}

func TestRetryLeavesAnEndlessFinallyStepRunning(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.LifecycleTerminate, drain(until(w.at(minute), fail)))
		p.Finally = []engine.Step{heartbeat()}
		w.controller(p).Notify(hook("a"))
		w.pass(minute)
		w.amend("a", func(r *engine.Record) { r.Runs[0].RetriesAsked++ })
		w.pass(second)
		w.wantRuns("finished success")
		w.equal("heartbeats", len(w.calls("heartbeat")), 1)
	})
}

func TestHeldRunTriesOnceMoreBeforeItsDeadline(t *testing.T) {
	simulate(t, func(w *world) {
		w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), drain(fail), complete())).Notify(due(hook("a"), w.at(hour)))
		w.pass(2 * hour)
		w.wantCalls("drain", "notify", "drain", "notify")
		w.wantStart("drain", 50*minute)
		w.wantRuns("held failure")
	})
}

func TestOperatorRestoresAHeldRun(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), cordon(), drain(fail)))
		p.Notify(hook("a"))
		w.pass(minute)
		w.amend("a", func(r *engine.Record) { r.Runs[0].Ended, r.Runs[0].Why = time.Now(), "restored" })
		w.pass(second)
		p.Notify(hook("a"))
		w.pass(second)
		w.wantCalls("cordon", "drain", "notify")
		w.wantRuns("finished failure ended")
		w.wantCordon(false)
		w.equal("beating", w.beating(), false)
	})
}

func TestDryRunPlansAndWritesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		planned := drain(fail, undo(succeed))
		planned.Action.Plan = func(context.Context, *engine.Call, json.RawMessage) (engine.Plan, error) {
			return engine.Plan{Summary: "evict 3 pods"}, nil
		}
		p := w.start(engine.Options{Role: engine.Agent, DryRun: true, Pipelines: []*engine.Pipeline{pipeline(engine.SpotInterruption, heartbeat(), cordon(), planned)}})
		event := spot()
		for range 2 {
			p.Notify(event)
			w.pass(minute)
		}
		p.Withdraw(event)
		w.pass(minute)
		w.wantCalls()
		w.equal("writes", len(w.Requests("patch")), 0)
		w.equal("runs", w.count(engine.RunFinished), 1)
		w.contains("the log", w.logged(), "dry run: evict 3 pods")
		w.contains("the log", w.logged(), "dry run: Does cordon.")
	})
}
