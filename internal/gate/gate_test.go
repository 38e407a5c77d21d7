package gate_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/internal/gate"
)

func TestTurnsGoByDeadlineAndThenByArrival(t *testing.T) {
	g, now := gate.New(1), time.Now()
	leave := g.Wait(t.Context(), time.Time{})
	var order []string
	for _, w := range []struct {
		name     string
		deadline time.Time
	}{{"none", time.Time{}}, {"late", now.Add(time.Hour)}, {"soon", now}, {"none too", time.Time{}}, {"soon too", now}} {
		g.Enter(w.deadline, func(*gate.Turn) bool { order = append(order, w.name); return false })
	}
	leave()
	if want := []string{"soon", "soon too", "late", "none", "none too"}; !slices.Equal(order, want) {
		t.Errorf("served %q, want %q", order, want)
	}
}

func TestHungRequestGivesUpItsTurnOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := gate.New(1), time.Now()
		hung := g.Wait(t.Context(), time.Time{})
		g.Wait(t.Context(), time.Time{})
		hung()
		g.Wait(t.Context(), time.Time{})()
		if took := time.Since(began); took != 2*gate.HungAfter {
			t.Errorf("the third turn came after %s", took)
		}
	})
}

func TestWaiterThatGivesUpTakesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = gate.HungAfter / 10
		g, began := gate.New(1), time.Now()
		first := g.Wait(t.Context(), time.Time{})
		impatient, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		g.Wait(impatient, time.Time{})
		first()
		first()
		g.Wait(t.Context(), time.Time{})
		if took := time.Since(began); took != patience {
			t.Errorf("the freed turn came after %s", took)
		}
		g.Wait(t.Context(), time.Time{})()
		if took := time.Since(began); took != patience+gate.HungAfter {
			t.Errorf("a second turn came after %s", took)
		}
	})
}

func TestQueueFitsWhileTheServersPaceServesItByItsDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const takes = gate.HungAfter / 2
		g := gate.New(1)
		done := g.Wait(t.Context(), time.Time{})
		time.Sleep(takes)
		done()
		defer g.Wait(t.Context(), time.Time{})()
		// Only the last of those with a deadline ahead of them decides. It is fourth.
		for _, deadline := range []time.Time{time.Now().Add(-time.Hour), time.Now().Add(10 * takes), time.Now().Add(10 * takes), time.Now().Add(10 * takes), {}, {}} {
			g.Enter(deadline, func(*gate.Turn) bool { return false })
		}
		for _, test := range []struct {
			turns  int
			margin time.Duration
			want   bool
		}{{1, 6 * takes, true}, {1, 7 * takes, false}, {2, 2 * takes, true}, {3, 0, false}} {
			if got := g.Fits(time.Now(), test.turns, test.margin); got != test.want {
				t.Errorf("Fits(%d, %s) = %t", test.turns, test.margin, got)
			}
		}
		if !g.Fits(time.Now().Add(time.Hour), 3, 0) || !g.Fits(time.Time{}, 3, 0) {
			t.Error("one that comes after all deadlines is told that it would hold them up")
		}
	})
}
