package daemon

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func TestAnAgentShrinksTheRuntimeUnlessTheEnvironmentHasSetIt(t *testing.T) {
	for name, c := range map[string]struct {
		processorsVariable, gcVariable string
		processors, wantProcessors     int
		wantGC                         int
	}{
		"by default":         {"", "", 16, 1, 25},
		"set by an operator": {"16", "100", 16, 16, 100},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GOMAXPROCS", c.processorsVariable)
			t.Setenv("GOGC", c.gcVariable)
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(c.processors))
			defer debug.SetGCPercent(debug.SetGCPercent(100))
			shrink(engine.Agent)()
			if processors, gc := runtime.GOMAXPROCS(0), debug.SetGCPercent(100); processors != c.wantProcessors || gc != c.wantGC {
				t.Errorf("%d processors and GOGC %d, want %d and %d", processors, gc, c.wantProcessors, c.wantGC)
			}
		})
	}
}

func TestAControllerCollectsEarlyExceptAroundItsRuns(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	synctest.Test(t, func(t *testing.T) {
		want := func(when string, percent int) {
			t.Helper()
			if got := debug.SetGCPercent(percent); got != percent {
				t.Errorf("%s, GOGC is %d, want %d", when, got, percent)
			}
		}
		runStarted := shrink(engine.Controller)
		want("at first", 25)
		for range 2 {
			runStarted()
			time.Sleep(4 * time.Minute)
			runStarted()
			time.Sleep(4 * time.Minute)
			want("soon after a run", 90)
			time.Sleep(2 * time.Minute)
			want("long after a run", 25)
		}
	})
}
