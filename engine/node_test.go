package engine_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
)

func TestOnlyALivingNodeMakesANoticeStale(t *testing.T) {
	off := func(state string, ago time.Duration) func() engine.Event {
		return func() engine.Event {
			return engine.Event{
				Type: engine.InstanceStateChange, Source: "sqs", InstanceID: "i-a", Effect: engine.EffectStop,
				NoticeTime: time.Now().Add(-ago), Attributes: map[string]string{"state": state},
			}
		}
	}
	overdue := func(event func() engine.Event, by time.Duration) func() engine.Event {
		return func() engine.Event { return due(event(), time.Now().Add(-by)) }
	}
	upkeep := func() engine.Event { return maintenance("m", time.Time{}) }
	for name, c := range map[string]struct {
		event       func() engine.Event
		dead, stale bool
	}{
		"stopped hours ago":          {event: off("stopped", 3*hour), stale: true},
		"and still off":              {event: off("stopped", 3*hour), dead: true},
		"stopped just now":           {event: off("stopped", 10*second)},
		"still stopping":             {event: off("stopping", 3*minute)},
		"a spot notice of hours ago": {event: overdue(spot, 3*hour), stale: true},
		"a late spot notice":         {event: overdue(spot, minute)},
		"a maintenance window":       {event: overdue(upkeep, 2*hour)},
		"last week's maintenance":    {event: overdue(upkeep, 7*24*hour), stale: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				if w.pass(hour); c.dead {
					w.SetCondition("a", corev1.NodeReady, corev1.ConditionUnknown)
				}
				event := c.event()
				receipt := w.controller(pipeline(event.Type, cordon())).Notify(event)
				w.pass(second)
				w.wantCordon(!c.stale)
				w.equal("whether it was counted as stale", w.count(engine.EventStale) == 1, c.stale)
				w.equal("whether its message may be deleted", closed(receipt), true)
			})
		})
	}
}

func TestStaleNoticeThatWaitedIsCheckedBeforeItsRunStarts(t *testing.T) {
	simulate(t, func(w *world) {
		p := upkeep(cordon())
		first := w.controller(p)
		first.Notify(maintenance("m", w.at(10*hour)))
		w.pass(second)
		first.stop()
		w.pass(7 * 24 * hour)
		w.controller(p)
		w.pass(minute)
		w.equal("cordons", len(w.calls("cordon")), 0)
		w.equal("whether the event is live", w.record("a").Runs[0].Live(), false)
	})
}

func TestReplayedMessageDoesNotMoveAMaintenanceBack(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(upkeep(cordon()))
		old, moved := maintenance("m", w.at(2*hour)), maintenance("m", w.at(100*hour))
		old.NoticeTime, moved.NoticeTime = w.at(-hour), w.at(0)
		for _, event := range []engine.Event{old, moved, old} {
			p.Notify(event)
			w.pass(second)
		}
		w.pass(3 * hour)
		w.wantCalls()
	})
}

func TestNearTheDeadlineNoStepKeepsTheDrainFromStarting(t *testing.T) {
	for name, do := range map[string]work{"fails": fail, "keeps failing": flake, "hangs": hang} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.agent(pipeline(engine.SpotInterruption, step("x", do), drain(succeed, needs(30*second)), complete())).Notify(spot())
				w.pass(2 * minute)
				if left := w.at(2 * minute).Sub(w.last("drain").start); left < 40*second {
					w.Errorf("the drain started with %s left", left)
				}
				w.equal("completions", len(w.calls("complete")), 0)
				w.contains("what finally is told", w.last("notify").Run.Error, "step x")
			})
		})
	}
}

func TestRunOfAnInstallationThatIsGoneIsTakenOverBeforeItsDeadline(t *testing.T) {
	simulate(t, func(w *world) {
		start := func(name string) *process {
			return w.start(engine.Options{Role: engine.Controller, Installation: name, Pipelines: []*engine.Pipeline{upkeep(cordon())}})
		}
		old := start("old")
		old.Notify(maintenance("m", w.at(10*hour)))
		w.pass(second)
		old.stop()
		start("new")
		w.pass(9*hour + 45*minute)
		w.wantCordon(false)
		w.pass(10 * minute)
		w.wantCordon(true)
	})
}

func TestFinishedRunIsKeptWhenItsNodeRegistersAgainAfterTheHook(t *testing.T) {
	simulate(t, func(w *world) {
		p, notice := w.controller(pipeline(engine.SpotInterruption, drain(succeed)), pipeline(engine.LifecycleTerminate, complete())), spot()
		p.Notify(notice)
		w.pass(second)
		p.Notify(hook("a"))
		w.pass(second)
		w.Remove(w.Node("a"))
		w.pass(second)
		w.AddNode("a")
		w.pass(second)
		p.Notify(notice)
		w.pass(second)
		w.wantRuns("finished success", "finished success")
		w.wantCalls("drain", "notify", "complete", "notify")
	})
}

func TestEndedEventIsRememberedWhenItsNodeIsDeletedSoonAfter(t *testing.T) {
	for name, between := range map[string]func(*process, *engine.Pipeline) *process{
		"by the same engine": func(p *process, _ *engine.Pipeline) *process { return p },
		"after a reload":     func(p *process, same *engine.Pipeline) *process { return p.reload(same) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				scaleIn := pipeline(engine.LifecycleTerminate, step("other", succeed), complete())
				p, event := w.controller(scaleIn), hook("a")
				p.Notify(event)
				w.pass(second)
				w.RebootNode("a")
				w.pass(minute)
				w.wantRuns("finished success ended")
				p = between(p, scaleIn)
				w.pass(minute)
				w.Remove(w.Node("a"))
				w.pass(minute)
				w.equal("the repeat is acknowledged", closed(p.Notify(event)), true)
				w.pass(minute)
				w.wantCalls("other", "complete", "notify")
				w.pass(16 * minute)
				w.equal("what is still in memory", p.Remembered(), 0)
			})
		})
	}
}

func TestNodeThatRegistersAfterItsMachineWasReportedOffIsCordonedByTheNextNotice(t *testing.T) {
	simulate(t, func(w *world) {
		p, notice := w.controller(pipeline(engine.SpotInterruption, cordon())), spot()
		p.Notify(notice)
		w.pass(second)
		p.Gone("i-a")
		w.pass(second)
		w.Remove(w.Node("a"))
		w.pass(second)
		w.AddNode("a")
		w.pass(second)
		w.wantCordon(false)
		p.Notify(notice)
		w.pass(second)
		w.wantCordon(true)
		w.wantCalls("cordon", "notify", "cordon", "notify")
	})
}
