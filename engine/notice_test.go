package engine_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func TestFirstMatchingPipelineHandlesTheEvent(t *testing.T) {
	simulate(t, func(w *world) {
		named := func(name string) *engine.Pipeline {
			p := pipeline(engine.SpotInterruption, step(name, succeed))
			p.Name = name
			return p
		}
		selector, broken, condition := named("selector"), named("broken"), named("condition")
		selector.NodeSelector = func(labels map[string]string) bool { return labels["pool"] == "gpu" }
		broken.If = func(engine.Scope) (bool, error) { return true, errBroken }
		condition.If = func(s engine.Scope) (bool, error) { return s.Node.Name == "a", nil }
		p := w.controller(selector, broken, condition, named("rest"))
		p.Notify(spot())
		w.equal("an unmatched event is acknowledged", closed(p.Notify(rebalance())), true)
		w.pass(second)
		w.wantCalls("condition", "notify")
		w.equal("unmatched events", w.count(engine.EventUnmatched), 1)
		w.contains("the log", w.logged(), "no pipeline handles this event")
	})
}

func TestEventRunsOnceHoweverOftenAndWhereverItIsDelivered(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, cordon(), drain(takes(20*second)))
		agent, controller := w.agent(p), w.controller(p)
		for i := range 6 {
			queued := via("sqs", spot())
			queued.ID = fmt.Sprint("id-", i%2)
			agent.sees(engine.SpotInterruption, spot())
			receipt := controller.Notify(queued)
			w.pass(10 * second)
			w.equal("acknowledged", closed(receipt), true)
		}
		w.wantCalls("cordon", "drain", "notify")
		w.wantRuns("finished success")
		w.equal("the notices kept", len(w.record("a").Runs[0].Notices), 3)
		w.equal("the deadline", w.record("a").Runs[0].Deadline(), w.at(2*minute))
		w.equal("the trace", w.tree(), "spot-interruption(cordon drain notify)")
	})
}

func TestRoleThatLosesTheRaceForARunStillAddsItsNotice(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, cordon(), drain(hang))
		agent, controller := w.agent(p), w.controller(p)
		// Both derive the same id for the run, and only the controller can store it.
		agent.cut()
		agent.Notify(due(spot(), w.at(minute)))
		controller.Notify(via("sqs", spot()))
		w.pass(second)
		agent.cutOff.Store(false)
		w.pass(10 * second)
		runs := w.record("a").Runs
		w.equal("runs", len(runs), 1)
		w.equal("the owner", runs[0].Owner, engine.Controller)
		w.equal("the deadline", runs[0].Deadline(), w.at(minute))
	})
}

func TestOnlyNewsRestartsAnEndedEvent(t *testing.T) {
	for name, c := range map[string]struct {
		id, nextID string
		undated    bool
		issued     time.Duration
		runs       int
	}{
		"a lingering notice":            {runs: 1},
		"a lingering undated notice":    {undated: true, runs: 1},
		"a notice from before the end":  {issued: 30 * second, runs: 1},
		"a notice issued after the end": {issued: 90 * second, runs: 2},
		"the same id, however dated":    {id: "x", nextID: "x", issued: 90 * second, runs: 1},
		"a new id":                      {id: "x", nextID: "y", runs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := pipeline(engine.RebalanceRecommendation, cordon())
				p.ExpireAfter = minute
				first, next := rebalance(), rebalance()
				first.ID, next.ID, next.NoticeTime = c.id, c.nextID, w.at(c.issued)
				if c.undated {
					first.NoticeTime, next.NoticeTime = time.Time{}, time.Time{}
				}
				before := w.agent(p)
				before.sees(first.Type, first)
				w.pass(2 * minute)
				before.stop()
				w.agent(p).sees(next.Type, next)
				w.pass(second)
				w.equal("runs", len(w.calls("cordon")), c.runs)
				w.wantCordon(c.runs == 2)
			})
		})
	}
}

func TestNoticeSeenBeforeTheNodeIsReadIsCountedForWhatItIs(t *testing.T) {
	simulate(t, func(w *world) {
		p, lingering := pipeline(engine.RebalanceRecommendation, cordon()), rebalance()
		p.ExpireAfter = minute
		for restarts := range 3 {
			mend := w.Outage()
			agent := w.agent(p)
			agent.sees(engine.RebalanceRecommendation, lingering)
			w.pass(second)
			mend()
			w.pass(40 * second)
			w.equal("accepted", w.count(engine.EventAccepted), 1)
			w.equal("repeated", w.count(engine.EventRepeated), restarts)
			agent.stop()
		}
		w.wantRuns("finished success ended")
	})
}

func TestNoticeThatCannotWaitForTheNodeIsCountedWhenItsRunStarts(t *testing.T) {
	simulate(t, func(w *world) {
		mend := w.Outage()
		w.agent(pipeline(engine.SpotInterruption, step("warn", succeed))).Notify(spot())
		w.pass(6 * second)
		w.wantCalls("warn", "notify")
		w.equal("accepted in the outage", w.count(engine.EventAccepted), 1)
		mend()
		w.pass(minute)
		w.equal("counted in all", w.count(engine.EventAccepted)+w.count(engine.EventRepeated), 1)
	})
}

func TestWithdrawalThatOvertakesItsNoticeStillCounts(t *testing.T) {
	simulate(t, func(w *world) {
		p, event := w.controller(pipeline(engine.ScheduledMaintenance, cordon())), maintenance("m", w.at(hour))
		p.Withdraw(event)
		w.pass(second)
		w.equal("acknowledged", closed(p.Notify(event)), true)
		w.pass(second)
		w.wantCalls()
	})
}

func TestNewNoticeIsNotLostInARunThatEndsBeforeItIsStored(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.ScheduledMaintenance, cordon()))
		p.Notify(maintenance("first", w.at(hour)))
		w.pass(second)
		p.Notify(maintenance("second", w.at(hour)))
		w.pass(time.Millisecond)
		w.amend("a", func(r *engine.Record) { r.Runs[0].Ended = time.Now() })
		w.pass(second)
		w.wantRuns("finished success ended", "finished success")
	})
}

func TestNoticeFromBeforeTheMachineCameBackIsVoid(t *testing.T) {
	simulate(t, func(w *world) {
		p, old := w.controller(pipeline(engine.SpotInterruption, cordon())), spot()
		w.pass(hour)
		p.Back("i-a", time.Now())
		p.Notify(old)
		w.pass(second)
		w.wantCalls()
		p.Notify(spot())
		w.pass(second)
		w.wantCalls("cordon", "notify")
	})
}

func TestNewTokenAfterACompletedHookIsANewRun(t *testing.T) {
	simulate(t, func(w *world) {
		p, event := w.controller(pipeline(engine.LifecycleTerminate, complete())), hook("a")
		for _, event.ID = range []string{"one", "one", "two", "one"} {
			p.Notify(event)
			w.pass(second)
		}
		w.wantRuns("finished success ended", "finished success")
	})
}

func TestRebootIsNotLostInTheRunOfALiveMigration(t *testing.T) {
	simulate(t, func(w *world) {
		migration, reboot := pipeline(engine.ScheduledMaintenance), pipeline(engine.ScheduledMaintenance, cordon())
		migration.Name = "migration"
		migration.If = func(s engine.Scope) (bool, error) { return s.Event.Effect == engine.EffectMigrate, nil }
		p, freeze := w.agent(migration, reboot), maintenance("freeze", w.at(hour))
		freeze.Effect = engine.EffectMigrate
		p.sees(freeze.Type, freeze)
		w.pass(second)
		p.sees(freeze.Type, freeze, maintenance("reboot", w.at(hour)))
		w.pass(second)
		w.wantCalls("notify", "cordon", "notify")
		p.sees(freeze.Type, freeze)
		w.pass(second)
		w.wantRuns("finished success", "finished success ended")
	})
}

func TestFlappingEventLeavesFewTombstonesAndRunsOnceEachTime(t *testing.T) {
	for _, writable := range []bool{true, false} {
		t.Run(fmt.Sprint("writable=", writable), func(t *testing.T) {
			simulate(t, func(w *world) {
				const flaps = 12
				p, mend := w.agent(pipeline(engine.RebalanceRecommendation)), func() {}
				if !writable {
					mend = w.Fail("patch", kubetest.Status(500))
				}
				for range flaps {
					p.sees(engine.RebalanceRecommendation, rebalance())
					w.pass(second)
					p.sees(engine.RebalanceRecommendation)
					w.pass(second)
				}
				mend()
				w.pass(minute)
				p.sees(engine.RebalanceRecommendation, rebalance())
				w.pass(minute)
				w.equal("runs", len(w.calls("notify")), flaps+1)
				w.equal("recorded runs", len(w.runs("a")), 4)
			})
		})
	}
}

func TestInstanceWithoutANodeSkipsNodeSteps(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), cordon(), step("other", takes(second)), complete()))
		mend := w.Fail("list nodes", kubetest.Status(500))
		receipt := p.Notify(hook("stranger"))
		w.pass(20 * minute)
		w.wantCalls()
		w.equal("beating while the Node cannot be looked for", w.beating(), true)
		mend()
		for len(w.calls("other")) == 0 {
			w.pass(100 * time.Millisecond)
		}
		w.equal("acknowledged with nowhere to record it", closed(receipt), false)
		w.pass(2 * second)
		w.equal("acknowledged once finished", closed(receipt), true)
		w.equal("a repeat is acknowledged", closed(p.Notify(hook("stranger"))), true)
		w.pass(second)
		w.wantCalls("other", "complete", "notify")
	})
}

func TestHeldRunWithoutANodeEndsAtItsDeadline(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), step("x", fail)))
		receipt := p.Notify(due(hook("stranger"), w.at(5*minute)))
		w.pass(4 * minute)
		w.equal("held runs", p.Runs()["held"], 1)
		w.pass(2 * minute)
		w.equal("held runs", p.Runs()["held"], 0)
		w.equal("acknowledged", closed(receipt), true)
	})
}

func TestLaunchEventWaitsForItsNodeAndEndsWithItsRun(t *testing.T) {
	simulate(t, func(w *world) {
		event := hook("new")
		event.Type = engine.LifecycleLaunch
		p := w.controller(pipeline(event.Type, step("ready", takes(minute)), complete()))
		receipt := p.Notify(event)
		w.pass(30 * second)
		w.AddNode("new")
		w.pass(second)
		w.equal("recorded once there is a Node", closed(receipt), true)
		p.Back("i-new", time.Now())
		w.pass(minute)
		w.wantCalls("ready", "complete", "notify")
		w.equal("its runs", w.runs("new"), []string{"finished success ended"})
	})
}

func TestReplacementWithTheSameNameIsLeftAlone(t *testing.T) {
	simulate(t, func(w *world) {
		mend := w.Fail("patch", kubetest.Status(500))
		w.controller(pipeline(engine.LifecycleTerminate, cordon(), drain(succeed), complete())).Notify(hook("a"))
		w.pass(minute)
		w.Remove(w.Node("a"))
		w.AddNode("a", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-other" })
		w.pass(0)
		mend()
		w.pass(minute)
		w.wantCordon(false)
		w.wantRuns()
		w.equal("drains", len(w.calls("drain")), 0)
		w.equal("the old instance's hook is completed", len(w.calls("complete")), 1)
	})
}

func TestMachineThatRegistersAgainLateIsHandledAgain(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.SpotInterruption, cordon(), drain(takes(minute))))
		p.Notify(spot())
		w.pass(10 * second)
		w.Remove(w.Node("a"))
		w.pass(31 * second)
		w.equal("the outcome", w.last("notify").Run.Outcome, engine.Lost)
		w.AddNode("a")
		w.pass(minute)
		p.Notify(spot())
		w.pass(2 * minute)
		w.wantCordon(true)
		w.wantRuns("finished success")
	})
}

func (w *world) drill(id string, change func(*engine.RunRecord)) {
	w.amend("a", func(r *engine.Record) {
		run := engine.RunRecord{ID: id, Event: via("drill", spot()), Seen: time.Now()}
		run.Event.Drill = true
		change(&run)
		r.Runs = append(r.Runs, run)
	})
	w.pass(second)
}

func TestDrillIsClaimedOnceAndSparesTheInstance(t *testing.T) {
	for name, c := range map[string]struct {
		role        engine.Role
		destructive bool
		calls       []string
	}{
		"by either":         {"", false, []string{"cordon", "notify"}},
		"by the agent":      {engine.Agent, false, []string{"cordon", "notify"}},
		"by the controller": {engine.Controller, false, []string{"cordon", "notify"}},
		"unless told":       {"", true, []string{"cordon", "complete", "notify"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := pipeline(engine.SpotInterruption, cordon(), complete())
				w.agent(p)
				w.controller(p)
				w.drill("drill", func(run *engine.RunRecord) { run.For, run.Destructive = c.role, c.destructive })
				w.wantCalls(c.calls...)
				w.wantRuns("finished success")
				w.equal("the hard deadline", w.last("cordon").deadlines.Hard.Round(second), w.at(110*second))
				if c.role != "" {
					w.equal("the handler", w.last("cordon").by.role, c.role)
				}
			})
		})
	}
}

func TestRealNoticeIsSeparateFromADrill(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(pipeline(engine.SpotInterruption, cordon(), complete()))
		w.drill("drill", func(*engine.RunRecord) {})
		p.Notify(spot())
		w.pass(second)
		w.amend("a", func(r *engine.Record) { r.Runs[0].Ended = time.Now() })
		w.pass(hour)
		w.wantCalls("cordon", "notify", "cordon", "complete", "notify")
		w.wantCordon(true)
	})
}

func TestDrillsDoNotFillTheRecord(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(pipeline(engine.SpotInterruption, cordon()))
		for i := range 10 {
			w.drill(fmt.Sprint("drill-", i), func(*engine.RunRecord) {})
			w.amend("a", func(r *engine.Record) { r.Runs[len(r.Runs)-1].Ended = time.Now() })
			w.pass(second)
			w.wantCordon(false)
		}
		w.equal("recorded runs", len(w.runs("a")), 4)
	})
}
