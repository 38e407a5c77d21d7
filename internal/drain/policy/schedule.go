package policy

import (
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

// Schedule divides a drain's time among its waves. A zero time, here and in what it returns, means never.
type Schedule struct {
	// Origin is where the time that is divided begins.
	Origin time.Time
	// End is when the step's time is up. It paces the waves.
	End time.Time
	// limit is the deadline that may cut grace periods and, with mayForce, delete blocked pods.
	limit    time.Time
	mayForce bool
	// hard is when the provider takes the machine.
	hard time.Time
	// needs has the time that each wave would like, and zero for one without pods.
	needs []time.Duration
}

// NewSchedule has no deadline and no pods yet.
func NewSchedule(origin time.Time, waves int) Schedule {
	return Schedule{Origin: origin, needs: make([]time.Duration, waves)}
}

// TimeUp is the earlier of a step's deadlines.
func TimeUp(d engine.Deadlines) time.Time { return timeutil.Earlier(d.Step, d.Hard) }

// SetDeadlines reports whether that changed anything.
func (s *Schedule) SetDeadlines(d engine.Deadlines, r *Rules) bool {
	end, limit := TimeUp(d), d.Hard
	// Giving up just before a hard deadline would leave no time to try again.
	lastTry := !d.Hard.IsZero() && d.Hard.Sub(end) < Imminent
	if r.Force == forceAny || lastTry {
		limit = end
	}
	changed := !end.Equal(s.End) || !limit.Equal(s.limit)
	s.End = end
	s.limit = limit
	s.hard = d.Hard
	s.mayForce = r.MayForce() && !limit.IsZero()
	return changed
}

// Imminent reports whether a hard deadline is that near.
func (s *Schedule) Imminent(now time.Time) bool {
	return !s.hard.IsZero() && s.hard.Sub(now) < Imminent
}

// Halfway is when half of the time has passed.
func (s *Schedule) Halfway() time.Time {
	if s.End.IsZero() {
		return s.End
	}
	return s.Origin.Add(s.End.Sub(s.Origin) / 2)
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
func (s *Schedule) share(wave int, deadline time.Time) time.Time {
	var later time.Duration
	for _, need := range s.needs[wave+1:] {
		later += need
	}
	if deadline.IsZero() || later == 0 {
		return deadline
	}
	waves := 0
	for _, need := range s.needs {
		if need > 0 {
			waves++
		}
	}
	most := max(deadline.Sub(s.Origin), 0) / time.Duration(max(4, 2*(waves-1)))
	for _, need := range s.needs[wave+1:] {
		deadline = deadline.Add(-min(need, most))
	}
	return deadline
}

// WaveEnd is when the next wave starts even if this one has not exited.
func (s *Schedule) WaveEnd(wave int) time.Time { return s.share(wave, s.End) }

// stopBy is when a wave's containers must have stopped for its pods to be gone within its share.
func (s *Schedule) stopBy(wave int, deadline time.Time) time.Time {
	margin := min(Slack, max(deadline.Sub(s.Origin), 0)/10)
	return s.share(wave, deadline).Add(-margin)
}

// Missed reports whether too little of a wave's share is left for any grace at all.
func (s *Schedule) Missed(wave int, now time.Time) bool {
	return !s.limit.IsZero() && s.stopBy(wave, s.limit).Sub(now) < time.Second
}

// Deadlines are the times at which one pod stops waiting for something.
type Deadlines struct {
	schedule *Schedule
	// wave is the one whose share the pod gets, and own the one that it belongs to.
	wave, own int
	stop      StopTime
	opened    time.Time
}

// For returns the deadlines of a pod whose wave opened at the given time.
func (s *Schedule) For(p *Profile, opened time.Time) Deadlines {
	return Deadlines{s, p.Wave, p.Wave, p.Stop, opened}
}

// WithAllTime is for a pod from which later waves take none.
func (d Deadlines) WithAllTime() Deadlines {
	d.wave = len(d.schedule.needs) - 1
	return d
}

// Grace returns the grace period for a pod that is signalled now.
func (d Deadlines) Grace(now time.Time) time.Duration {
	s := d.schedule
	if s.limit.IsZero() {
		return d.stop.Grace
	}
	if s.Missed(d.wave, now) {
		// The order of the waves is lost, so the pod may as well have all the time there is.
		d = d.WithAllTime()
	}
	room := (s.stopBy(d.wave, s.limit).Sub(now) - d.stop.Overrun).Truncate(time.Second)
	// The kubelet spends a cut grace period on the hook first, so later waves and the margins yield to the server behind it.
	if least := d.stop.Sleep + afterSleep; d.stop.Sleep > 0 && !now.Add(least).After(s.limit) {
		room = max(room, least)
	}
	return min(d.stop.Grace, max(room, time.Second))
}

// LastMoment is the latest time to start on the pod that gives it all its time.
func (d Deadlines) LastMoment() time.Time { return d.lastMoment(d.schedule.End) }

// ForceAt is when a blocked pod is forced.
func (d Deadlines) ForceAt() time.Time {
	if !d.schedule.mayForce {
		return time.Time{}
	}
	d.wave = d.own
	return d.waitUntil(d.schedule.limit)
}

// End is when the pod's share of the time is up.
func (d Deadlines) End() time.Time { return d.schedule.WaveEnd(d.wave) }

// UnpinAt is when an annotation stops holding the pod.
func (d Deadlines) UnpinAt() time.Time {
	if !d.schedule.mayForce {
		return time.Time{}
	}
	return timeutil.Earlier(d.schedule.limit.Add(-Imminent), d.ForceAt())
}

// SignalBy is when the pod's Services stop counting: when they would cost it grace, but not before two thirds of its wave's time.
// A grace period is the most that a pod may want, and a request that is routed to a stopped pod is sure to fail.
func (d Deadlines) SignalBy() time.Time {
	d.stop.Settling = 0
	by := func(deadline time.Time) time.Time {
		return timeutil.Later(d.partway(deadline, 2, 3), d.lastMoment(deadline))
	}
	if d.schedule.CutsGrace() {
		return by(d.schedule.End)
	}
	return timeutil.Earlier(by(d.schedule.limit), by(d.schedule.End))
}

// Latest is the last time at which a pod can still be signalled in good order.
func (d Deadlines) Latest() time.Time {
	d.stop = StopTime{Grace: LeastGrace}
	return d.LastMoment()
}

// LastForHook is the last time to signal a pod that leaves its server a moment after its preStop sleep.
func (d Deadlines) LastForHook() time.Time {
	d.stop = StopTime{Grace: d.stop.Sleep + afterSleep}
	return d.WithAllTime().LastMoment()
}

// StepsBy is when the pod's steps are stopped: the last moment, or half of the wave's time if its grace period cannot fit anyway.
func (d Deadlines) StepsBy() time.Time {
	d.stop.Settling = 0
	if last := d.LastMoment(); !last.Before(d.opened) {
		return last
	}
	return d.partway(d.schedule.End, 1, 2)
}

// KeepUntil is when a Service's last pod stops waiting for a replacement, whatever later waves reserve.
// seen is how long the history has seen the pod's workload take to stop, or zero.
func (d Deadlines) KeepUntil(seen time.Duration) time.Time {
	d = d.WithAllTime()
	d.stop.Settling = 0
	d.stop.Grace -= d.stop.Added
	end := d.schedule.End
	// A drain gets four fifths of a notice or more, so this is half of the notice.
	until := timeutil.Later(d.partway(end, 5, 8), d.lastMoment(end))
	switch {
	case !d.schedule.CutsGrace():
		return until
	case d.stop.Default:
		return timeutil.Later(until, end.Add(-quickStop))
	case seen > 0:
		return timeutil.Later(until, end.Add(-max(quickStop, seen+Slack+Lead)))
	}
	return until
}

// CutsGrace reports whether grace periods are cut to fit the step's time.
func (s *Schedule) CutsGrace() bool { return !s.limit.IsZero() && s.limit.Equal(s.End) }

func (d Deadlines) lastMoment(deadline time.Time) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	return d.schedule.stopBy(d.wave, deadline).Add(-d.stop.total() - Lead)
}

// partway is when a part of the wave's time has passed.
func (d Deadlines) partway(deadline time.Time, parts, of int64) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	whole := d.schedule.share(d.wave, deadline).Sub(d.opened)
	return d.opened.Add(time.Duration(int64(whole) / of * parts))
}

// waitUntil is the last moment, but leaves a wait at least half of the wave's time.
func (d Deadlines) waitUntil(deadline time.Time) time.Time {
	return timeutil.Later(d.partway(deadline, 1, 2), d.lastMoment(deadline))
}
