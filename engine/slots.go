package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// slots counts the machines that each concurrency group is working on. The
// count is taken from their records, so it survives a failover.
type slots struct {
	holders map[string]map[*machine]bool
	taken   map[*machine][]string
	// queues are in order of first sight.
	queues map[string][]*run
}

func newSlots() slots {
	return slots{holders: map[string]map[*machine]bool{}, taken: map[*machine][]string{}, queues: map[string][]*run{}}
}

// update recounts the slots that one machine has.
func (s *slots) update(m *machine) {
	var now []string
	for i := range m.view.Runs {
		run := &m.view.Runs[i]
		if slot := run.Progress.Slot; slot != "" && m.hasNode() && !run.Gone && !m.view.givenBack(run, m.undoer.resting) {
			now = append(now, slot)
		}
	}
	before := s.taken[m]
	if slices.Equal(before, now) {
		return
	}
	for _, slot := range before {
		if delete(s.holders[slot], m); len(s.holders[slot]) == 0 {
			delete(s.holders, slot)
		}
		s.wake(slot)
	}
	for _, slot := range now {
		if s.holders[slot] == nil {
			s.holders[slot] = map[*machine]bool{}
		}
		s.holders[slot][m] = true
	}
	if s.taken[m] = now; len(now) == 0 {
		delete(s.taken, m)
	}
}

func (s *slots) wake(slot string) {
	for _, r := range s.queues[slot] {
		r.machine.wake()
	}
}

func (s *slots) enqueue(slot string, r *run) (leave func()) {
	s.queues[slot] = append(s.queues[slot], r)
	slices.SortStableFunc(s.queues[slot], func(a, b *run) int { return a.record.Seen.Compare(b.record.Seen) })
	return func() {
		s.queues[slot] = slices.DeleteFunc(s.queues[slot], func(queued *run) bool { return queued == r })
		s.wake(slot)
		if len(s.queues[slot]) == 0 {
			delete(s.queues, slot)
		}
	}
}

func (s *slots) hasRoom(slot string, limit int, r *run) bool {
	free := limit - len(s.holders[slot])
	for _, ahead := range s.queues[slot][:slices.Index(s.queues[slot], r)] {
		if !ahead.early {
			free--
		}
	}
	return s.holders[slot][r.machine] || free > 0
}

// queuedWith counts the run, and the others in its queue whose deadline is no later.
func (s *slots) queuedWith(slot string, r *run) int {
	count, deadline := 1, r.record.Deadline()
	for _, other := range s.queues[slot] {
		if theirs := other.record.Deadline(); other != r && !theirs.IsZero() && !theirs.After(deadline) {
			count++
		}
	}
	return count
}

// awaitSlot waits until the run's group has room within the pipeline's hours, or it can wait no longer.
// It returns the slot to take, which is empty if none is needed.
func (r *run) awaitSlot() string {
	const groupLookup = 5 * time.Second
	m, c := r.machine, r.pipeline.Concurrency
	inHours := func(slot string) bool { return !r.pipeline.keepsHours(r.record.Event) || r.awaitDue(slot) }
	if c == nil || m.engine.role != Controller || !m.hasNode() {
		inHours("")
		return ""
	}
	lastMoment := func() time.Time {
		if deadline := r.record.Deadline(); !deadline.IsZero() {
			return deadline.Add(-r.pipeline.timeToRun())
		}
		return time.Time{}
	}
	giveUp := time.Now().Add(groupLookup)
	m.await(r.live, func() (bool, time.Time) {
		return r.lookedUp || r.record.Event.Group != "" || c.Per == nil, timeutil.Earlier(giveUp, lastMoment())
	})

	slot := cmp.Or(c.Name, r.pipeline.Name)
	if c.Per != nil {
		group, err := c.Per(r.scope())
		if err != nil {
			r.log.Warn("concurrency.per failed, so the run counts against the unnamed group", "error", err)
		}
		slot += "/" + clip(group, maxMessage)
	}
	defer m.engine.slots.enqueue(slot, r)()
	for inHours(slot) && r.live.Err() == nil && m.hasNode() {
		room := m.engine.slots.hasRoom(slot, c.Limit, r)
		if room && m.engine.leaseValid() {
			break
		}
		if reached(lastMoment(), time.Now()) {
			r.log.Warn("starting beyond the concurrency limit, as the deadline is near", "group", slot)
			break
		}
		r.wait(fmt.Sprintf("waiting for one of %d slots in %s", c.Limit, slot))
		until := lastMoment()
		if room {
			// The next leader may be giving out the same slot.
			until = timeutil.Earlier(until, time.Now().Add(leasePoll))
		}
		m.sleep(r.live, until)
	}
	return slot
}
