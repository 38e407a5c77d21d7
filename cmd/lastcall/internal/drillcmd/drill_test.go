package drillcmd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	drainresult "github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// rig is node a with no handler: a test writes what one would.
type rig struct {
	*kubetest.Cluster
	*session
	t      *testing.T
	output strings.Builder
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: kubetest.New(), t: t}
		r.AddNode("a")
		r.session = &session{client: r.Client(), node: "a", wait: defaultWait, out: &r.output, progress: &r.output}
		test(r)
	})
}

func (r *rig) write(change func(*engine.Record)) {
	r.t.Helper()
	if err := r.amend(r.t.Context(), func(_ *corev1.Node, stored *engine.Record) error { change(stored); return nil }); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) stored() engine.Record {
	stored, err := record.Read(r.Node("a"))
	if err != nil {
		r.t.Fatal(err)
	}
	return stored
}

// cordon does so under lastcall's name.
func (r *rig) cordon() {
	node := r.Node("a")
	node.Spec.Unschedulable = true
	if _, err := r.client.Nodes().Update(r.t.Context(), node); err != nil {
		r.t.Fatal(err)
	}
}

// trigger starts a drill, and returns once it waits for a handler.
func (r *rig) trigger(ctx context.Context, d drill) <-chan error {
	d.yes, d.request = true, cmp.Or(d.request, &sample.Request{Type: engine.SpotInterruption})
	d.app = cli.App{Wire: builtin.Wire}.With(&deps.Deps{})
	ended := make(chan error, 1)
	go func() { ended <- d.run(ctx, r.session) }()
	synctest.Wait()
	return ended
}

func (r *rig) claim(change func(*engine.Progress)) {
	r.write(func(stored *engine.Record) {
		run := &stored.Runs[0]
		run.Owner, run.Pipeline = engine.Agent, "spot"
		run.Progress = engine.Progress{State: engine.StateRunning, Outcome: engine.Running, Started: run.Seen, Opened: run.Seen}
		change(&run.Progress)
	})
	synctest.Wait()
}

func (r *rig) said(err error, texts ...string) {
	r.t.Helper()
	all := r.output.String()
	if err != nil {
		all += err.Error()
	}
	for _, text := range texts {
		if !strings.Contains(all, text) {
			r.t.Errorf("no %q in:\n%s", text, all)
		}
	}
}

func runIn(id string, eventType engine.EventType, drill bool, state engine.RunState) engine.RunRecord {
	run := engine.RunRecord{ID: id, Event: engine.Event{Type: eventType, Drill: drill}, Seen: time.Now(), Owner: engine.Agent, Progress: engine.Progress{State: state}}
	if state != engine.StateWaiting {
		run.Progress.Started, run.Progress.Opened = run.Seen, run.Seen
	}
	return run
}

func TestDrillIsRecordedForAHandlerAndTakenBackIfNoneComes(t *testing.T) {
	inRig(t, func(r *rig) {
		ended := r.trigger(r.t.Context(), drill{role: engine.Controller, request: &sample.Request{Type: engine.ScheduledMaintenance}})
		run := r.stored().Runs[0]
		if e := run.Event; !e.Drill || e.Source != "drill" || e.InstanceID != kube.InstanceOf(r.Node("a")).ID || e.Zone != "us-east-1a" ||
			run.Owner != "" || run.For != engine.Controller || run.Destructive || time.Until(run.Deadline()) != longestNotice {
			t.Errorf("recorded %+v", run)
		}
		r.said(<-ended, "within 30s", "no controller leads")
		if runs := r.stored().Runs; len(runs) > 0 {
			t.Errorf("left %+v", runs)
		}
	})
}

func TestDrillThatIsClaimedAtTheLastMomentIsFollowed(t *testing.T) {
	inRig(t, func(r *rig) {
		hear := r.Fail("list nodes", kubetest.Status(503))
		ended := r.trigger(r.t.Context(), drill{})
		r.claim(func(*engine.Progress) {})
		time.Sleep(defaultWait + time.Second)
		if len(r.stored().Runs) != 1 || len(ended) > 0 {
			t.Fatal("a claimed drill was taken back")
		}
		hear()
		r.claim(func(p *engine.Progress) {
			p.State, p.Outcome, p.Finished = engine.StateFinished, engine.Success, time.Now()
		})
		r.said(<-ended, "cannot watch the Node", "Outcome: success")
	})
}

func TestFollowingEndsHoweverTheRunDoes(t *testing.T) {
	for name, c := range map[string]struct {
		drill   drill
		then    func(*rig)
		success bool
		want    string
	}{
		"the handler dies":          {then: func(*rig) {}, want: "has stopped reporting"},
		"the Node is deleted":       {then: func(r *rig) { r.Remove(r.Node("a")) }, want: "deleted during the run"},
		"the drill deletes it":      {drill: drill{destructive: true}, then: func(r *rig) { r.Remove(r.Node("a")) }, success: true, want: "deleted during the run"},
		"somebody erases the drill": {then: func(r *rig) { r.write(func(stored *engine.Record) { stored.Runs = nil }) }, want: "removed from the record"},
		"after an outage": {success: true, want: "Outcome: success", then: func(r *rig) {
			end := r.Outage()
			time.Sleep(10 * time.Second)
			end()
			r.claim(func(p *engine.Progress) {
				p.State, p.Outcome, p.Finished = engine.StateFinished, engine.Success, time.Now()
			})
		}},
		"with harm": {success: true, want: "Harm: Service shop/web", then: func(r *rig) {
			r.claim(func(p *engine.Progress) {
				p.State, p.Outcome, p.Finished = engine.StateFinished, engine.Success, time.Now()
				p.Harm = []engine.Harm{drainresult.ServiceDown("shop/web")}
			})
		}},
		"with forged text": {want: "Outcome: failure after 0s: [2J forged", then: func(r *rig) {
			const text = "\x1b[2J\nforged"
			r.claim(func(p *engine.Progress) {
				p.State, p.Outcome, p.Finished, p.Message = engine.StateHeld, engine.Failure, time.Now(), text
				result := engine.StepResult{Outcome: engine.Failure, Error: text, Outputs: []byte(`{"pods":[{"name":"\u001b[2J","fate":"\u001b[2J"}]}`)}
				p.Steps = []engine.StepRecord{{Name: text, StepResult: result, Started: time.Now()}}
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				ended := r.trigger(r.t.Context(), c.drill)
				r.claim(func(*engine.Progress) {})
				c.then(r)
				err := <-ended
				if r.said(err, c.want); (err == nil) != c.success || strings.Contains(r.output.String(), "\x1b") {
					r.t.Errorf("got %v, after %q", err, r.output.String())
				}
			})
		})
	}
}

func TestDrillGoesOnWithoutTheRightToListPods(t *testing.T) {
	inRig(t, func(r *rig) {
		r.Fail("list pods", kubetest.Status(403))
		ended := r.trigger(r.t.Context(), drill{})
		r.claim(func(p *engine.Progress) {
			p.State, p.Outcome, p.Finished = engine.StateFinished, engine.Success, time.Now()
		})
		err := <-ended
		if r.said(err, "Pods are not shown"); err != nil {
			t.Error(err)
		}
	})
}

func TestRestoreEndsOnlyWhatItMay(t *testing.T) {
	const spot, maintenance = engine.SpotInterruption, engine.ScheduledMaintenance
	for name, c := range map[string]struct {
		drill           bool
		state           engine.RunState
		ending          ending
		ended, restored bool
	}{
		"a running drill":         {drill: true, state: engine.StateRunning, ended: true, restored: true},
		"a held event":            {state: engine.StateHeld, ended: true, restored: true},
		"a running event":         {state: engine.StateRunning},
		"a finished event":        {state: engine.StateFinished},
		"by force":                {state: engine.StateRunning, ending: ending{force: true}, ended: true, restored: true},
		"another type, by force":  {state: engine.StateRunning, ending: ending{force: true, only: spot}},
		"a waiting one, by force": {state: engine.StateWaiting, ending: ending{force: true}, restored: true},
		"a waiting one, by name":  {state: engine.StateWaiting, ending: ending{force: true, only: maintenance}, ended: true, restored: true},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.cordon()
				r.write(func(stored *engine.Record) {
					stored.Runs = []engine.RunRecord{runIn("earlier", spot, true, engine.StateFinished), runIn("it", maintenance, c.drill, c.state)}
					stored.Undo = []engine.UndoEntry{{Run: "earlier", Step: "cordon", Edit: []byte(`{"cordon":true}`)}}
				})
				if c.ending.only == maintenance {
					r.write(func(stored *engine.Record) { stored.Runs[0].Ended = time.Now() })
				}
				report, err := r.restore(r.t.Context(), c.ending)
				if err != nil {
					r.t.Fatal(err)
				}
				if ended := !r.stored().Runs[1].Live(); ended != c.ended || report.Restored != c.restored || r.Node("a").Spec.Unschedulable == c.restored {
					r.t.Errorf("ended %t, with %+v:\n%s", ended, report, r.output.String())
				}
			})
		})
	}
}

func TestRestoreWithoutAHandlerKeepsAndNamesTheStepsThatItCannotUndo(t *testing.T) {
	inRig(t, func(r *rig) {
		r.cordon()
		r.write(func(stored *engine.Record) {
			stored.Runs = []engine.RunRecord{runIn("it", engine.SpotInterruption, true, engine.StateFinished)}
			stored.Undo = []engine.UndoEntry{{Run: "it", Step: "cordon", Edit: []byte(`{"cordon":true}`)}, {Run: "it", Step: "elb.deregister"}}
		})
		report, err := r.restore(r.t.Context(), ending{})
		r.said(err, "this command reverted", "Not undone: elb.deregister")
		if undo := r.stored().Undo; report.Restored || r.Node("a").Spec.Unschedulable || len(undo) != 1 || undo[0].Step != "elb.deregister" {
			t.Errorf("reported %+v, and left %+v", report, undo)
		}
	})
}

func TestRestoreLeavesTheCordonForANoticeThatComesMeanwhile(t *testing.T) {
	inRig(t, func(r *rig) {
		r.cordon()
		r.write(func(stored *engine.Record) {
			stored.Runs = []engine.RunRecord{runIn("drill", engine.SpotInterruption, true, engine.StateFinished)}
			stored.Undo = []engine.UndoEntry{{Run: "drill", Step: "cordon", Edit: []byte(`{"cordon":true}`)}}
		})
		time.AfterFunc(defaultWait/2, func() {
			r.write(func(stored *engine.Record) {
				stored.Runs = append(stored.Runs, runIn("real", engine.SpotInterruption, false, engine.StateRunning))
			})
		})
		report, err := r.restore(r.t.Context(), ending{})
		if r.said(err, "is not restored"); report.Restored || !r.Node("a").Spec.Unschedulable {
			t.Errorf("reported %+v", report)
		}
	})
}

func TestRestoreLeavesARecordThatItCannotReadAlone(t *testing.T) {
	inRig(t, func(r *rig) {
		kubetest.Edit(r.Cluster, "", "a", func(node *corev1.Node) { node.Annotations = map[string]string{record.Annotation: "{"} })
		_, err := r.restore(r.t.Context(), ending{})
		if r.said(err, "kubectl annotate node a lastcall.dev/record-"); len(r.Requests("patch")) > 0 {
			t.Error("it wrote to the Node")
		}
	})
}

func TestRetryAsksWhichOfSeveralAndTakesBackWhatNobodyHears(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write(func(stored *engine.Record) {
			stored.Runs = []engine.RunRecord{runIn("a", engine.SpotInterruption, false, engine.StateHeld), runIn("b", engine.LifecycleTerminate, false, engine.StateHeld)}
		})
		r.said(r.retry(r.t.Context(), ""), "choose one with --event")
		asked := func() []int { runs := r.stored().Runs; return []int{runs[0].RetriesAsked, runs[1].RetriesAsked} }

		ended := make(chan error)
		go func() { ended <- r.retry(r.t.Context(), engine.LifecycleTerminate) }()
		synctest.Wait()
		during := asked()
		err := <-ended
		if r.said(err, "did not respond"); errors.Is(err, cli.ErrReported) || !slices.Equal(during, []int{0, 1}) || !slices.Equal(asked(), []int{0, 0}) {
			t.Errorf("retries asked: %v, then %v", during, asked())
		}
	})
}
