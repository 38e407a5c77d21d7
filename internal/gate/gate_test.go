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
