package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/hours"
)

// A story begins at midnight, UTC.
const day = 24 * hour

func inHours(w *world, allowed string, steps ...engine.Step) *engine.Pipeline {
	open, _, err := hours.Settings{AllowedHours: []string{allowed}}.Parse()
	if err != nil {
		w.Fatalf("%v", err)
	}
	p := upkeep(steps...)
	p.Hours = open.At
	return p
}

func TestRunStartsInTheLastAllowedStretchThatLeavesItTime(t *testing.T) {
	for name, c := range map[string]struct{ deadline, want time.Duration }{
		"the night before":                     {3*day + 14*hour, 2*day + 22*hour},
		"the night of the deadline":            {3*day + 3*hour, 2*day + 22*hour},
		"not a stretch that opens too late":    {2*day + 22*hour + 20*minute, day + 22*hour},
		"at once in the last stretch":          {14 * hour, 0},
		"at once with less than startBefore":   {10 * minute, 0},
		"a deadline that is over a year ahead": {400*day + 12*hour, 399*day + 22*hour},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.agent(inHours(w, "22:00-06:00", cordon())).sees(engine.ScheduledMaintenance, maintenance("m", w.at(c.deadline)))
				if w.pass(second); c.want > 0 {
					w.equal("the expected start", w.record("a").Runs[0].Progress.Starts, w.at(c.want))
				}
				if c.deadline < 10*day {
					w.pass(c.deadline)
					w.wantStart("cordon", c.want)
				}
			})
		})
	}
}

func TestRunStartsAtItsStartBeforeIfNoAllowedHoursComeInTime(t *testing.T) {
	simulate(t, func(w *world) {
		w.agent(inHours(w, "22:00-23:00", cordon())).sees(engine.ScheduledMaintenance, maintenance("m", w.at(12*hour)))
		w.pass(day)
		w.wantStart("cordon", 12*hour-30*minute)
	})
}

func TestEventWithNoDeadlineWaitsForTheNextHoursAndExpiresAfterItsStart(t *testing.T) {
	simulate(t, func(w *world) {
		p := inHours(w, "22:00-23:00", cordon())
		p.Events, p.ExpireAfter = []engine.EventType{engine.RebalanceRecommendation}, 30*minute
		w.agent(p).Notify(rebalance())
		w.pass(22*hour + 29*minute)
		w.wantStart("cordon", 22*hour)
		w.wantCordon(true)
		w.pass(2 * minute)
		w.wantCordon(false)
	})
}

func TestHoursDoNotHoldAHook(t *testing.T) {
	simulate(t, func(w *world) {
		p := inHours(w, "22:00-23:00", cordon())
		p.Events = []engine.EventType{engine.LifecycleTerminate}
		w.controller(p).Notify(hook("a"))
		w.pass(minute)
		w.wantStart("cordon", 0)
	})
}

func TestMaintenancePutOffAfterItsNightGivesTheNodeBack(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.agent(inHours(w, "00:00-06:00", cordon()))
		p.sees(engine.ScheduledMaintenance, maintenance("m", w.at(12*hour)))
		w.pass(7 * hour)
		w.wantCordon(true)
		p.sees(engine.ScheduledMaintenance, maintenance("m", w.at(3*day+12*hour)))
		w.pass(minute)
		w.wantCordon(false)
		w.pass(4 * day)
		w.wantStart("cordon", 3*day)
	})
}

// queue gives several nodes maintenance at one time, and returns when each was cordoned.
func queue(w *world, p *engine.Pipeline, deadline time.Duration, nodes ...string) (starts []time.Duration) {
	for _, node := range nodes[1:] {
		w.AddNode(node)
	}
	controller := w.controller(p)
	for _, node := range nodes {
		event := maintenance("m", w.at(deadline))
		event.InstanceID = "i-" + node
		controller.Notify(event)
	}
	w.pass(deadline)
	for _, v := range w.calls("cordon") {
		starts = append(starts, w.since(v.start).Truncate(minute))
	}
	slices.Sort(starts)
	return starts
}

func TestSlotIsFreedWhenItsRunSucceedsOnlyIfThePipelineSaysSo(t *testing.T) {
	for until, want := range map[bool][]time.Duration{true: {30 * minute, 35 * minute, 40 * minute}, false: {30 * minute, 50 * minute, 50 * minute}} {
		simulate(t, func(w *world) {
			p := upkeep(cordon(), drain(takes(5*minute)))
			p.Concurrency = &engine.Concurrency{Limit: 1, UntilFinished: until}
			w.equal("the starts", queue(w, p, hour, "a", "b", "c"), want)
		})
	}
}

func TestFailedRunKeepsItsSlotUntilFinished(t *testing.T) {
	simulate(t, func(w *world) {
		p := upkeep(cordon(), drain(fail))
		p.Concurrency = &engine.Concurrency{Limit: 1, UntilFinished: true}
		w.equal("the starts", queue(w, p, hour, "a", "b"), []time.Duration{30 * minute, 50 * minute})
	})
}

func TestQueueThatOneNightCannotHoldBeginsTheNightBefore(t *testing.T) {
	simulate(t, func(w *world) {
		p := inHours(w, "02:00-03:00", cordon(), drain(takes(25*minute)))
		p.Timeout, p.Concurrency = 30*minute, &engine.Concurrency{Limit: 1, UntilFinished: true}
		first, last := 3*day+2*hour, 4*day+2*hour
		w.equal("the starts", queue(w, p, 4*day+12*hour, "a", "b", "c", "d"), []time.Duration{first, first + 25*minute, last, last + 25*minute})
	})
}

func TestRunThatWaitsForItsHoursKeepsNoOtherFromASlot(t *testing.T) {
	simulate(t, func(w *world) {
		p := inHours(w, "02:00-03:00", cordon())
		p.Concurrency = &engine.Concurrency{Limit: 1, UntilFinished: true}
		w.AddNode("b")
		controller, soon := w.controller(p), maintenance("m", w.at(12*hour))
		controller.Notify(maintenance("m", w.at(9*day)))
		w.pass(minute)
		soon.InstanceID = "i-b"
		controller.Notify(soon)
		w.pass(day)
		w.wantCalls("cordon", "notify")
		w.wantStart("cordon", 2*hour)
	})
}
