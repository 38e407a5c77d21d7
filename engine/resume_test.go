package engine_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

var endings = map[string]func(*process){"crash": (*process).crash, "shutdown": (*process).stop}

func TestRunGoesOnFromItsFirstUnfinishedStep(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := pipeline(engine.LifecycleTerminate, heartbeat(), step("warn", succeed), cordon(), drain(takes(minute)), complete())
				first := w.controller(p)
				first.Notify(hook("a"))
				w.pass(10 * second)
				end(first)
				w.pass(5 * second)
				w.controller(p).Notify(hook("a"))
				w.pass(2 * minute)
				w.wantCalls("warn", "cordon", "drain", "drain", "complete", "notify")
				w.wantStart("heartbeat", 15*second)
				w.wantRuns("finished success")
				drains := w.calls("drain")
				w.equal("the key", drains[1].IdempotencyKey, drains[0].IdempotencyKey)
				w.equal("the step's start", drains[1].Started, drains[0].Started)
				w.equal("earlier outputs", string(drains[1].Steps["warn"].Outputs), `{"by":"warn"}`)
				if name == "shutdown" {
					w.equal("why the drain stopped", drains[0].cause.Error(), engine.ErrShutdown.Error())
				}
			})
		})
	}
}

func TestCrashInFinallyRepeatsOnlyTheStepUnderWay(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, drain(fail))
		p.Finally = append(p.Finally, step("slow", takes(5*second)))
		first := w.agent(p)
		first.Notify(spot())
		w.pass(second)
		first.crash()
		w.agent(p)
		w.pass(minute)
		w.wantCalls("drain", "notify", "slow", "slow")
		w.wantRuns("held failure")
	})
}

func TestEventThatEndedWhileNobodyRanLeavesNoStepRunning(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, heartbeat(), cordon(), drain(hang))
		first := w.agent(p)
		first.Notify(spot())
		w.pass(5 * second)
		first.crash()
		w.RebootNode("a")
		w.agent(p)
		w.pass(second)
		w.wantCalls("cordon", "drain", "notify")
		w.equal("the drain's outcome", w.last("notify").Steps["drain"].Outcome, engine.Withdrawn)
		w.wantCordon(false)
	})
}

func TestChangedPipelineResumesByStepName(t *testing.T) {
	simulate(t, func(w *world) {
		first := w.agent(pipeline(engine.SpotInterruption, step("dropped", succeed), cordon(), drain(hang)))
		first.Notify(spot())
		w.pass(5 * second)
		first.stop()
		changed := pipeline(engine.SpotInterruption, step("added", succeed), cordon(), drain(succeed))
		changed.Name, changed.ExpireAfter = "renamed", hour
		w.agent(changed)
		w.pass(second)
		w.wantCalls("dropped", "cordon", "drain", "added", "drain", "notify")
		w.wantRuns("finished success")
		w.pass(hour)
		w.wantCordon(false)
	})
}

func TestRunWhosePipelineIsGoneFailsAtItsDeadline(t *testing.T) {
	for name, do := range map[string]work{"running": hang, "held": fail} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				first := w.agent(pipeline(engine.SpotInterruption, cordon(), drain(do)))
				first.Notify(spot())
				w.pass(5 * second)
				first.stop()
				w.agent()
				w.amend("a", func(r *engine.Record) { r.Runs[0].RetriesAsked++ })
				w.pass(minute)
				w.wantRuns(map[string]string{"running": "waiting running", "held": "held failure"}[name])
				w.pass(minute)
				w.wantRuns("finished failure")
				w.RebootNode("a")
				w.pass(second)
				w.wantCordon(false)
			})
		})
	}
}

func TestRecordThatCannotBeWrittenDoesNotHoldBackTheDrain(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*world) func()
		delay time.Duration
	}{
		"refused": {func(w *world) func() { return w.Fail("patch", kubetest.Status(500)) }, 0},
		"hanging": {func(w *world) func() { return w.Delay("patch", kubetest.Forever) }, second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				mend := c.fault(w)
				p := w.controller(pipeline(engine.SpotInterruption, heartbeat(), step("x", succeed, undo(succeed)), step("y", succeed), drain(takes(100*second))))
				receipt := p.Notify(spot())
				w.pass(20 * second)
				repeat := p.Notify(spot())
				w.wantStart("heartbeat", 0)
				w.wantStart("drain", c.delay)
				w.equal("acknowledged before it is recorded", closed(receipt) || closed(repeat), false)
				mend()
				w.pass(minute)
				w.equal("acknowledged once it is recorded", closed(receipt) && closed(repeat), true)
				w.wantRuns("running running")
				w.wantCalls("x", "y", "drain")
			})
		})
	}
}

func TestWritesThatFailAfterBeingAppliedChangeNothingTwice(t *testing.T) {
	simulate(t, func(w *world) {
		w.patch = func(_ *process, request *http.Request) (*http.Response, error) {
			return nil, lose(w.RoundTrip(request))
		}
		p := w.agent(pipeline(engine.RebalanceRecommendation, cordon(), step("x", succeed, undo(succeed))))
		for range 5 {
			p.sees(engine.RebalanceRecommendation, rebalance())
			w.pass(20 * second)
			w.wantCordon(true)
			p.sees(engine.RebalanceRecommendation)
			w.pass(20 * second)
			w.wantCordon(false)
		}
		w.equal("runs", len(w.calls("notify")), 5)
		w.equal("undos", len(w.calls("undo x")), 5)
	})
}

// lose drops the answer to a write.
func lose(response *http.Response, err error) error {
	if err == nil {
		_ = response.Body.Close()
	}
	return errUnreachable
}

func TestKeysSurviveACrashBeforeAnythingIsRecorded(t *testing.T) {
	simulate(t, func(w *world) {
		p, event := pipeline(engine.LifecycleTerminate, step("x", hang)), hook("a")
		w.Fail("patch", kubetest.Status(500))
		for range 2 {
			process := w.controller(p)
			process.Notify(event)
			w.pass(5 * second)
			process.crash()
		}
		w.equal("the key", w.calls("x")[1].IdempotencyKey, w.calls("x")[0].IdempotencyKey)
	})
}

func TestOutageKeepsTheHookAliveAndTheDrainResumes(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.controller(pipeline(engine.LifecycleTerminate, heartbeat(), cordon(), drain(succeed), complete()))
		mend := w.Outage()
		p.Notify(hook("a"))
		w.pass(10 * minute)
		w.equal("beating", w.beating(), true)
		w.equal("hooks completed", len(w.calls("complete")), 0)
		mend()
		w.pass(minute)
		w.wantRuns("finished success")
	})
}

func TestErasedRecordIsWrittenAgain(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(pipeline(engine.SpotInterruption, step("x", succeed), drain(takes(minute)))).Notify(spot())
		w.pass(5 * second)
		kubetest.Edit(w.Cluster, "", "a", func(n *corev1.Node) { delete(n.Annotations, record.Annotation) })
		w.pass(second)
		w.wantRuns("running running")
		w.pass(minute)
		w.wantCalls("x", "drain", "notify")
	})
}

func TestControllerAdoptsAnAgentsRunOnceItsNodeIsNotReady(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, cordon(), drain(takes(30*second)))
		agent, controller := w.agent(p, upkeep(cordon())), w.controller(p, upkeep(cordon()))
		agent.Notify(spot())
		agent.Notify(maintenance("far", w.at(1000*hour)))
		w.pass(5 * second)
		agent.crash()
		w.pass(20 * second)
		w.wantCalls("cordon", "drain")
		w.KillNode("a")
		w.pass(minute)
		w.wantCalls("cordon", "drain", "drain", "notify")
		w.equal("who finished", w.last("notify").by.role, engine.Controller)
		w.equal("the owner of the waiting run", w.record("a").Runs[1].Owner, engine.Agent)
		controller.Gone("i-a")
		w.pass(second)
		w.wantRuns("finished success", "finished lost")
	})
}

func TestAdoptionThatIsNotStoredYieldsToAnAgentThatComesBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.patch = func(p *process, request *http.Request) (*http.Response, error) {
			if p.role == engine.Controller && time.Now().Before(w.at(20*second)) {
				return nil, errUnreachable
			}
			return w.RoundTrip(request)
		}
		p := pipeline(engine.SpotInterruption, drain(takes(minute)))
		agent := w.agent(p)
		w.controller(p)
		agent.Notify(spot())
		w.pass(5 * second)
		agent.crash()
		w.KillNode("a")
		w.pass(5 * second)
		w.SetCondition("a", corev1.NodeReady, corev1.ConditionTrue)
		w.agent(p)
		w.pass(2 * minute)
		w.wantCalls("drain", "drain", "drain", "notify")
		w.equal("who finished", w.last("notify").by.role, engine.Agent)
	})
}

func TestRunIsLostWhenItsMachineGoes(t *testing.T) {
	for name, vanish := range map[string]func(*world, *process){
		"terminated": func(_ *world, p *process) { p.Gone("i-a") },
		"deleted":    func(w *world, _ *process) { w.Remove(w.Node("a")) },
	} {
		for i, owner := range roles {
			t.Run(name+" under "+string(owner), func(t *testing.T) {
				simulate(t, func(w *world) {
					p := pipeline(engine.SpotInterruption, step("x", hang, undo(succeed)))
					agent, controller := w.agent(p), w.controller(p)
					w.processes[i].Notify(spot())
					w.pass(5 * second)
					agent.crash()
					vanish(w, controller)
					w.pass(hour)
					w.wantCalls("x", "notify")
					w.equal("the outcome", w.last("notify").Run.Outcome, engine.Lost)
				})
			})
		}
	}
}

func TestOwnerThatWasCutOffCannotPutBackAnOlderState(t *testing.T) {
	for name, stored := range map[string]bool{"the next resumes its run": true, "the next begins the run afresh": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				var old *process
				chatty := func(ctx context.Context, call *engine.Call) error {
					for i := 0; processOf(ctx) == old && ctx.Err() == nil; i++ {
						call.Progress(fmt.Sprint("tick ", i))
						_ = takes(second)(ctx, call)
					}
					return ctx.Err()
				}
				p, notice := pipeline(engine.LifecycleTerminate, drain(chatty), complete()), hook("a")
				old = w.controller(p)
				if !stored {
					old.cut()
				}
				old.Notify(notice)
				w.pass(5 * second)
				old.cut()
				w.pass(minute)
				if next := w.controller(p); !stored {
					next.Notify(notice)
				}
				w.pass(minute)
				w.wantRuns("finished success")
				old.cutOff.Store(false)
				w.pass(minute)
				w.wantRuns("finished success")
				w.wantCalls("drain", "drain", "complete", "notify")
			})
		})
	}
}

func TestLeaderInDoubtResumesNothingButHandlesNewEvents(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, drain(takes(5*second)))
		sure := make(chan struct{})
		doubting := engine.Options{Role: engine.Controller, Pipelines: []*engine.Pipeline{p}, LeaseValid: func() bool { return closed(sure) }}
		first := w.start(doubting)
		first.Notify(spot())
		w.pass(2 * second)
		first.crash()
		w.start(doubting)
		w.pass(20 * second)
		w.wantCalls("drain")
		close(sure)
		w.pass(10 * second)
		w.wantCalls("drain", "drain", "notify")
	})
}

func TestLeaderInDoubtHoldsBackBadNews(t *testing.T) {
	loseNode := func(w *world) { w.lose("a") }
	for name, c := range map[string]struct {
		drain work
		story func(w *world, p *process, sure chan struct{})
		// told is when finally runs, or zero for never.
		told time.Duration
	}{
		"it is deposed": {hang, func(w *world, p *process, _ chan struct{}) { loseNode(w); w.pass(second); p.stop() }, 0},
		"it still leads": {hang, func(w *world, _ *process, sure chan struct{}) {
			loseNode(w)
			w.pass(950 * time.Millisecond)
			close(sure)
		}, 2 * second},
		"it never finds out": {hang, func(w *world, _ *process, _ chan struct{}) { loseNode(w) }, 21 * second},
		"a deadline presses": {fail, func(*world, *process, chan struct{}) {}, 2 * second},
		"the news is good":   {takes(3 * second), func(*world, *process, chan struct{}) {}, 3 * second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				sure := make(chan struct{})
				p := w.start(engine.Options{
					Role: engine.Controller, Pipelines: []*engine.Pipeline{pipeline(engine.SpotInterruption, drain(c.drain))},
					LeaseValid: func() bool { return closed(sure) },
				})
				p.Notify(spot())
				w.pass(second)
				c.story(w, p, sure)
				w.pass(30 * second)
				if c.told == 0 {
					w.wantCalls("drain")
					return
				}
				w.wantStart("notify", c.told)
			})
		})
	}
}

func TestTwoLiveProcessesOfOneRoleDoNotFightOverARun(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, drain(takes(5*second)))
		w.agent(p).Notify(spot())
		w.pass(2 * second)
		w.agent(p)
		w.pass(minute)
		w.wantCalls("drain", "drain", "notify")
	})
}

func TestAStormWritesEachNodeForItsStartItsCordonAndItsEnd(t *testing.T) {
	simulate(t, func(w *world) {
		const nodes = 40
		chatty := func(ctx context.Context, call *engine.Call) error {
			call.Progress("evicting")
			return takes(25*second)(ctx, call)
		}
		p := pipeline(engine.LifecycleTerminate, cordon(), drain(chatty))
		p.Finally = nil
		for i := range nodes {
			w.AddNode(fmt.Sprint("n", i))
		}
		controller := w.controller(p)
		for i := range nodes {
			controller.Notify(hook(fmt.Sprint("n", i)))
		}
		w.pass(minute)
		w.equal("finished runs", w.count(engine.RunFinished), nodes)
		// The first runs may start before it is a storm.
		if writes := len(w.Requests("patch")); writes > 3*nodes+20 {
			t.Errorf("%d writes for %d nodes", writes, nodes)
		}
	})
}

func TestProgressReachesTheRecordWithoutAWriteForEachLine(t *testing.T) {
	simulate(t, func(w *world) {
		chatty := func(ctx context.Context, call *engine.Call) error {
			for i := range 300 {
				call.Progress(fmt.Sprint(i+1, " pods"))
				_ = takes(100*time.Millisecond)(ctx, call)
			}
			return hang(ctx, call)
		}
		w.agent(pipeline(engine.SpotInterruption, drain(chatty))).Notify(spot())
		w.pass(minute)
		w.equal("the message", w.record("a").Runs[0].Progress.Steps[0].Message, "300 pods")
		if writes := len(w.Requests("patch")); writes > 6 {
			t.Errorf("%d writes", writes)
		}
	})
}
