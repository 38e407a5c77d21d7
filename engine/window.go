package engine

import (
	"cmp"
	"time"
)

const (
	defaultTimeout = time.Hour
	maxReserve     = 10 * time.Second
	// A run that finds less than tooLate left gets lateAttempt instead.
	tooLate     = 2 * time.Second
	lateAttempt = 10 * time.Second
)

// window is the time that a run has. All are zero until it opens.
type window struct {
	opened time.Time
	// end is the earlier of the soft and the hard deadline, and steps is that less the reserve for finally.
	end, steps time.Time
	// hard is the hard deadline less its reserve; zero if there is none.
	hard time.Time
}

// Deadlines returns those that a step would have if the pipeline's window
// opened now, for an event with the given hard deadline, which may be zero.
func (p *Pipeline) Deadlines(now, hard time.Time) Deadlines {
	w := p.window(now, hard)
	if w.over(now, hard) {
		w = lateWindow(now, hard)
	}
	return Deadlines{Step: w.steps, Hard: w.hard}
}

func (p *Pipeline) window(opened, hard time.Time) window {
	w := window{opened: opened, end: hard}
	if p.Timeout > 0 || hard.IsZero() {
		w.end = earlier(hard, opened.Add(cmp.Or(p.Timeout, defaultTimeout)))
	}
	w.steps = lessReserve(opened, w.end)
	if !hard.IsZero() {
		w.hard = lessReserve(opened, hard)
	}
	return w
}

// over reports a window with no time for steps, or too little before the machine goes.
func (w window) over(now, hard time.Time) bool {
	return !w.steps.After(now) || w.end.Equal(hard) && w.steps.Sub(now) < tooLate
}

// lateWindow is the one short attempt of a run that is past its time.
func lateWindow(now, hard time.Time) window {
	w := window{opened: now, end: now.Add(lateAttempt)}
	w.steps = lessReserve(now, w.end)
	if !hard.IsZero() {
		w.hard = later(w.steps, lessReserve(now, hard))
	}
	return w
}

func lessReserve(opened, end time.Time) time.Time {
	return end.Add(-min(maxReserve, max(0, end.Sub(opened))/5))
}

// deadlineWithin reports whether the hard deadline is that near, or past.
func (r *run) deadlineWithin(d time.Duration) bool {
	deadline := r.record.Deadline()
	return !deadline.IsZero() && time.Until(deadline) <= d
}

// updateWindow follows the hard deadline. Only a window that is found to be
// over, on arrival, on resume or when the deadline moves, is replaced by a late one.
func (r *run) updateWindow() {
	opened, hard := r.record.Progress.Opened, r.record.Deadline()
	if opened.IsZero() || !r.record.Live() {
		return
	}
	w := r.pipeline.window(opened, hard)
	if w == r.nominal {
		return
	}
	now, fresh := time.Now(), !opened.Equal(r.nominal.opened)
	r.nominal = w
	switch {
	case !w.over(now, hard):
		r.window, r.late = w, false
	case fresh || !r.late:
		r.window, r.late = lateWindow(now, hard), true
	}
}
