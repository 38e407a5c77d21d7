package leader_test

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/leader"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// election counts the moments at which two replicas led at once.
type election struct {
	*kubetest.Cluster
	t                 *testing.T
	leaders, overlaps atomic.Int32
}

type replica struct {
	*leader.Elector
	stop         func()
	leading, cut atomic.Bool
	terms        atomic.Int32
	// windDown is how long its work takes to stop.
	windDown atomic.Int64
	health   atomic.Pointer[error]
}

func elect(t *testing.T, test func(*testing.T, *election)) {
	synctest.Test(t, func(t *testing.T) { test(t, &election{Cluster: kubetest.New(), t: t}) })
}

func (e *election) start(identity string, yielding bool) *replica {
	r, user := &replica{}, identity+time.Now().Format("-150405.000")
	e.Intercept(func(_ context.Context, request kubetest.Request) error {
		if request.User == user && r.cut.Load() {
			return kubetest.Status(http.StatusServiceUnavailable)
		}
		return nil
	})
	r.Elector = leader.New(leader.Options{
		Client: e.ClientAs(user), Namespace: kubetest.Namespace, Name: "lastcall", Identity: identity,
		Log: slog.New(slog.NewTextHandler(e.t.Output(), nil)), Health: func(err error) { r.health.Store(&err) },
	})
	r.Yield(yielding)
	ctx, cancel := context.WithCancel(e.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Run(ctx, func(ctx context.Context) {
			if e.leaders.Add(1) > 1 {
				e.overlaps.Add(1)
			}
			r.terms.Add(1)
			r.leading.Store(true)
			<-ctx.Done()
			time.Sleep(time.Duration(r.windDown.Load()))
			r.leading.Store(false)
			e.leaders.Add(-1)
		})
	}()
	r.stop = func() { cancel(); <-done }
	e.t.Cleanup(r.stop)
	// Replicas do not tick in step.
	pass(130 * time.Millisecond)
	return r
}

// crash ends a replica without a word to the API server.
func (r *replica) crash() { r.cut.Store(true); r.stop() }

func pass(d time.Duration) { time.Sleep(d); synctest.Wait() }

func (e *election) expect(when string, r *replica, leading bool, terms int32) {
	e.t.Helper()
	if r.leading.Load() != leading || r.terms.Load() != terms {
		e.t.Fatalf("%s: leading = %t after %d terms, want %t after %d", when, r.leading.Load(), r.terms.Load(), leading, terms)
	}
}

func (e *election) expectNoOverlap() {
	e.t.Helper()
	if e.overlaps.Load() > 0 {
		e.t.Error("two replicas led at once")
	}
}

func TestOneReplicaLeadsForOneRequestASecond(t *testing.T) {
	elect(t, func(t *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		pass(time.Minute)
		e.expect("first", a, true, 1)
		e.expect("second", b, false, 0)
		if !a.Fresh() || b.Fresh() {
			t.Errorf("Fresh = %t and %t, want it of the leader only", a.Fresh(), b.Fresh())
		}
		if n := len(e.Requests("* leases")); n > 2*62 {
			t.Errorf("two replicas made %d requests in a minute", n)
		}
	})
}

func TestStandbyTakesOverFromACrashedLeader(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		pass(5 * time.Second)
		a.crash()
		pass(9 * time.Second)
		e.expect("before the Lease expires", b, false, 0)
		pass(3 * time.Second)
		e.expect("after it", b, true, 1)
	})
}

func TestRestartedContainerLeadsAtOnce(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		a.crash()
		e.expect("restarted", e.start("a", false), true, 1)
		pass(time.Minute)
		e.expect("standby", b, false, 0)
	})
}

func TestClockOfTheHolderDoesNotMatter(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		elect(t, func(_ *testing.T, e *election) {
			kubetest.Add(e.Cluster, &coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: kubetest.Namespace, Name: "lastcall"},
				Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("other"), RenewTime: &metav1.MicroTime{Time: time.Now().Add(skew)}},
			})
			a := e.start("a", false)
			pass(9 * time.Second)
			e.expect("within ten seconds", a, false, 0)
			pass(2 * time.Second)
			e.expect("after them", a, true, 1)
		})
	}
}

func TestLeaderOutlastsAnOutage(t *testing.T) {
	outages := map[string]func(*election) func(){
		"refusing": func(e *election) func() { return e.Outage() },
		"hanging":  func(e *election) func() { return e.Delay("", kubetest.Forever) },
	}
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			elect(t, func(t *testing.T, e *election) {
				a, b := e.start("a", false), e.start("b", false)
				// The standby is the first to reach the server again.
				pass(1800 * time.Millisecond)
				end := outage(e)
				if pass(6 * time.Second); !a.Fresh() {
					t.Error("not fresh after 6 s")
				}
				if pass(time.Second); a.Fresh() {
					t.Error("still fresh after 7 s")
				}
				pass(time.Hour + 100*time.Millisecond)
				if *a.health.Load() == nil {
					t.Error("the outage is not reported")
				}
				end()
				pass(20 * time.Second)
				e.expect("leader", a, true, 1)
				e.expect("standby", b, false, 0)
				if !a.Fresh() || *a.health.Load() != nil {
					t.Errorf("after the outage Fresh = %t, health = %v", a.Fresh(), *a.health.Load())
				}
			})
		})
	}
}

func TestLeaderStopsOnSeeingAnotherHolderAndCanLeadAgain(t *testing.T) {
	elect(t, func(t *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		a.windDown.Store(int64(20 * time.Second))
		a.cut.Store(true)
		pass(15 * time.Second)
		e.expect("cut off", a, true, 1)
		e.expect("standby", b, true, 1)
		a.cut.Store(false)
		if pass(2 * time.Second); a.Fresh() {
			t.Error("fresh while another holds the Lease")
		}
		b.stop()
		pass(10 * time.Second)
		e.expect("while its work stops", a, true, 1)
		pass(11 * time.Second)
		e.expect("afterwards", a, true, 2)
	})
}

func TestShutdownKeepsTheLeaseUntilWorkHasStopped(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		a.windDown.Store(int64(25 * time.Second))
		a.stop()
		pass(time.Second)
		e.expect("a second after the exit", b, true, 1)
		e.expectNoOverlap()
	})
}

func TestShutdownIsBoundedWhenTheServerHangs(t *testing.T) {
	elect(t, func(t *testing.T, e *election) {
		a := e.start("a", false)
		e.Delay("", kubetest.Forever)
		pass(time.Second)
		began := time.Now()
		if a.stop(); time.Since(began) > 7*time.Second {
			t.Errorf("shutdown took %s", time.Since(began))
		}
	})
}

func TestDeletedLeaseDoesNotMakeTwoLeaders(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, b := e.start("a", false), e.start("b", false)
		pass(800 * time.Millisecond)
		e.Remove(kubetest.Get[coordinationv1.Lease](e.Cluster, kubetest.Namespace, "lastcall"))
		pass(time.Minute)
		e.expect("leader", a, true, 1)
		e.expect("standby", b, false, 0)
	})
}

func TestLeaderOnALeavingNodeHandsOver(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, leaving, b := e.start("a", false), e.start("leaving", true), e.start("b", false)
		a.Yield(true)
		pass(1500 * time.Millisecond)
		e.expect("the replica that stays", b, true, 1)
		pass(time.Minute)
		e.expect("the old leader", a, false, 1)
		e.expect("the standby that also leaves", leaving, false, 0)
		e.expectNoOverlap()
	})
}

func TestLoneLeaderOnALeavingNodeLeadsUntilAnotherComes(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a := e.start("a", false)
		a.Yield(true)
		pass(time.Minute)
		e.expect("alone", a, true, 1)
		b := e.start("b", false)
		pass(1500 * time.Millisecond)
		e.expect("the newcomer", b, true, 1)
		e.expectNoOverlap()
	})
}

func TestLeaderWhoseNodeStaysAfterAllKeepsTheLease(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a := e.start("a", false)
		a.Yield(true)
		pass(time.Second)
		a.Yield(false)
		pass(time.Second)
		e.start("b", false)
		pass(time.Minute)
		e.expect("leader", a, true, 1)
	})
}

func TestYieldingStandbyLeadsOnlyIfNobodyElseDoes(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		a, leaving, b := e.start("a", false), e.start("leaving", true), e.start("b", false)
		a.crash()
		pass(12 * time.Second)
		e.expect("the replica that stays", b, true, 1)
		b.crash()
		e.expect("while there was another", leaving, false, 0)
		pass(15 * time.Second)
		e.expect("as the last", leaving, true, 1)
	})
}

func TestMissingPermissionIsNamed(t *testing.T) {
	elect(t, func(t *testing.T, e *election) {
		e.Fail("* leases", kubetest.Status(http.StatusForbidden))
		a := e.start("a", false)
		pass(2 * time.Second)
		if err := *a.health.Load(); err == nil || !strings.Contains(err.Error(), "grant get, create and update on leases") {
			t.Errorf("health = %v", err)
		}
	})
}

func TestStandbyWaitsForAsLongAsTheLeaseItselfSays(t *testing.T) {
	elect(t, func(_ *testing.T, e *election) {
		kubetest.Add(e.Cluster, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: kubetest.Namespace, Name: "lastcall"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("another release"), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())},
		})
		r := e.start("a", false)
		pass(38 * time.Second)
		e.expect("before the Lease expires", r, false, 0)
		pass(5 * time.Second)
		e.expect("after it", r, true, 1)
	})
}
