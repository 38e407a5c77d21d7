package policy

import (
	"math"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// Imminent is how near a hard deadline must be for waiting to make no more sense.
	Imminent = 10 * time.Minute
	// Slack is the time that a kubelet needs, after a grace period, to report a pod gone.
	Slack = 2 * time.Second
	// Lead is the time that a request needs to get through.
	Lead = time.Second
	// LeastGrace is what a kubelet allows between SIGTERM and SIGKILL, however little grace is left.
	LeastGrace = 2 * time.Second
	// quickStop is what a Service's last pod is left of a notice, unless it is known to need more.
	quickStop = 10 * time.Second
	// afterSleep is the least that a server should have between the end of its hook and SIGKILL: 8 s, and a second that the kubelet may take.
	afterSleep = 9 * time.Second
)

// StopTime is how long a pod may take to leave.
type StopTime struct {
	// Steps is the most that the pipeline's steps for it take. It then wants Settling before its SIGTERM,
	// and Grace after it, and may run on for Overrun after that.
	Steps, Settling, Grace, Overrun time.Duration
	// Sleep is the part of Grace that its preStop hooks are known to take, and Added the part that lastcall added for them.
	Sleep, Added time.Duration
	// Default says that the rest is Kubernetes' own grace period, which nobody need have chosen.
	Default bool
}

func (t StopTime) total() time.Duration { return t.Settling + t.Grace + t.Overrun }

// offset is a time, counted from a schedule's origin. Each pass over a drain's pods works out
// their deadlines again, and that takes several times as long with a [time.Time].
type offset = time.Duration

const never offset = math.MaxInt64

// Schedule divides a drain's time among its waves. A zero time, here and in what it returns, means never.
type Schedule struct {
	// origin is where the time that is divided begins.
	origin time.Time
	// End is when the step's time is up. It paces the waves.
	End time.Time
	// limitAt is the deadline that may cut grace periods and, with mayForce, delete blocked pods.
	limitAt  time.Time
	mayForce bool
	// end and limit are those two as offsets.
	end, limit offset
	// hard is when the provider takes the machine.
	hard time.Time
	// needs has the time that each wave would like, and zero for one without pods.
	needs []time.Duration
	// opened has the start of each wave that has started.
	opened []offset
}

// NewSchedule has its first wave open, and no deadline and no pods yet.
func NewSchedule(origin time.Time, waves int) Schedule {
	return Schedule{origin: origin, end: never, limit: never, needs: make([]time.Duration, waves), opened: []offset{0}}
}

// OpenWave starts the next wave.
func (s *Schedule) OpenWave(at time.Time) { s.opened = append(s.opened, s.offsetOf(at)) }

// OpenWaves counts those that have started.
func (s *Schedule) OpenWaves() int { return len(s.opened) }

// WaveStart is for a wave that has started.
func (s *Schedule) WaveStart(wave int) time.Time { return s.timeOf(s.opened[wave]) }

// TimeUp is the earlier of a step's deadlines.
func TimeUp(d engine.Deadlines) time.Time { return timeutil.Earlier(d.Step, d.Hard) }

// SetDeadlines divides the time from the given one on, unless the deadlines are as they were.
func (s *Schedule) SetDeadlines(d engine.Deadlines, r *Rules, from time.Time) {
	end, limit := TimeUp(d), d.Hard
	// Giving up just before a hard deadline would leave no time to try again.
	lastTry := !d.Hard.IsZero() && d.Hard.Sub(end) < Imminent
	if r.Force == forceAny || lastTry {
		limit = end
	}
	s.hard = d.Hard
	s.mayForce = r.MayForce() && !limit.IsZero()
	if !end.Equal(s.End) || !limit.Equal(s.limitAt) {
		s.End = end
		s.limitAt = limit
		s.DivideFrom(from)
	}
}

// DivideFrom shares out afresh what is left at the given time.
func (s *Schedule) DivideFrom(origin time.Time) {
	for wave := range s.opened {
		s.opened[wave] -= s.offsetOf(origin)
	}
	s.origin = origin
	s.end = s.offsetOf(s.End)
	s.limit = s.offsetOf(s.limitAt)
}

func (s *Schedule) offsetOf(t time.Time) offset {
	if t.IsZero() {
		return never
	}
	return t.Sub(s.origin)
}

func (s *Schedule) timeOf(o offset) time.Time {
	if o == never {
		return time.Time{}
	}
	return s.origin.Add(o)
}

// Imminent reports whether a hard deadline is that near.
func (s *Schedule) Imminent(now time.Time) bool {
	return !s.hard.IsZero() && s.hard.Sub(now) < Imminent
}

// Halfway is when half of the time has passed.
func (s *Schedule) Halfway() time.Time {
	if s.end == never {
		return time.Time{}
	}
	return s.timeOf(s.end / 2)
}

// Add sets time aside for a pod.
func (s *Schedule) Add(p *Profile) {
	s.needs[p.Wave] = max(s.needs[p.Wave], p.Stop.Steps+p.Stop.total()+Slack+Lead)
}

// Needs is the time in which each wave can take its steps, settle and have its longest grace period.
func (s *Schedule) Needs() time.Duration {
	total := Slack + Lead
	for _, need := range s.needs {
		total += need
	}
	return total
}

// share returns when a wave must be over for the later ones to finish by the
// deadline. Each of those is kept what it needs, up to a quarter of the whole
// time, and together up to half.
func (s *Schedule) share(wave int, deadline offset) offset {
	if deadline == never {
		return never
	}
	waves := 0
	for _, need := range s.needs {
		if need > 0 {
			waves++
		}
	}
	most := max(deadline, 0) / time.Duration(max(4, 2*(waves-1)))
	for _, need := range s.needs[wave+1:] {
		deadline -= min(need, most)
	}
	return deadline
}

// WaveEnd is when the next wave starts even if this one has not exited.
func (s *Schedule) WaveEnd(wave int) time.Time { return s.timeOf(s.share(wave, s.end)) }

// stopBy is when a wave's containers must have stopped for its pods to be gone within its share.
func (s *Schedule) stopBy(wave int, deadline offset) offset {
	margin := min(Slack, max(deadline, 0)/10)
	return s.share(wave, deadline) - margin
}

// Missed reports whether too little of a wave's share is left for any grace at all.
func (s *Schedule) Missed(wave int, now time.Time) bool {
	return s.limit != never && s.stopBy(wave, s.limit)-s.offsetOf(now) < time.Second
}

// CutsGrace reports whether grace periods are cut to fit the step's time.
func (s *Schedule) CutsGrace() bool { return s.limit != never && s.limit == s.end }
