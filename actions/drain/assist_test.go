package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// removal is a running drain.assist, with a webhook on a replica that shares no memory with it.
type removal struct {
	*rig
	webhook  *Holder
	pipeline *engine.Pipeline
	stop     context.CancelCauseFunc
	done     chan struct{}
	out      result.Outputs
	err      error

	mu sync.Mutex
	// lastHeld is when each pod's eviction was last refused by the webhook.
	lastHeld map[string]time.Duration
	// unsettled has the pods that were in service when they were evicted.
	unsettled []string
}

func inRemoval(t *testing.T, settings string, test func(r *removal)) {
	t.Helper()
	inRig(t, func(base *rig) {
		action := base.actions().assist()
		r := &removal{rig: base, webhook: newHolder(actions{base.deps, cluster.NewShared()}, action), done: make(chan struct{}), lastHeld: map[string]time.Duration{}}
		r.pipeline = &engine.Pipeline{Steps: []engine.Step{{Name: "step", Action: action, With: func(engine.Scope) (engine.Settings, error) {
			return engine.Settings{JSON: json.RawMessage(settings)}, nil
		}}}}
		kubetest.Edit(r.Cluster, "", "node", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		r.step = depstest.NewStep(r.t, engine.Event{Type: engine.NodeRemoval}, r.step.Call.Node)
		r.ctx, r.stop = context.WithCancelCause(r.ctx)
		go func() {
			defer close(r.done)
			time.Sleep(50 * time.Millisecond)
			var raw json.RawMessage
			raw, r.err = r.step.Run(r.ctx, action, settings)
			_ = json.Unmarshal(raw, &r.out)
		}()
		defer time.Sleep(2 * cluster.KeepWatching)
		defer r.stop(engine.ErrShutdown)
		test(r)
	})
}

func (r *removal) ask(pod *corev1.Pod) string {
	r.t.Helper()
	return r.askAbout(r.current(pod))
}

// askAbout takes the pod as the webhook has read it.
func (r *removal) askAbout(pod *corev1.Pod) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 4*sec)
	defer cancel()
	run := &engine.RunRecord{ID: "run", Progress: engine.Progress{Steps: []engine.StepRecord{{Name: "step", StepResult: engine.StepResult{Outcome: engine.Running}, State: r.step.Recall()}}}}
	why, err := r.webhook.Hold(ctx, pod, r.Node("node"), run, r.pipeline)
	if err != nil {
		r.t.Error(err)
	}
	return why
}

func (r *removal) current(pod *corev1.Pod) *corev1.Pod {
	current, err := r.Client().Pods(pod.Namespace).Get(r.t.Context(), pod.Name)
	if err != nil {
		r.t.Error(err)
		return pod
	}
	return current
}

// evict asks for the pods side by side, at a remover's pace, until each is evicted or the time is up.
func (r *removal) evict(pace, patience time.Duration, pods ...*corev1.Pod) {
	synctest.Wait()
	var evicting sync.WaitGroup
	for _, pod := range pods {
		evicting.Go(func() {
			for end := time.Now().Add(patience); time.Now().Before(end); timeutil.Sleep(r.t.Context(), pace) {
				asked, held := r.since(time.Now()), r.ask(pod) != ""
				serving := placement.Ready(r.current(pod))
				evicted := !held && r.ClientAs("remover").Evict(r.t.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}) == nil
				r.mu.Lock()
				if held {
					r.lastHeld[pod.Name] = asked
				} else if evicted && serving {
					r.unsettled = append(r.unsettled, pod.Name)
				}
				if r.mu.Unlock(); evicted {
					return
				}
			}
		})
	}
	evicting.Wait()
}

func (r *removal) wantAllSettled() {
	r.t.Helper()
	if len(r.unsettled) > 0 {
		r.t.Errorf("%v were evicted while in service", r.unsettled)
	}
}

func (r *removal) wantAsItWas(pod *corev1.Pod) {
	r.t.Helper()
	now := r.current(pod)
	if !placement.Ready(now) || !placement.Active(now) || len(now.Annotations) != len(pod.Annotations) {
		r.t.Errorf("%s has the conditions %v and the annotations %v", pod.Name, now.Status.Conditions, now.Annotations)
	}
}

func TestRemoverGetsEachPodOnlyOnceItHasSettled(t *testing.T) {
	// The kubelet's round comes every 10 s, so each offset meets it at another point.
	for _, pace := range []time.Duration{100 * time.Millisecond, 5 * sec, 10 * sec, 20 * sec} {
		for offset := 130 * time.Millisecond; offset < 10*sec; offset += sec {
			t.Run(fmt.Sprint(pace, " from ", offset), func(t *testing.T) {
				inRemoval(t, "", func(r *removal) {
					web := r.app("web", []string{"node", "node"})
					web.start = 2 * sec
					time.Sleep(offset)
					r.evict(pace, time.Minute, web.pods...)
					<-r.done
					r.wantAllSettled()
					web.wantFewest(1)
					if r.err != nil || r.out.Total != 2 || len(r.out.WentDown) > 0 {
						t.Errorf("got %+v, %v", r.out, r.err)
					}
					if got := len(r.Requests("delete pods")); got > 0 {
						t.Errorf("the step deleted %d pods", got)
					}
				})
			})
		}
	}
}

func TestPodThatNeedsNothingPassesAtOnceAndUnmarked(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		r.deps.PodNamespace = "default"
		own := func(p *corev1.Pod) { p.Labels["app.kubernetes.io/name"] = "lastcall" }
		for _, pod := range []*corev1.Pod{
			r.pod("plain"),
			r.pod("pinned", pinned),
			r.app("lone", []string{"node"}).pods[0],
			r.app("daemon", []string{"node", "other"}, daemon).pods[0],
			r.app("own", []string{"node", "other"}, own).pods[0],
			r.app("sleeper", []string{"node", "other"}, kubetest.PreStop(5*sec)).pods[0],
		} {
			if why := r.ask(pod); why != "" {
				t.Errorf("%s is held: %s", pod.Name, why)
			}
			r.wantAsItWas(pod)
		}
		r.wantNow(0)
	})
}

func TestPodsWithTheirOwnSleepStillLeaveOneAtATime(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "node"}, kubetest.PreStop(5*sec))
		web.start = 7 * sec
		r.evict(5*sec, time.Minute, web.pods...)
		<-r.done
		web.wantFewest(1)
	})
}

func TestNoPodIsTouchedBeforeItsEvictionIsAskedFor(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "node", "other"}, kubetest.Annotated(policy.WarnAnnotation, "true"))
		r.evict(5*sec, time.Minute, web.pods[0])
		time.Sleep(10 * time.Minute)
		r.wantAsItWas(web.pods[1])
		r.stop(engine.ErrLost)
		if <-r.done; r.err != nil {
			t.Errorf("a pod that the remover left alone failed the step: %v", r.err)
		}
		r.wantFate(r.out, "web-1", result.Skipped)
	})
}

func TestNoPodIsHeldPastMaxHold(t *testing.T) {
	for name, leads := range map[string]bool{"while its replacement never turns ready": true, "with no leader": false} {
		t.Run(name, func(t *testing.T) {
			inRemoval(t, `{"maxHold": "42s"}`, func(r *removal) {
				web := r.app("web", []string{"node", "node"})
				if !leads {
					r.stop(engine.ErrShutdown)
				}
				r.evict(5*sec, time.Hour, web.pods...)
				if last := max(r.lastHeld["web-0"], r.lastHeld["web-1"]); last != 40*sec {
					t.Errorf("the last refusal was at %s", last)
				}
			})
		})
	}
}

func TestHoldEndsInTimeForTheGracePeriodUnderADeadline(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		r.deps.Editor = withEvent{r.deps.Editor, engine.Event{Type: engine.SpotInterruption, Effect: engine.EffectTerminate, Deadline: r.at(70 * sec)}}
		web := r.app("web", []string{"node", "node"})
		r.evict(10*sec, time.Hour, web.pods...)
		for _, pod := range web.pods {
			r.wantSignalledWithin(pod, 0, 38*sec)
		}
	})
}

type withEvent struct {
	record.Editor
	event engine.Event
}

func (w withEvent) LiveEvents(*corev1.Node) []engine.Event { return []engine.Event{w.event} }

func TestPodThatItsBudgetKeepsPastMaxHoldStillSettles(t *testing.T) {
	inRemoval(t, `{"maxHold": "20s"}`, func(r *removal) {
		web := r.app("web", []string{"node", "node", "other"})
		web.start = 97 * sec
		web.budget(2)
		r.evict(5*sec, time.Hour, web.pods[:2]...)
		<-r.done
		r.wantAllSettled()
		web.wantFewest(2)
		if last := max(r.lastHeld["web-0"], r.lastHeld["web-1"]); last >= 20*sec {
			t.Errorf("the last refusal was at %s", last)
		}
	})
}

func TestAbandonedPodServesAgainAndIsProtectedOnceMore(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "other"}, kubetest.Annotated(policy.WarnAnnotation, "true"))
		web.budget(1)
		r.evict(5*sec, sec, web.pods[0])
		time.Sleep(policy.AbandonedAfter)
		r.wantAsItWas(web.pods[0])
		if budget, _ := r.Client().Budgets("default").Get(r.t.Context(), "web"); budget.Status.DisruptionsAllowed != 1 {
			t.Errorf("the budget is %+v", budget.Status)
		}
		time.Sleep(10 * time.Minute)
		r.wantAsItWas(web.pods[0])
		r.evict(5*sec, time.Minute, web.pods[0])
		<-r.done
		r.wantAllSettled()
	})
}

func TestRemoverThatTriesSeldomGetsItsPodAtTheThirdTry(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "other"})
		r.evict(5*time.Minute, time.Hour, web.pods[0])
		r.wantSignalled(web.pods[0], 10*time.Minute, 30*sec)
	})
}

func TestWithdrawnRemovalLeavesPodsServingAndUnmarked(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "node", "other"})
		r.evict(sec, sec, web.pods[0])
		r.stop(engine.ErrWithdrawn)
		if <-r.done; !errors.Is(r.err, engine.ErrWithdrawn) {
			t.Errorf("got %v", r.err)
		}
		if err := r.webhook.Unmark(r.t.Context(), "node", "run"); err != nil {
			t.Error(err)
		}
		r.wantAsItWas(web.pods[0])
	})
}

func TestPodCannotKeepItselfHeldByForgingItsRequest(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		forged := kubetest.Annotated(policy.RequestAnnotation, `{"run": "run", "since": "2999-01-01T00:00:00Z", "last": "2999-01-01T00:00:00Z"}`)
		r.stop(engine.ErrShutdown)
		if why := r.ask(r.pod("forger", forged)); why != "" {
			t.Errorf("it is held: %s", why)
		}
	})
}

func TestEveryPodWaitsForTheEarlierStepsUnlessTheRunHasFailed(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		r.stop(engine.ErrShutdown)
		r.pipeline.Steps = slices.Insert(r.pipeline.Steps, 0, engine.Step{Name: "first", Action: &engine.Action{}})
		pod, run := r.pod("plain"), &engine.RunRecord{ID: "run"}
		why, _ := r.webhook.Hold(r.t.Context(), pod, r.Node("node"), run, r.pipeline)
		wantText(t, why, "steps to take first")
		run.Progress.Outcome = engine.Failure
		if why, _ := r.webhook.Hold(r.t.Context(), r.current(pod), r.Node("node"), run, r.pipeline); why != "" {
			t.Errorf("after the failure: %s", why)
		}
	})
}

func TestWebhookGoesByTheStepThatTheRunIsTaking(t *testing.T) {
	when := func(holds bool) func(engine.Scope) (bool, error) {
		return func(engine.Scope) (bool, error) { return holds, nil }
	}
	had := func(name string, outcome engine.Outcome) []engine.StepRecord {
		return []engine.StepRecord{{Name: name, StepResult: engine.StepResult{Outcome: outcome}}}
	}
	for name, c := range map[string]struct {
		firstAssists bool
		condition    func(engine.Scope) (bool, error)
		recorded     []engine.StepRecord
	}{
		"an earlier drain.assist was skipped":                 {true, when(false), had("first", engine.Skipped)},
		"an earlier drain.assist is about to be":              {true, when(false), nil},
		"an earlier step is done, and a storm hides the next": {false, nil, had("first", engine.Success)},
	} {
		t.Run(name, func(t *testing.T) {
			inRemoval(t, "", func(r *removal) {
				r.stop(engine.ErrShutdown)
				first := engine.Step{Name: "first", Action: &engine.Action{}, If: c.condition}
				if c.firstAssists {
					first.Action = r.pipeline.Steps[0].Action
				}
				r.pipeline.Steps = slices.Insert(r.pipeline.Steps, 0, first)
				run := &engine.RunRecord{ID: "run", Progress: engine.Progress{State: engine.StateRunning, Steps: c.recorded}}
				for pod, held := range map[*corev1.Pod]bool{r.pod("plain"): false, r.app("web", []string{"node", "other"}).pods[0]: true} {
					if why, err := r.webhook.Hold(r.t.Context(), pod, r.Node("node"), run, r.pipeline); err != nil || (why != "") != held {
						t.Errorf("%s: %q, %v", pod.Name, why, err)
					}
				}
			})
		})
	}
}
