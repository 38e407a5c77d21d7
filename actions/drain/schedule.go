package drain

import (
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// imminent is how near a hard deadline must be for waiting to make no more sense.
	imminent = 10 * time.Minute
	// slack is the time that a kubelet needs, after a grace period, to report a pod gone.
	slack = 2 * time.Second
	// lead is the time that a request needs to get through.
	lead = time.Second
	// leastGrace is what a kubelet allows between SIGTERM and SIGKILL, however little grace is left.
	leastGrace = 2 * time.Second
)

// stopTime is how long a pod may take to leave.
type stopTime struct {
	// grace is what the pod should get. It may run on for overrun after that, and wants settling before it.
	settling, grace, overrun time.Duration
	// steps is the most that the pipeline's steps for it take, before all that.
	steps time.Duration
	// usual says that the grace period is Kubernetes' default, which nobody need have chosen.
	usual bool
}

func (t stopTime) total() time.Duration { return t.settling + t.grace + t.overrun }

// schedule divides a drain's time among its waves. It reads no clock. A zero
// time, here and in what it returns, means never.
type schedule struct {
	// origin is where the time that is divided begins.
	origin time.Time
	// end is when the step's time is up. It paces the waves.
	end time.Time
	// limit is the deadline that may cut grace periods and, with mayForce, delete blocked pods.
	limit    time.Time
	mayForce bool
	// needs has the time that each wave would like, and zero for one without pods.
	needs []time.Duration
}

func newSchedule(origin time.Time, waves int) schedule {
	return schedule{origin: origin, needs: make([]time.Duration, waves)}
}

func timeUp(d engine.Deadlines) time.Time { return timeutil.Earlier(d.Step, d.Hard) }

// setDeadlines reports whether that changed anything.
func (s *schedule) setDeadlines(d engine.Deadlines, force string) bool {
	end, limit := timeUp(d), d.Hard
	// Giving up just before a hard deadline would leave no time to try again.
	if force == forceAny || !d.Hard.IsZero() && d.Hard.Sub(end) < imminent {
		limit = end
	}
	changed := !end.Equal(s.end) || !limit.Equal(s.limit)
	s.end, s.limit, s.mayForce = end, limit, force != forceNever && !limit.IsZero()
	return changed
}

func (s *schedule) add(wave int, t stopTime) {
	s.needs[wave] = max(s.needs[wave], t.steps+t.total()+slack+lead)
}

// share returns when a wave must be over for the later ones to finish by the
// deadline. Each of those is kept what it needs, up to a quarter of the whole
// time, and together up to half.
func (s *schedule) share(wave int, deadline time.Time) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	waves := 0
	for _, need := range s.needs {
		if need > 0 {
			waves++
		}
	}
	most := max(deadline.Sub(s.origin), 0) / time.Duration(max(4, 2*(waves-1)))
	for _, need := range s.needs[wave+1:] {
		deadline = deadline.Add(-min(need, most))
	}
	return deadline
}

// waveEnd is when the next wave starts even if this one has not exited.
func (s *schedule) waveEnd(wave int) time.Time { return s.share(wave, s.end) }

// stopBy is when a wave's containers must have stopped for its pods to be gone within its share.
func (s *schedule) stopBy(wave int, deadline time.Time) time.Time {
	margin := min(slack, max(deadline.Sub(s.origin), 0)/10)
	return s.share(wave, deadline).Add(-margin)
}

// lastMoment is the latest time to start on a pod that gives it all its time.
func (s *schedule) lastMoment(wave int, t stopTime, deadline time.Time) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	return s.stopBy(wave, deadline).Add(-t.total() - lead)
}

// partway is when a part of the time of a wave that opened at the given time has passed.
func (s *schedule) partway(wave int, opened, deadline time.Time, parts, of int64) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	return opened.Add(time.Duration(int64(s.share(wave, deadline).Sub(opened)) / of * parts))
}

// waitUntil is the last moment, but leaves a wait at least half of the wave's time.
func (s *schedule) waitUntil(wave int, t stopTime, opened, deadline time.Time) time.Time {
	return timeutil.Later(s.partway(wave, opened, deadline, 1, 2), s.lastMoment(wave, t, deadline))
}

// forceAt is when a blocked pod is forced.
func (s *schedule) forceAt(wave int, t stopTime, opened time.Time) time.Time {
	if !s.mayForce {
		return time.Time{}
	}
	return s.waitUntil(wave, t, opened, s.limit)
}

// unpinAt is when an annotation stops holding a pod.
func (s *schedule) unpinAt(wave int, t stopTime, opened time.Time) time.Time {
	if !s.mayForce {
		return time.Time{}
	}
	return timeutil.Earlier(s.limit.Add(-imminent), s.forceAt(wave, t, opened))
}

// signalBy is when a pod's Services stop counting, so that they cost it none of its grace period.
// The exception is the default grace period where it cannot fit anyway, as on every 30 s notice.
// Such a pod would otherwise never settle, so it keeps only the last third of the wave's time.
func (s *schedule) signalBy(wave int, t stopTime, opened time.Time) time.Time {
	t.settling = 0
	whole := s.lastMoment(wave, t, s.limit)
	if t.usual && whole.Before(opened) {
		whole = s.partway(wave, opened, s.limit, 2, 3)
	}
	return timeutil.Earlier(whole, timeutil.Later(s.partway(wave, opened, s.end, 2, 3), s.lastMoment(wave, t, s.end)))
}

// stepsBy is the pod's deadline: the last moment, or half of the wave's time if its grace period cannot fit anyway.
func (s *schedule) stepsBy(wave int, t stopTime, opened time.Time) time.Time {
	t.settling = 0
	if last := s.lastMoment(wave, t, s.end); !last.Before(opened) {
		return last
	}
	return s.partway(wave, opened, s.end, 1, 2)
}

// keepUntil is when a Service's last pod stops waiting for a replacement.
func (s *schedule) keepUntil(wave int, t stopTime, opened time.Time) time.Time {
	t.settling = 0
	return timeutil.Earlier(s.signalBy(wave, t, opened), s.waitUntil(wave, t, opened, s.end))
}

// missed reports whether too little of a wave's share is left for any grace at all.
func (s *schedule) missed(wave int, now time.Time) bool {
	return !s.limit.IsZero() && s.stopBy(wave, s.limit).Sub(now) < time.Second
}

// cut returns the grace period for a pod that is signalled now.
func (s *schedule) cut(wave int, t stopTime, now time.Time) time.Duration {
	if s.limit.IsZero() {
		return t.grace
	}
	if s.missed(wave, now) {
		// The order of the waves is lost, so the pod may as well have all the time there is.
		wave = len(s.needs) - 1
	}
	room := (s.stopBy(wave, s.limit).Sub(now) - t.overrun).Truncate(time.Second)
	return min(t.grace, max(room, time.Second))
}
