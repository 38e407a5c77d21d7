package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func TestEachReplyToAnEviction(t *testing.T) {
	pods, budgets := corev1.Resource("pods"), policyv1.Resource("poddisruptionbudgets")
	terminating := apierrors.NewForbidden(pods, "web", errors.New("the namespace is being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for name, test := range map[string]struct {
		reply    error
		fate     result.Fate
		from, to time.Duration
		blocker  string
	}{
		"gone":                  {apierrors.NewNotFound(pods, "web"), result.Deleted, never, never, ""},
		"another UID":           {apierrors.NewConflict(pods, "web", errors.New("Precondition failed: UID in precondition: a, UID in object meta: b")), result.Deleted, never, never, ""},
		"busy budget":           {apierrors.NewConflict(budgets, "web", errors.New("the object has been modified")), result.Evicted, 1, sec, "error:"},
		"throttled":             {apierrors.NewTooManyRequests("Too many requests, please try again later.", 4), result.Evicted, 4 * sec, 4 * sec, "API server throttling"},
		"throttled for long":    {apierrors.NewTooManyRequests("Too many requests, please try again later.", 32), result.Evicted, 5 * sec, 5 * sec, "API server throttling"},
		"a webhook's own 429":   {apierrors.NewTooManyRequests("the volume is still rebuilding", 0), result.Evicted, 1, sec, "the volume is still rebuilding"},
		"forbidden":             {apierrors.NewForbidden(pods, "web", errors.New("cannot create pods/eviction")), result.Evicted, 5 * sec, 5 * sec, "cannot create pods/eviction"},
		"namespace terminating": {terminating, result.Evicted, time.Minute, time.Minute, "the deletion of namespace default"},
		"unavailable":           {kubetest.Status(503), result.Evicted, 1, sec, "error:"},
		"connection lost":       {errors.New("connection reset"), result.Evicted, 1, sec, "connection reset"},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				pod := r.pod("web")
				var answered atomic.Bool
				r.Intercept(func(_ context.Context, req kubetest.Request) error {
					if req.Is("evict") && !answered.Swap(true) {
						return test.reply
					}
					return nil
				})
				wantText(t, r.wantFate(r.drain(""), "web", test.fate).BlockedBy, test.blocker)
				r.wantSignalledWithin(pod, test.from, test.to)
				r.wantRequests("* poddisruptionbudgets", 0)
			})
		})
	}
}

func TestPodWhoseEvictionKeepsFailingIsDeletedInTime(t *testing.T) {
	for name, fail := range map[string]func(r *rig){
		"refused": func(r *rig) { r.Fail("evict", kubetest.Status(403)) },
		"hung":    func(r *rig) { r.Delay("evict", kubetest.Forever) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				pod := r.pod("web", stubborn)
				fail(r)
				r.wantFate(r.drain(""), "web", result.Forced)
				r.wantSignalledWithin(pod, 87*sec, 90*sec)
				if r.seen.Count("forced/error") != 1 {
					t.Error("the forced pod was not counted")
				}
			})
		})
	}
}

func TestFailedDeletionIsReported(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pod("api")
		r.AddBudget("api", 0)
		r.Fail("delete", apierrors.NewForbidden(corev1.Resource("pods"), "api", errors.New("cannot delete pods")))
		_, err := r.try("")
		wantText(t, err, "blocked by budget default/api", "cannot delete pods")
		r.wantRequests("delete", 7)
	})
}

func TestEvictionWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pod("web", kubetest.Shutdown(5*sec))
		r.Intercept(func(ctx context.Context, req kubetest.Request) error {
			if !req.Is("evict") {
				return nil
			}
			return errors.Join(errors.New("connection reset"), r.Client().Pods("default").Delete(ctx, "web", metav1.DeleteOptions{}))
		})
		r.wantFate(r.drain(""), "web", result.Evicted)
		r.wantRequests("evict", 1)
	})
}

func TestOutageIsOutlasted(t *testing.T) {
	for name, from := range map[string]time.Duration{"from the start": 0, "mid-drain": 2 * sec} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.pod("web", kubetest.Shutdown(5*sec))
				api := r.pod("api")
				r.AddBudget("api", 0)
				outage := func() {
					end := r.Outage()
					r.after(30*sec, func() { r.Allow("api", 1); r.Compact() })
					r.after(40*sec-from, end)
				}
				if from == 0 {
					outage()
				} else {
					r.after(from, outage)
				}
				if out := r.drain(""); out.Evicted != 2 {
					t.Errorf("got %+v", out)
				}
				r.wantSignalledWithin(api, 40*sec, 42*sec)
			})
		})
	}
}

func TestSlowEvictionIsNotCutShortOnceItHasUsedItsBudget(t *testing.T) {
	inRig(t, func(r *rig) {
		const takes = 20 * time.Second
		pod := r.pod("web")
		var charged atomic.Bool
		r.Intercept(func(ctx context.Context, req kubetest.Request) error {
			switch {
			case !req.Is("evict"):
			case charged.Swap(true):
				return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
			default:
				timeutil.Sleep(ctx, takes)
			}
			return ctx.Err()
		})
		r.wantFate(r.drain(""), "web", result.Evicted)
		r.wantSignalledWithin(pod, takes, takes)
	})
}

func TestHungListIsTriedAgain(t *testing.T) {
	inRig(t, func(r *rig) {
		pod := r.pod("web")
		r.after(sec, r.Delay("list pods", kubetest.Forever))
		r.drain("")
		r.wantSignalledWithin(pod, sec, 4*sec)
	})
}

func TestNodeIsNotCalledEmptyOnTheWordOfALaggingCache(t *testing.T) {
	inRig(t, func(r *rig) {
		// The pod is in neither the first list nor its watch.
		r.after(linger/2, r.Delay("watch pods", kubetest.Forever))
		r.after(linger/2, func() { r.pod("unseen") })
		r.wantFate(r.drain(""), "unseen", result.Evicted)
		var versions []string
		for _, list := range r.Requests("list pods") {
			versions = append(versions, list.Query.Get("resourceVersion"))
		}
		if !slices.Equal(versions, []string{"0", ""}) {
			t.Errorf("listed at versions %q", versions)
		}
	})
}

func TestListThatNeverSucceedsIsTheError(t *testing.T) {
	inRig(t, func(r *rig) {
		r.Fail("list pods", apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("cannot list pods")))
		_, err := r.try("")
		wantText(t, err, "listing the pods of node node", "cannot list pods")
		wantText(t, r.step.Messages(), "cannot list pods")
	})
}

func TestStormCostsOneRequestAPodWithinTheLimitInFlight(t *testing.T) {
	inRig(t, func(r *rig) {
		const nodes, each = 10, 30
		var mu sync.Mutex
		var flying, most int
		fly := func(n int) {
			mu.Lock()
			defer mu.Unlock()
			flying += n
			most = max(most, flying)
		}
		r.Intercept(func(_ context.Context, req kubetest.Request) error {
			if req.Is("evict") {
				fly(1)
				time.Sleep(100 * time.Millisecond)
				fly(-1)
			}
			return nil
		})
		r.drainMany(nodes, func(node string) {
			for i := range each {
				r.AddPod(node, fmt.Sprint(node, "-", i), kubetest.Shutdown(sec))
			}
		}, func() {})
		r.wantNow(1500 * time.Millisecond)
		r.wantRequests("* pods", nodes*(each+2))
		r.wantRequests("* poddisruptionbudgets", 0)
		if most != cluster.InFlight {
			t.Errorf("%d evictions in flight, want %d", most, cluster.InFlight)
		}
	})
}

func TestStormListsAFewNodesAtATime(t *testing.T) {
	inRig(t, func(r *rig) {
		const rounds, takes = 5, 500 * time.Millisecond
		r.Delay("list pods", takes)
		r.drainMany(rounds*listsInFlight, func(node string) {
			r.AddPod(node, node+"-web", kubetest.Shutdown(sec))
		}, func() {})
		r.wantNow(rounds*takes + sec)
		r.wantRequests("list pods", rounds*listsInFlight)
	})
}

func TestEarliestDeadlineIsServedFirst(t *testing.T) {
	inRig(t, func(r *rig) {
		r.Delay("evict", 500*time.Millisecond)
		r.deadlines(30*sec, 30*sec)
		urgent := r.pod("urgent")
		r.drainMany(1, func(node string) {
			for i := range 3 * cluster.InFlight {
				r.AddPod(node, fmt.Sprint("relaxed-", i))
			}
		}, func() {
			time.Sleep(100 * time.Millisecond)
			r.drain("")
		})
		r.wantSignalledWithin(urgent, sec, sec)
	})
}

func TestHungRequestsDoNotStarveTheOthers(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pods(cluster.InFlight, "a-hung", kubetest.InNamespace("a"))
		web := r.pod("web")
		r.Intercept(func(ctx context.Context, req kubetest.Request) error {
			if req.Is("evict") && req.Namespace == "a" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.drain("")
		r.wantSignalledWithin(web, 0, gate.HungAfter)
	})
}

func TestPodsThatAskAutoscalersForTimeGetIt(t *testing.T) {
	inRig(t, func(r *rig) {
		r.deadlines(time.Hour, never)
		started := func(p *corev1.Pod) { p.Status.StartTime = new(metav1.NewTime(r.at(-10 * time.Minute))) }
		young := r.pod("young", started, kubetest.Annotated(doNotDisrupt, "30m"))
		old := r.pod("old", started, kubetest.Annotated(doNotDisrupt, "5m"))
		job := r.pod("job", kubetest.Annotated(safeToEvict, "on-completion"))
		r.after(5*time.Minute, func() { kubetest.Edit(r.Cluster, job.Namespace, job.Name, succeeded) })
		r.wantFate(r.drain(""), "job", result.Completed)
		r.wantSignalledWithin(young, 20*time.Minute, 20*time.Minute+sec)
		r.wantSignalledWithin(old, 0, 0)
	})
}

func TestEvictionsThatHangForOneWorkloadHoldUpNoOther(t *testing.T) {
	inRig(t, func(r *rig) {
		stuck := r.pods(200, "db", kubetest.OwnedBy("StatefulSet", "db"))
		var open, most atomic.Int32
		r.Intercept(func(ctx context.Context, req kubetest.Request) error {
			if req.Is("evict") && req.Name != "web" {
				most.Store(max(most.Load(), open.Add(1)))
				defer open.Add(-1)
				<-ctx.Done()
			}
			return ctx.Err()
		})
		var web atomic.Pointer[corev1.Pod]
		r.after(10*sec, func() { web.Store(r.pod("web")) })
		r.drain("")
		r.wantSignalledWithin(web.Load(), 10*sec, 11*sec)
		for _, pod := range stuck {
			r.wantSignalledWithin(pod, 60*sec, 90*sec)
		}
		if most.Load() > cluster.InFlight {
			t.Errorf("%d evictions hung at once", most.Load())
		}
	})
}

func TestEvictionsThatAreSlowButAnsweredAreNotReplacedByDeletions(t *testing.T) {
	inRig(t, func(r *rig) {
		// Their grace period does not fit, so they may be forced at half time, when some are still queued.
		r.deadlines(12*sec, 12*sec)
		pods := r.pods(5*cluster.InFlight, "web", kubetest.OwnedBy("ReplicaSet", "web"))
		r.Delay("evict", 1800*time.Millisecond)
		if out := r.drain(""); out.Evicted != len(pods) {
			t.Errorf("%d evicted and %d forced", out.Evicted, out.Forced)
		}
	})
}

// A storm has an agent on each node, and all of them share one queue in the API server.
func TestDrainThatIsThrottledSendsFewerRequestsAtOnce(t *testing.T) {
	inRig(t, func(r *rig) {
		const seats = 3
		r.pods(30, "web")
		var open, refused atomic.Int32
		r.Intercept(func(ctx context.Context, req kubetest.Request) error {
			if !req.Is("evict") {
				return nil
			}
			defer open.Add(-1)
			if open.Add(1) > seats {
				refused.Add(1)
				return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
			}
			timeutil.Sleep(ctx, 100*time.Millisecond)
			return nil
		})
		if out := r.drain(""); out.Evicted != 30 || refused.Load() > 40 || r.since(time.Now()) > 6*sec {
			t.Errorf("%d were evicted in %s, with %d requests refused", out.Evicted, r.since(time.Now()), refused.Load())
		}
	})
}

func TestDrainWhoseListIsThrottledStartsWithFewEvictions(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pods(30, "web")
		var listed atomic.Bool
		r.Intercept(func(_ context.Context, req kubetest.Request) error {
			if req.Is("list pods") && !listed.Swap(true) {
				return kubetest.Status(429)
			}
			return nil
		})
		r.Delay("evict", 100*time.Millisecond)
		out := r.drain("")
		sent := r.Requests("evict")
		if out.Evicted != 30 || sent[2].Time.Equal(sent[0].Time) || r.since(time.Now()) > 4*sec {
			t.Errorf("%d were evicted in %s, and the first requests were %v", out.Evicted, r.since(time.Now()), sent[:3])
		}
	})
}
