package engine_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func upkeep(steps ...engine.Step) *engine.Pipeline {
	p := pipeline(engine.ScheduledMaintenance, steps...)
	p.StartBefore = 30 * minute
	return p
}

func TestMaintenanceWaitsDurablyAndFollowsRescheduling(t *testing.T) {
	for name, moved := range map[string]time.Duration{"as it was": 10 * hour, "earlier": 3 * hour, "later": 20 * hour} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				first := w.agent(upkeep(cordon()))
				first.sees(engine.ScheduledMaintenance, maintenance("m", w.at(10*hour)))
				w.pass(hour)
				w.wantRuns("waiting running")
				first.sees(engine.ScheduledMaintenance, maintenance("m", w.at(moved)))
				w.RebootNode("a")
				w.pass(second)
				first.crash()
				w.agent(upkeep(cordon()))
				w.pass(moved)
				w.wantCalls("cordon", "notify")
				w.wantStart("cordon", moved-30*minute)
			})
		})
	}
}

func TestMaintenanceCancelledWhileTheAgentWasDownNeverStarts(t *testing.T) {
	simulate(t, func(w *world) {
		first := w.agent(upkeep(cordon()))
		first.sees(engine.ScheduledMaintenance, maintenance("m", w.at(2*hour)))
		w.pass(minute)
		first.crash()
		w.agent(upkeep(cordon())).sees(engine.ScheduledMaintenance)
		w.pass(3 * hour)
		w.wantCalls("notify")
		w.wantRuns("finished withdrawn ended")
	})
}

func TestMaintenancePutOffAfterItsStartGivesTheNodeBackUntilThen(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(upkeep(cordon()))
		p.sees(engine.ScheduledMaintenance, maintenance("m", w.at(10*minute)))
		w.pass(minute)
		w.wantCordon(true)
		p.sees(engine.ScheduledMaintenance, maintenance("m", w.at(5*hour)))
		w.pass(minute)
		w.wantCordon(false)
		w.pass(5 * hour)
		w.wantStart("cordon", 5*hour-30*minute)
		w.wantRuns("finished success ended", "finished success")
	})
}

func TestLaterMaintenanceOutlivesTheRebootOfAnEarlierOne(t *testing.T) {
	simulate(t, func(w *world) {
		w.controller(upkeep(cordon()))
		w.agent(upkeep(cordon())).sees(engine.ScheduledMaintenance, maintenance("soon", w.at(hour)), maintenance("late", w.at(5*hour)))
		w.pass(hour)
		w.RebootNode("a")
		w.pass(minute)
		w.wantCordon(false)
		w.pass(4 * hour)
		w.wantStart("cordon", 5*hour-30*minute)
		w.equal("the second event", w.last("cordon").Event.ID, "late")
	})
}

func TestHookIsNotPutOffByItsOwnLongTimeout(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.LifecycleTerminate, heartbeat(), drain(takes(minute)), complete())
		p.StartBefore = 30 * minute
		resolve := func(ctx context.Context, event engine.Event, _ *engine.Pipeline) (engine.Event, error) {
			return due(event, w.at(48*hour)), takes(second)(ctx, nil)
		}
		w.start(engine.Options{Role: engine.Controller, Pipelines: []*engine.Pipeline{p}, Resolve: resolve}).Notify(hook("a"))
		w.pass(5 * minute)
		w.wantRuns("finished success")
	})
}

// oneAtATime is a scale-in pipeline with one slot for each group.
func oneAtATime(steps ...engine.Step) *engine.Pipeline {
	p := pipeline(engine.LifecycleTerminate, append([]engine.Step{heartbeat(), cordon()}, steps...)...)
	p.Concurrency = &engine.Concurrency{Limit: 1, Per: func(s engine.Scope) (string, error) { return s.Event.Group, nil }}
	return p
}

func (w *world) wantCordoned(want ...string) {
	w.Helper()
	var got []string
	for _, v := range w.calls("cordon") {
		got = append(got, v.Node.Name)
	}
	slices.Sort(got)
	w.equal("the nodes worked on", got, want)
}

func TestGroupDrainsInTurnWhileWaitingHooksAreKeptAlive(t *testing.T) {
	simulate(t, func(w *world) {
		for _, name := range []string{"b", "c", "other"} {
			w.AddNode(name)
		}
		p, other := w.controller(oneAtATime(drain(takes(minute)), complete())), hook("other")
		other.Group = "another"
		for _, event := range []engine.Event{hook("a"), hook("c"), hook("b"), other} {
			p.Notify(event)
			w.pass(second)
		}
		w.wantCordoned("a", "other")
		w.equal("heartbeats", len(w.calls("heartbeat")), 4)
		w.equal("waiting runs", p.Runs()["waiting"], 2)
		w.pass(minute)
		w.wantCordoned("a", "c", "other")
		w.pass(minute)
		w.wantStart("cordon", 2*minute)
	})
}

func TestLeaderInDoubtGivesOutNoSlotButKeepsTheHookAlive(t *testing.T) {
	simulate(t, func(w *world) {
		sure := make(chan struct{})
		w.start(engine.Options{
			Role: engine.Controller, Pipelines: []*engine.Pipeline{oneAtATime(drain(hang))},
			LeaseValid: func() bool { return closed(sure) },
		}).Notify(hook("a"))
		w.pass(minute)
		w.wantCordoned()
		w.equal("the hook is kept alive", w.beating(), true)
		close(sure)
		w.pass(second)
		w.wantCordoned("a")
	})
}

func TestSlotIsHeldAcrossAFailoverUntilTheNodeIsGoneOrRestored(t *testing.T) {
	for name, release := range map[string]func(*world, *process){
		"deleted":   func(w *world, _ *process) { w.lose("b") },
		"gone":      func(_ *world, p *process) { p.Gone("i-b") },
		"withdrawn": func(_ *world, p *process) { p.Withdraw(hook("b")) },
		"rebooted":  func(w *world, _ *process) { w.RebootNode("b") },
	} {
		for how, do := range map[string]work{"failed": fail, "succeeded": succeed} {
			t.Run(how+" and "+name, func(t *testing.T) {
				simulate(t, func(w *world) {
					w.AddNode("b")
					first := w.controller(oneAtATime(drain(do)))
					first.Notify(hook("b"))
					w.pass(second)
					first.Notify(hook("a"))
					w.pass(second)
					first.crash()
					next := w.controller(oneAtATime(drain(do)))
					w.pass(2 * hour)
					w.wantCordoned("b")
					release(w, next)
					w.pass(second)
					w.wantCordoned("a", "b")
				})
			})
		}
	}
}

func TestSlotIsHeldWhileItsNodeRegistersAgainAndItsHookIsNotCompleted(t *testing.T) {
	simulate(t, func(w *world) {
		node := w.AddNode("b")
		p := w.controller(oneAtATime(drain(succeed), step("complete", until(w.at(minute), flake), is(engine.CompletesHook|engine.Destructive))))
		p.Notify(hook("b"))
		w.pass(second)
		p.Notify(hook("a"))
		w.pass(second)
		w.Remove(node)
		w.pass(second)
		w.AddNode("b")
		w.pass(50 * second)
		w.wantCordoned("b")
		w.pass(20 * second)
		w.wantCordoned("a", "b")
	})
}

func TestRunStopsWaitingForASlotNearItsDeadline(t *testing.T) {
	for timeout, start := range map[time.Duration]time.Duration{0: 50 * minute, 25 * minute: 35 * minute} {
		t.Run(timeout.String(), func(t *testing.T) {
			simulate(t, func(w *world) {
				w.AddNode("b")
				limited := oneAtATime()
				limited.Timeout = timeout
				p := w.controller(limited)
				p.Notify(hook("b"))
				w.pass(second)
				p.Notify(due(hook("a"), w.at(hour)))
				w.pass(hour)
				w.wantStart("cordon", start)
			})
		})
	}
}

func TestPipelinesWithOneNameShareSlots(t *testing.T) {
	simulate(t, func(w *world) {
		w.AddNode("b")
		hooks, advice := pipeline(engine.LifecycleTerminate, cordon()), pipeline(engine.RebalanceRecommendation, cordon())
		hooks.Concurrency = &engine.Concurrency{Limit: 1, Name: "shared"}
		advice.Concurrency = hooks.Concurrency
		p := w.controller(hooks, advice)
		for _, event := range []engine.Event{rebalance(), hook("b"), hook("a")} {
			p.Notify(event)
			w.pass(second)
		}
		w.wantCordoned("a", "a")
	})
}
