package backlog

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func pod(i int) types.NamespacedName { return types.NamespacedName{Name: fmt.Sprint(i)} }

func TestOnlyASlowAPIServerLimitsThePodsThatArePrepared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Backlog
		b.NoteRead(time.Millisecond)
		for i := range 10 * places {
			if !b.Admit(pod(i), true) {
				t.Fatalf("pod %d got no place", i)
			}
		}
		b.NoteRead(time.Second)
		if b.Admit(pod(-1), true) {
			t.Error("a slow API server was given one more")
		}
		time.Sleep(slowFor)
		if !b.Admit(pod(-1), true) {
			t.Error("the limit outlasted the slowness")
		}
	})
}

func TestPlaceIsKeptWhileThePodIsAskedForAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Backlog
		for range 10 {
			time.Sleep(20 * time.Second)
			b.NoteRead(time.Second)
			for i := range places {
				b.Held(pod(i))
			}
		}
		if b.Admit(pod(-1), true) {
			t.Error("a place was taken from a pod that is still held")
		}
		b.Release(pod(0))
		if !b.Admit(pod(-1), true) || b.Admit(pod(-2), true) {
			t.Error("an eviction did not free exactly one place")
		}
		time.Sleep(time.Minute)
		b.NoteRead(time.Second)
		if !b.Admit(pod(-2), true) || b.Crowded() {
			t.Error("pods that nobody asks for keep their places")
		}
	})
}

func TestPodIsPutOffForABoundedTimeAtAnyRemoversPace(t *testing.T) {
	for pause, want := range map[time.Duration]time.Duration{5 * time.Second: 30 * time.Second, 20 * time.Second: 40 * time.Second, 2 * time.Minute: 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var b Backlog
			began := time.Now()
			for time.Since(began) < time.Hour && b.PutOffUnseen(pod(0)) {
				time.Sleep(pause)
			}
			if waited := time.Since(began); waited != want {
				t.Errorf("at one try in %s it waited for %s", pause, waited)
			}
		})
	}
}

func TestPodThatFindsNoPlaceTwiceIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Backlog
		b.NoteRead(time.Second)
		for i := range places + 1 {
			b.Admit(pod(i), true)
		}
		if b.GivenUp(pod(places)) {
			t.Error("it was given up at once")
		}
		b.PutOffUnseen(pod(-1))
		time.Sleep(5 * time.Second)
		b.NoteRead(time.Second)
		if !b.GivenUp(pod(places)) || b.GivenUp(pod(0)) || b.GivenUp(pod(-1)) {
			t.Error("only the pod that waited for a place is given up")
		}
		b.Release(pod(0))
		if b.GivenUp(pod(places)) {
			t.Error("it was given up though a place is free")
		}
	})
}
