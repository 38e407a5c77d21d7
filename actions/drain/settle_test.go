package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func settleFor(value string) podEdit { return kubetest.Annotated(policy.SettleAnnotation, value) }

func TestPodIsOutOfItsServiceBeforeItsSIGTERM(t *testing.T) {
	for name, test := range map[string]struct {
		settings string
		edits    []podEdit
		lag, at  time.Duration
	}{
		"by default":                 {at: 3 * sec},
		"as the step says":           {settings: `{"settle": "5s"}`, at: 5 * sec},
		"as the pod says":            {settings: `{"settle": "0s"}`, edits: []podEdit{settleFor(" 7s ")}, at: 7 * sec},
		"from when the slices agree": {lag: 2 * sec, at: 5 * sec},
		"if the slices never agree":  {lag: time.Hour, at: 8 * sec},
		"with a shorter hook":        {edits: []podEdit{kubetest.PreStop(2 * sec)}, at: 3*sec + 2*sec},
		"unless turned off":          {settings: `{"settle": "0s"}`},
		"unless the pod says no":     {edits: []podEdit{settleFor("0s")}},
		"unless its hook does that":  {edits: []podEdit{kubetest.PreStop(3 * sec)}, at: 3 * sec},
		"unless it is unready":       {edits: []podEdit{kubetest.Unready}},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.app("web", []string{"other", "node"}, test.edits...)
				web.lag = test.lag
				bystander := r.pod("batch")
				out := r.drain(test.settings)
				r.wantSignalledWithin(web.pods[1], test.at, test.at+time.Microsecond)
				r.wantSignalled(bystander, 0, 30*sec)
				if out.Evicted != 2 || len(out.WentDown) != 0 {
					t.Errorf("got %+v", out)
				}
			})
		})
	}
}

func TestSettlingClearsBothConditionsAndShowsInTheProgress(t *testing.T) {
	inRig(t, func(r *rig) {
		r.app("web", []string{"other", "node"})
		r.after(2*sec, func() {
			conditions := r.Pod("web-1").Status.Conditions
			if len(conditions) != 2 || slices.ContainsFunc(conditions, func(c corev1.PodCondition) bool { return c.Status != corev1.ConditionFalse }) {
				t.Errorf("the conditions are %+v", conditions)
			}
		})
		r.drain("")
		wantText(t, r.step.Messages(), "default/web-1 is settling")
	})
}

func TestMalformedSettleAnnotationGetsAnEventAndTheUsualTime(t *testing.T) {
	for _, value := range []string{"30", "-1s", "11m", "", strings.Repeat("x", 1000)} {
		inRig(t, func(r *rig) {
			web := r.app("web", []string{"other", "node"}, settleFor(value))
			r.drain("")
			r.wantSignalled(web.pods[1], 3*sec, 30*sec)
			wantText(t, r.seen.Events(), "default/web-1 Warning InvalidAnnotation", "such as 30s; 3s is used")
		})
	}
}

func TestSettlingOutlastsTheKubeletsReverts(t *testing.T) {
	// The kubelet puts the pod back at 10 s, 20 s and so on.
	for settle, at := range map[string]time.Duration{"3s": 13 * sec, "25s": 38 * sec} {
		inRig(t, func(r *rig) {
			web := r.app("web", []string{"other", "node"}, settleFor(settle))
			web.budget(1)
			time.Sleep(8 * sec)
			r.drain("")
			r.wantSignalled(web.pods[1], at, 30*sec)
		})
	}
}

func TestEvictionIsCalledOffIfThePodWasPutBackJustBefore(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		time.Sleep(6500 * time.Millisecond)
		// The eviction is on its way when the kubelet writes, at 10 s.
		r.after(sec, func() { r.after(2500*time.Millisecond, r.Delay("evict", sec)) })
		r.wantFate(r.drain(""), "web-1", result.Evicted)
		r.wantSignalledWithin(web.pods[1], 13*sec, 14*sec)
	})
}

func TestWriteThatMustConflictIsNotSentWhileTheWatchLags(t *testing.T) {
	for name, writes := range map[string]int{"after its own write": 1, "after another's": 2} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.app("web", []string{"other", "node"})
				// The drain sees the pod only when it lists it again, at 4 s and at 12 s.
				r.Delay("watch pods", kubetest.Forever)
				r.Delay("evict", 100*time.Millisecond)
				if writes > 1 {
					r.after(50*time.Millisecond, func() { kubetest.Edit(r.Cluster, "default", "web-1", kubetest.Annotated("note", "new")) })
				}
				r.drain("")
				r.wantRequests("patch pods", writes)
				r.wantSignalledWithin(web.pods[1], 3*sec, 8*sec)
			})
		})
	}
}

func TestLastPodServesUntilItsReplacementIsReady(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"node", "node"})
		web.start = 20 * sec
		out := r.drain("")
		r.wantSignalled(web.pods[1], 3*sec, 30*sec)
		// The replacement has to be ready for a second, and then this pod settles.
		r.wantSignalled(web.pods[0], 27*sec, 30*sec)
		web.wantFewest(1)
		wantText(t, r.step.Messages(), "default/web-0 keeps serving until a replacement is ready")
		if len(out.WentDown) != 0 {
			t.Errorf("went down: %v", out.WentDown)
		}
	})
}

func TestLastPodWaitsOnlyForAReplacementThatIsOnItsWay(t *testing.T) {
	bare := func(p *corev1.Pod) { p.OwnerReferences = nil }
	starting := func(age time.Duration) func(*rig) {
		return func(r *rig) {
			r.AddPod("", "web-new", kubetest.App("web"), kubetest.Unready, func(p *corev1.Pod) { p.CreationTimestamp = metav1.NewTime(r.at(-age)) })
		}
	}
	one, two := []string{"node"}, []string{"node", "node"}
	for name, test := range map[string]struct {
		on       []string
		edits    []podEdit
		prepare  func(*rig)
		settings string
		at       time.Duration
	}{
		"a lone replica":           {on: one},
		"pods that nobody owns":    {on: two, edits: []podEdit{bare}},
		"one that is stuck":        {on: one, prepare: starting(time.Hour)},
		"one that is starting":     {on: one, prepare: starting(time.Minute), settings: `{"keepServing": "40s"}`, at: 40 * sec},
		"turned off":               {on: two, settings: `{"keepServing": "0s"}`},
		"until 10 s are left":      {on: two, at: 110 * sec},
		"not on a dead node":       {on: two, prepare: func(r *rig) { r.KillNode("node"); time.Sleep(time.Nanosecond) }, at: never},
		"not if it cannot find it": {on: two, prepare: func(r *rig) { r.Fail("get services", kubetest.Status(403)) }},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.app("web", test.on, test.edits...)
				if test.prepare != nil {
					test.prepare(r)
				}
				out := r.drain(test.settings)
				if test.at == never {
					r.wantRequests("patch pods", 0)
					r.wantFate(out, "web-0", result.Requested)
					return
				}
				// With two pods, one settles and the other is the last.
				if !slices.ContainsFunc(web.pods, func(p *corev1.Pod) bool { return r.since(r.Fate(p).Signalled) == test.at }) || r.since(time.Now()) > test.at+3*sec {
					t.Errorf("the drain took %s, and its last pod should have left at %s", r.since(time.Now()), test.at)
				}
				if !slices.Equal(out.WentDown, []string{"default/web"}) {
					t.Errorf("went down: %v", out.WentDown)
				}
			})
		})
	}
}

func TestPodSettlesWhateverItsGracePeriod(t *testing.T) {
	for name, test := range map[string]struct {
		edits                []podEdit
		notice, at, received time.Duration
	}{
		"one that only just fits":    {[]podEdit{kubetest.Grace(19 * sec)}, 24 * sec, 3 * sec, 19 * sec},
		"one that cannot":            {[]podEdit{kubetest.Grace(600 * sec)}, 24 * sec, 3 * sec, 19 * sec},
		"a long settle":              {[]podEdit{settleFor("10m")}, 120 * sec, 87 * sec, 30 * sec},
		"the default, which is cut":  {nil, 24 * sec, 3 * sec, 19 * sec},
		"which keeps the last third": {[]podEdit{settleFor("10m")}, 24 * sec, 16 * sec, 6 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.deadlines(test.notice, test.notice)
				web := r.app("web", []string{"other", "node"}, test.edits...)
				r.drain("")
				r.wantSignalled(web.pods[1], test.at, test.received)
			})
		})
	}
}

func TestBlockedPodSettlesBeforeItIsForced(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		web.budget(2)
		r.after(79*sec, func() { r.wantRequests("patch pods", 0) })
		r.wantFate(r.drain(""), "web-1", result.Forced)
		r.wantSignalled(web.pods[1], 83*sec, 30*sec)
	})
}

func TestForcedPodIsDeletedAlthoughItsFirstDeletionFindsItChanged(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		web.budget(2)
		r.Delay("delete pods", 200*time.Millisecond)
		r.after(83*sec+100*time.Millisecond, func() { kubetest.Edit(r.Cluster, "default", "web-1", kubetest.Annotated("note", "new")) })
		r.wantFate(r.drain(""), "web-1", result.Forced)
		r.wantSignalledWithin(web.pods[1], 83*sec, 85*sec)
		r.wantRequests("delete pods", 2)
	})
}

// drainApart drains each node with a handler of its own, as agents do.
func (r *rig) drainApart(nodes ...string) {
	var drains sync.WaitGroup
	for _, name := range nodes {
		agent, _ := depstest.New(r.t, r.ClientAs(name))
		step := r.stepFor(r.Node(name), 120*sec)
		drains.Go(func() {
			if out, err := step.Run(r.ctx, New(agent), ""); err != nil || !strings.Contains(string(out), `"forced":0`) {
				r.t.Errorf("the drain of %s: %s, %v", name, out, err)
			}
		})
	}
	drains.Wait()
}

func TestHandlersThatShareABudgetNeverExceedIt(t *testing.T) {
	inRig(t, func(r *rig) {
		nodes := []string{"a", "b", "c", "d"}
		web := r.app("web", slices.Concat(nodes, nodes))
		web.start = 2 * sec
		web.budget(6)
		// Each has read the budget before any has written it.
		r.Delay("patch poddisruptionbudgets", 100*time.Millisecond)
		r.drainApart(nodes...)
		web.wantFewest(6)
	})
}

func TestAgentsThatGetNoticeTogetherLeaveAServiceOnePod(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"a", "b"})
		web.start, web.lag = 15*sec, 300*time.Millisecond
		r.drainApart("a", "b")
		web.wantFewest(1)
	})
}

func TestSettledPodsAreEvictedAheadOfThoseThatHaveYetToStart(t *testing.T) {
	inRig(t, func(r *rig) {
		const pods = 40
		r.narrowGates(2)
		r.app("web", append(slices.Repeat([]string{"node"}, pods), "other"))
		// To take all the pods out takes longer than the kubelet leaves one alone.
		r.Delay("evict", 900*time.Millisecond)
		r.drain("")
		if writes := len(r.Requests("patch pods")); writes > pods*3/2 {
			t.Errorf("%d writes for %d pods", writes, pods)
		}
	})
}

func TestStormSettlesOnlyAsManyPodsAsLeaveTheOthersTheirGracePeriod(t *testing.T) {
	// The API server serves five writes a second, so 435 before grace periods are cut. To settle a pod takes three, and to evict it one.
	for pods, want := range map[int]struct{ least, most int }{100: {100, 100}, 250: {40, 92}, 400: {0, 23}} {
		t.Run(fmt.Sprint(pods, " pods"), func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.narrowGates(2)
				var all []*corev1.Pod
				for i := range pods / 10 {
					all = append(all, r.app(fmt.Sprint("web", i), append(slices.Repeat([]string{"node"}, 10), "other")).pods[:10]...)
				}
				r.Delay("evict", 400*time.Millisecond)
				r.Delay("patch pods", 400*time.Millisecond)
				if out := r.drain(""); out.Evicted != pods {
					t.Errorf("%d evicted and %d forced", out.Evicted, out.Forced)
				}
				for _, pod := range all {
					if fate := r.Fate(pod); fate.Grace < 29*sec {
						r.t.Fatalf("%s was signalled at %s with %s of grace", pod.Name, r.since(fate.Signalled), fate.Grace)
					}
				}
				settled := map[string]bool{}
				for _, request := range r.Requests("patch pods") {
					settled[request.Name] = true
				}
				if len(settled) < want.least || len(settled) > want.most {
					t.Errorf("%d pods settled, want %d to %d", len(settled), want.least, want.most)
				}
				if warned := strings.Contains(fmt.Sprint(r.seen.Events()), "too slow"); warned != (len(settled) < pods) {
					t.Errorf("%d pods settled, and the Events are %v", len(settled), r.seen.Events())
				}
			})
		})
	}
}

func TestUrgentPodSettlesAheadOfAQueueThatHasTime(t *testing.T) {
	inRig(t, func(r *rig) {
		r.narrowGates(2)
		r.Delay("evict", 400*time.Millisecond)
		r.deadlines(30*sec, 30*sec)
		web := r.app("web", []string{"other", "node"})
		r.drainMany(1, func(node string) {
			for i := range 150 {
				r.AddPod(node, fmt.Sprint("relaxed-", i))
			}
		}, func() {
			time.Sleep(5 * sec)
			r.drain("")
		})
		r.wantSignalledWithin(web.pods[1], 8*sec, 15*sec)
	})
}

func TestPodThatHasTimeSettlesBesideAQueueThatHasNone(t *testing.T) {
	inRig(t, func(r *rig) {
		r.deadlines(time.Hour, time.Hour)
		web := r.app("web", []string{"other", "node"})
		// These are held back by the limit for one workload, which leaves turns for other pods.
		r.Intercept(func(_ context.Context, request kubetest.Request) error {
			if request.Is("evict") && request.Name != "web-1" {
				time.Sleep(2500 * time.Millisecond)
			}
			return nil
		})
		r.drainMany(1, func(node string) {
			for i := range 30 * cluster.InFlight {
				r.AddPod(node, fmt.Sprint("slow-", i), kubetest.OwnedBy("ReplicaSet", "slow"))
			}
		}, func() {
			time.Sleep(10 * sec)
			r.drain("")
		})
		r.wantRequests("patch pods", 1)
		r.wantSignalledWithin(web.pods[1], 13*sec, 25*sec)
	})
}

func TestSettlingPodIsPutBackWhenItIsNeededAgain(t *testing.T) {
	crash := func(r *rig) { kubetest.Edit(r.Cluster, "default", "web-0", kubetest.Unready) }
	for name, test := range map[string]struct {
		on       []string
		budget   int32
		back, at time.Duration
	}{
		"by its Service": {[]string{"other", "node"}, 0, 1500 * time.Millisecond, 25 * sec},
		"by its budget":  {[]string{"other", "node", "other"}, 2, 3500 * time.Millisecond, 24 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.app("web", test.on)
				if test.budget > 0 {
					web.budget(test.budget)
				}
				r.after(sec, func() { crash(r) })
				r.after(test.back, func() {
					if !placement.Ready(r.Pod("web-1")) {
						t.Error("the pod is still out of service")
					}
				})
				r.after(21*sec, func() { kubetest.Edit(r.Cluster, "default", "web-0", turnReady) })
				r.wantFate(r.drain(""), "web-1", result.Evicted)
				r.wantSignalled(web.pods[1], test.at, 30*sec)
			})
		})
	}
}

func TestWithdrawalPutsThePodAndItsBudgetBackAtOnce(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		web.budget(1)
		ctx, cancel := context.WithCancelCause(r.ctx)
		r.ctx = ctx
		r.after(sec, func() { cancel(engine.ErrWithdrawn) })
		if _, err := r.try(""); !errors.Is(err, engine.ErrWithdrawn) {
			t.Fatal(err)
		}
		r.wantNow(sec)
		r.wantUntouched(web.pods...)
		budget := kubetest.Get[policyv1.PodDisruptionBudget](r.Cluster, "default", "web")
		if pod := r.Pod("web-1"); !placement.Ready(pod) || pod.Status.Conditions[0].Reason != "" || len(budget.Status.DisruptedPods) > 0 {
			t.Errorf("got %+v and %+v", pod.Status, budget.Status)
		}
	})
}

func TestDrainThatResumesGoesOnWithTheDebitOfItsForerunner(t *testing.T) {
	// After 10 s the kubelet has put the pod back, and its debit still closes the budget.
	for _, down := range []time.Duration{sec, 11 * sec, 71 * sec} {
		inRig(t, func(r *rig) {
			web := r.app("web", []string{"other", "node"})
			web.budget(1)
			ctx, crash := context.WithCancel(r.ctx)
			var recovered func()
			r.after(sec, func() { recovered = r.Fail("", kubetest.Status(503)); crash() })
			_, _ = r.step.Run(ctx, r.actions().drain(), "")
			recovered()
			time.Sleep(down)
			r.wantFate(r.drain(""), "web-1", result.Evicted)
			r.wantSignalled(web.pods[1], sec+down+3*sec, 30*sec)
		})
	}
}

func TestDrainWithoutAPermissionWorksAsBeforeAndWarnsOnce(t *testing.T) {
	for _, request := range []string{"list endpointslices", "list services", "watch endpointslices", "patch pods", "get poddisruptionbudgets", "patch poddisruptionbudgets"} {
		t.Run(request, func(t *testing.T) {
			inRig(t, func(r *rig) {
				var log strings.Builder
				r.step.Call.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
				web := r.app("web", []string{"other", "node", "node"})
				web.budget(1)
				r.Fail(request, apierrors.NewForbidden(schema.GroupResource{Resource: request}, "", errors.New("no rule allows it")))
				if out := r.drain(""); out.Evicted != 2 {
					t.Errorf("got %+v", out)
				}
				web.wantFewest(1)
				if request == "watch endpointslices" {
					return // A pod may settle on the word of the first list.
				}
				r.wantSignalledWithin(web.pods[1], 0, sec)
				r.wantSignalledWithin(web.pods[2], 0, sec)
				if strings.Count(log.String(), "\n") != 1 || len(r.seen.Events()) != 1 {
					t.Errorf("want one warning, got %s and %v", log.String(), r.seen.Events())
				}
				wantText(t, r.seen.Events(), "CannotSettle", request)
			})
		})
	}
}

func TestPodsAreSignalledWhateverBecomesOfTheRequestsToSettle(t *testing.T) {
	for _, request := range []string{"list endpointslices", "list services", "list poddisruptionbudgets", "patch pods", "patch poddisruptionbudgets", "get services"} {
		for fault, inject := range map[string]func(r *rig){
			"hangs": func(r *rig) { r.Delay(request, kubetest.Forever) },
			"fails": func(r *rig) { r.Fail(request, kubetest.Status(500)) },
		} {
			t.Run(fmt.Sprint(request, " ", fault), func(t *testing.T) {
				inRig(t, func(r *rig) {
					web, lone := r.app("web", []string{"other", "node"}), r.app("lone", []string{"node"})
					web.budget(1)
					inject(r)
					if out := r.drain(""); out.Evicted != 2 {
						t.Errorf("got %+v", out)
					}
					r.wantSignalledWithin(web.pods[1], 0, 40*sec)
					r.wantSignalledWithin(lone.pods[0], 0, 30*sec)
					wantText(t, r.seen.Events(), "CannotSettle")
				})
			})
		}
	}
}

func TestPodSettlesAlthoughItsListIsThrottledForLong(t *testing.T) {
	for _, request := range []string{"list endpointslices", "list services", "list poddisruptionbudgets"} {
		t.Run(request, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.app("web", []string{"other", "node"})
				time.AfterFunc(20*sec, r.Fail(request, kubetest.Status(429)))
				r.drain("")
				r.wantSignalledWithin(web.pods[1], 23*sec, 26*sec)
			})
		})
	}
}

func TestWebhookThatDeniesEvictionsGetsRealOnesAndThePodKeepsServing(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		// As KubeVirt's does, it starts to move the pod's work only on a real eviction.
		var mu sync.Mutex
		var moved time.Time
		r.Intercept(func(_ context.Context, request kubetest.Request) error {
			mu.Lock()
			defer mu.Unlock()
			if !request.Is("evict") || !moved.IsZero() && time.Now().After(moved) {
				return nil
			}
			if moved.IsZero() && !strings.Contains(string(request.Body), "dryRun") {
				moved = time.Now().Add(10 * sec)
			}
			return apierrors.NewTooManyRequests(`admission webhook "vm.example.com" denied the request: moving`, 0)
		})
		r.wantFate(r.drain(""), "web-1", result.Evicted)
		r.wantSignalledWithin(web.pods[1], 10*sec, 12*sec)
		r.wantRequests("patch pods", 0)
	})
}

func TestBudgetThatNeedsNoPodDoesNotTrapASettledOne(t *testing.T) {
	inRig(t, func(r *rig) {
		r.app("web", []string{"other"})
		canary := r.AddPod("node", "web-canary", kubetest.App("web"), func(p *corev1.Pod) { p.Labels["track"] = "canary" })
		r.AddBudget("canary", 1, func(b *policyv1.PodDisruptionBudget) {
			b.Spec.Selector.MatchLabels, b.Status.DesiredHealthy = map[string]string{"track": "canary"}, 0
		})
		r.after(4*sec, func() {
			kubetest.Edit(r.Cluster, "default", "canary", func(b *policyv1.PodDisruptionBudget) { b.Status.DisruptionsAllowed = 1 })
		})
		time.Sleep(time.Nanosecond)
		r.wantFate(r.drain(""), "web-canary", result.Evicted)
		r.wantSignalledWithin(canary, 4*sec, 6*sec)
	})
}

func TestPlanShowsTheTimeThatSettlingTakes(t *testing.T) {
	inRig(t, func(r *rig) {
		r.app("web", []string{"other", "node"}, stubborn)
		plan, _ := r.plan("")
		wantText(t, plan, "taking up to 33s", "default/web-1 (settles for 3s)", "settle for up to 3s")
		if needs := r.actions().drain().Needs(r.ctx, r.step.Call, nil); needs != 43*sec {
			t.Errorf("needs %s", needs)
		}
		r.drain("")
		r.wantNow(plan.Takes)
	})
	inRig(t, func(r *rig) {
		r.app("web", []string{"node", "node"}, stubborn, ofDeployment("web"))
		plan, data := r.plan("")
		wantText(t, plan, "default/web-0 (waits up to 110s for a replacement), default/web-1 (settles for 3s)")
		if !data.Fits || len(data.Down) > 0 {
			t.Errorf("got %+v", data)
		}
		r.drain("")
		r.wantNow(plan.Takes)
	})
	inRig(t, func(r *rig) {
		r.app("web", []string{"other", "node"}, settleFor("10m"))
		plan, _ := r.plan("")
		wantText(t, plan.Warnings, "default/web-1 would have too little time to settle")
	})
}

func TestDebitOfTheEvictionForWebhooksDoesNotBlockAPodThatCannotSettle(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"other", "node"})
		web.budget(2)
		r.Fail("patch pods", kubetest.Status(403))
		// The budget opens between the dry run and the real eviction.
		r.Delay("evict", sec)
		r.after(1500*time.Millisecond, func() {
			web.mu.Lock()
			defer web.mu.Unlock()
			web.minAvailable = 1
			web.count()
		})
		r.wantFate(r.drain(""), "web-1", result.Evicted)
		r.wantSignalledWithin(web.pods[1], 2*sec, 10*sec)
	})
}
