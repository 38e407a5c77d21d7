package engine_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func TestNodeIsGivenBackWhenItsEventEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end func(*world, *process)
		why string
	}{
		"withdrawn":       {func(_ *world, p *process) { p.Withdraw(rebalance()) }, "withdrew"},
		"no longer shown": {func(_ *world, p *process) { p.sees(engine.RebalanceRecommendation) }, "withdrew"},
		"expired":         {func(w *world, _ *process) { w.pass(10 * minute) }, "expireAfter"},
		"rebooted":        {func(w *world, _ *process) { w.RebootNode("a") }, "restarted"},
		"running again":   {func(_ *world, p *process) { p.Back("i-a", time.Now()) }, "running again"},
	} {
		for _, role := range roles {
			t.Run(name+" in "+string(role), func(t *testing.T) {
				simulate(t, func(w *world) {
					advice := pipeline(engine.RebalanceRecommendation, cordon(), drain(hang), complete())
					advice.ExpireAfter = 10 * minute
					p := w.start(engine.Options{Role: role, Pipelines: []*engine.Pipeline{advice}})
					p.sees(engine.RebalanceRecommendation, rebalance())
					w.pass(minute)
					w.wantCordon(true)
					c.end(w, p)
					w.pass(second)
					w.wantCalls("cordon", "drain", "notify")
					w.equal("why the drain stopped", w.last("drain").cause.Error(), engine.ErrWithdrawn.Error())
					w.contains("what finally is told", w.last("notify").Run.Error, c.why)
					w.wantRuns("finished withdrawn ended")
					w.wantCordon(false)
				})
			})
		}
	}
}

func TestNothingElseUndoesARun(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, cordon(), step("x", fail, undo(succeed)))
		first := w.agent(p)
		first.Notify(spot())
		w.pass(minute)
		first.stop()
		w.agent(p)
		mend := w.Outage()
		w.pass(10 * minute)
		mend()
		kubetest.Edit(w.Cluster, "", "a", func(n *corev1.Node) {
			n.Status.NodeInfo.BootID, n.Status.Conditions[0].Status = "booting", corev1.ConditionFalse
		})
		w.pass(hour)
		w.wantCordon(true)
		w.wantCalls("cordon", "x", "notify")
	})
}

func TestChangesAreUndoneNewestFirstWithWhatTheyRemembered(t *testing.T) {
	simulate(t, func(w *world) {
		var recalled []string
		remember := func(ctx context.Context, call *engine.Call) error { return call.Remember(ctx, "of "+call.Step) }
		recall := undo(func(_ context.Context, call *engine.Call) error {
			var state string
			call.Recall(&state)
			if w.Node("a").Spec.Unschedulable {
				state += ", cordoned"
			}
			recalled = append(recalled, state)
			return nil
		})
		p := pipeline(engine.SpotInterruption, step("before", remember, recall), cordon(), step("skipped", remember, recall, when(false, nil)), step("after", remember, recall))
		first := w.agent(p)
		first.Notify(spot())
		w.pass(minute)
		first.crash()
		w.RebootNode("a")
		w.agent(p)
		w.pass(second)
		w.equal("what was undone", recalled, []string{"of after, cordoned", "of before"})
		w.equal("undo entries", len(w.record("a").Undo), 0)
	})
}

func TestNodeIsKeptUntilItsLastStartedEventEnds(t *testing.T) {
	simulate(t, func(w *world) {
		agent := w.agent(pipeline(engine.RebalanceRecommendation, cordon()), upkeep(cordon()))
		controller := w.controller(pipeline(engine.LifecycleTerminate, cordon()))
		agent.Notify(maintenance("far", w.at(1000*hour)))
		agent.Notify(rebalance())
		w.pass(second)
		controller.Notify(hook("a"))
		w.pass(second)
		agent.Withdraw(rebalance())
		w.pass(hour)
		w.wantCordon(true)
		controller.Withdraw(hook("a"))
		w.pass(second)
		w.wantCordon(false)
	})
}

func TestFailingUndoDoesNotKeepTheNodeCordoned(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(pipeline(engine.SpotInterruption, cordon(), step("x", succeed, undo(until(w.at(4*minute), hang)))))
		p.Notify(spot())
		w.pass(second)
		w.RebootNode("a")
		w.pass(2 * minute)
		w.wantCordon(false)
		w.equal("undo entries", len(w.record("a").Undo), 1)
		w.pass(10 * minute)
		w.equal("undo entries", len(w.record("a").Undo), 0)
		w.wantCalls("cordon", "x", "notify", "undo x", "undo x")
	})
}

func TestNewEventStopsAnUndo(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(pipeline(engine.RebalanceRecommendation, cordon(), step("x", succeed, undo(hang))), pipeline(engine.SpotInterruption, cordon()))
		p.Notify(rebalance())
		w.pass(second)
		p.Withdraw(rebalance())
		w.pass(second)
		p.Notify(spot())
		w.pass(hour)
		w.wantEnd("undo x", 2*second, nil)
		w.wantCordon(true)
	})
}

func TestRunThatBeganBlindStillEndsOnAReboot(t *testing.T) {
	simulate(t, func(w *world) {
		mend := w.Outage()
		w.agent(pipeline(engine.SpotInterruption, step("warn", succeed), cordon())).Notify(spot())
		w.pass(20 * second)
		w.wantCalls("warn")
		mend()
		w.pass(minute)
		w.wantCordon(true)
		w.RebootNode("a")
		w.pass(second)
		w.wantCordon(false)
	})
}

func TestUndoThatCannotStartIsKeptAndTriedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(pipeline(engine.SpotInterruption, cordon(), step("x", succeed, undo(until(w.at(hour), fail)))))
		p.Notify(spot())
		w.pass(second)
		w.RebootNode("a")
		w.pass(50 * minute)
		w.wantCordon(false)
		w.equal("undo entries", len(w.record("a").Undo), 1)
		w.pass(20 * minute)
		w.equal("undo entries", len(w.record("a").Undo), 0)
		w.equal("whether the last try came after the plugin was mended", w.last("undo x").start.After(w.at(hour)), true)
	})
}

func TestUndoOutlastsAConfigurationThatLacksItsStepForADay(t *testing.T) {
	for absence, calls := range map[time.Duration]int{hour: 1, 25 * hour: 0} {
		simulate(t, func(w *world) {
			whole := pipeline(engine.SpotInterruption, cordon(), step("x", succeed, undo(succeed)))
			first := w.agent(whole)
			first.Notify(spot())
			w.pass(second)
			first.stop()
			w.RebootNode("a")
			mistaken := w.agent(pipeline(engine.SpotInterruption, cordon()))
			w.pass(absence)
			w.wantCordon(false)
			mistaken.stop()
			w.agent(whole)
			w.pass(minute)
			w.equal("the calls of the undo", len(w.calls("undo x")), calls)
			w.equal("undo entries", len(w.record("a").Undo), 0)
		})
	}
}
