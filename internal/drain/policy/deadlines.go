package policy

import "time"

// Deadlines are the times at which one pod stops waiting for something.
type Deadlines struct {
	schedule *Schedule
	// wave is the one whose share the pod gets, and own the one that it belongs to.
	wave, own int
	stop      StopTime
	opened    offset
}

// For returns a pod's deadlines. They count from the latest wave's start if its own has not opened.
func (s *Schedule) For(p *Profile) Deadlines {
	return Deadlines{s, p.Wave, p.Wave, p.Stop, s.opened[min(p.Wave, len(s.opened)-1)]}
}

// WithAllTime is for a pod from which later waves take none.
func (d Deadlines) WithAllTime() Deadlines {
	d.wave = len(d.schedule.needs) - 1
	return d
}

// Grace returns the grace period for a pod that is signalled now.
func (d Deadlines) Grace(now time.Time) time.Duration {
	s := d.schedule
	if s.limit == never {
		return d.stop.Grace
	}
	if s.Missed(d.wave, now) {
		// The order of the waves is lost, so the pod may as well have all the time there is.
		d = d.WithAllTime()
	}
	passed := s.offsetOf(now)
	room := (s.stopBy(d.wave, s.limit) - passed - d.stop.Overrun).Truncate(time.Second)
	// The kubelet spends a cut grace period on the hook first, so later waves and the margins yield to the server behind it.
	if least := d.stop.Sleep + afterSleep; d.stop.Sleep > 0 && passed+least <= s.limit {
		room = max(room, least)
	}
	return min(d.stop.Grace, max(room, time.Second))
}

// LastMoment is the latest time to start on the pod that gives it all its time.
func (d Deadlines) LastMoment() time.Time { return d.schedule.timeOf(d.lastMoment(d.schedule.end)) }

// ForceAt is when a blocked pod is forced: at the last moment, but not before half of its wave's time.
func (d Deadlines) ForceAt() time.Time { return d.schedule.timeOf(d.forceAt()) }

func (d Deadlines) forceAt() offset {
	s := d.schedule
	if !s.mayForce {
		return never
	}
	d.wave = d.own
	return max(d.partway(s.limit, 1, 2), d.lastMoment(s.limit))
}

// End is when the pod's share of the time is up.
func (d Deadlines) End() time.Time { return d.schedule.WaveEnd(d.wave) }

// UnpinAt is when an annotation stops holding the pod.
func (d Deadlines) UnpinAt() time.Time {
	s := d.schedule
	if !s.mayForce {
		return time.Time{}
	}
	return s.timeOf(min(s.limit-Imminent, d.forceAt()))
}

// SignalBy is when the pod's Services stop counting: when they would cost it grace, but not before two thirds of its wave's time.
// A grace period is the most that a pod may want, and a request that is routed to a stopped pod is sure to fail.
func (d Deadlines) SignalBy() time.Time {
	s := d.schedule
	d.stop.Settling = 0
	by := func(deadline offset) offset { return max(d.partway(deadline, 2, 3), d.lastMoment(deadline)) }
	if s.CutsGrace() {
		return s.timeOf(by(s.end))
	}
	return s.timeOf(min(by(s.limit), by(s.end)))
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
	s := d.schedule
	d.stop.Settling = 0
	if last := d.lastMoment(s.end); last >= d.opened {
		return s.timeOf(last)
	}
	return s.timeOf(d.partway(s.end, 1, 2))
}

// KeepUntil is when a Service's last pod stops waiting for a replacement, whatever later waves reserve.
// seen is how long the history has seen the pod's workload take to stop, or zero.
func (d Deadlines) KeepUntil(seen time.Duration) time.Time {
	s := d.schedule
	d = d.WithAllTime()
	d.stop.Settling = 0
	d.stop.Grace -= d.stop.Added
	// A drain gets four fifths of a notice or more, so this is half of the notice.
	until := max(d.partway(s.end, 5, 8), d.lastMoment(s.end))
	switch {
	case !s.CutsGrace():
	case d.stop.Default:
		until = max(until, s.end-quickStop)
	case seen > 0:
		until = max(until, s.end-max(quickStop, seen+Slack+Lead))
	}
	return s.timeOf(until)
}

func (d Deadlines) lastMoment(deadline offset) offset {
	if deadline == never {
		return never
	}
	return d.schedule.stopBy(d.wave, deadline) - d.stop.total() - Lead
}

// partway is when a part of the wave's time has passed.
func (d Deadlines) partway(deadline offset, parts, of time.Duration) offset {
	if deadline == never {
		return never
	}
	whole := d.schedule.share(d.wave, deadline) - d.opened
	return d.opened + whole/of*parts
}
