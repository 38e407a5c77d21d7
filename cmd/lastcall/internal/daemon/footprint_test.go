package daemon

import (
	"runtime"
	"runtime/debug"
	"testing"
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
			shrink()
			if processors, gc := runtime.GOMAXPROCS(0), debug.SetGCPercent(100); processors != c.wantProcessors || gc != c.wantGC {
				t.Errorf("%d processors and GOGC %d, want %d and %d", processors, gc, c.wantProcessors, c.wantGC)
			}
		})
	}
}
