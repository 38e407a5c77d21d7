package engine_test

import (
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

var roles = []engine.Role{engine.Agent, engine.Controller}

func TestNoticeRunsItsPipelineAndARebootGivesTheNodeBack(t *testing.T) {
	for _, role := range roles {
		t.Run(string(role), func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.start(engine.Options{Role: role, Pipelines: []*engine.Pipeline{pipeline(engine.SpotInterruption, cordon(), drain(takes(5*second)))}})
				receipt := p.Notify(spot())
				w.pass(0)
				w.equal("acknowledged", closed(receipt), true)
				w.wantCordon(true)
				w.wantStart("drain", 0)
				w.equal("the count of runs", p.Runs(), map[string]int{"waiting": 0, "running": 1, "held": 0})
				w.pass(minute)
				w.wantCalls("cordon", "drain", "notify")
				w.wantRuns("finished success")
				w.equal("what finally saw", w.last("notify").Run.Outcome, engine.Success)
				w.equal("the drain's outputs", string(w.last("notify").Steps["drain"].Outputs), `{"by":"drain"}`)

				w.RebootNode("a")
				w.pass(second)
				w.wantCordon(false)
				w.wantRuns("finished success ended")
				w.equal("reports of a restored node", w.count(engine.NodeRestored), 1)
				writes := len(w.Requests("patch"))
				w.pass(hour)
				w.equal("writes while idle", len(w.Requests("patch")), writes)
				if writes > 6 {
					t.Errorf("%d writes for one run and its undo", writes)
				}
			})
		})
	}
}

func TestControllerForgetsMachinesThatHaveGone(t *testing.T) {
	simulate(t, func(w *world) {
		agent := w.agent(pipeline(engine.SpotInterruption, drain(hang)))
		p := w.controller(oneAtATime(drain(until(w.at(second), fail)), complete()))
		agent.Notify(spot())
		w.pass(0)
		agent.crash()
		nodes := []string{"a", "b", "c"}
		w.AddNode("b")
		w.AddNode("c")
		for _, name := range append(nodes, "stranger") {
			p.Notify(hook(name))
		}
		p.Back("i-foreign", time.Now())
		p.Gone("i-unknown")
		w.pass(minute)
		for _, name := range nodes {
			w.Remove(w.Node(name))
			w.pass(minute)
		}
		w.equal("a late notice for the agent's run is acknowledged", closed(p.Notify(via("sqs", spot()))), true)
		w.pass(2 * hour)
		w.equal("what is still in memory", p.Remembered(), 0)
	})
}

func TestNextEngineDoesNotRepeatTheRunOfAMachineThatHasGone(t *testing.T) {
	for name, c := range map[string]struct{ deletedAfter int }{
		"deleted before the first reload": {0},
		"deleted between two":             {1},
		"deleted after the last":          {2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				scaleIn := pipeline(engine.LifecycleTerminate, heartbeat(), step("other", takes(second)), complete())
				p, event := w.controller(scaleIn), hook("a")
				p.Notify(event)
				w.pass(minute)
				for reloads := range 3 {
					if reloads > 0 {
						p = p.reload(scaleIn)
					}
					if reloads == c.deletedAfter {
						w.Remove(w.Node("a"))
					}
					w.pass(minute)
				}
				w.equal("the repeat is acknowledged", closed(p.Notify(event)), true)
				w.pass(minute)
				w.wantCalls("other", "complete", "notify")
				w.pass(16 * minute)
				w.equal("what is still in memory", p.reload(scaleIn).Remembered(), 0)
			})
		})
	}
}

func TestNextEngineTakesUpARunThatHadNoNodeAndDidNotFinish(t *testing.T) {
	simulate(t, func(w *world) {
		p, event := w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), step("stuck", hang), complete())), hook("stranger")
		p.Notify(event)
		w.pass(second)
		p = p.reload(pipeline(engine.LifecycleTerminate, heartbeat(), complete()))
		w.pass(second)
		w.wantCalls("stuck")
		receipt := p.Notify(event)
		w.pass(minute)
		w.wantCalls("stuck", "complete", "notify")
		w.equal("acknowledged", closed(receipt), true)
	})
}
