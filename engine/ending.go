package engine

import (
	"slices"
	"time"
)

// outlived reports a notice that lingers from an event which has ended, and that event's run if it had one.
func (r *Record) outlived(event Event) (string, bool) {
	dated := !event.NoticeTime.IsZero()
	if dated && takesMachineNow(event.Type) && !event.Drill && event.NoticeTime.Before(r.Back) {
		return "", true
	}
	for _, run := range slices.Backward(r.Runs) {
		if run.Live() || run.Event.Type != event.Type || run.Event.Drill != event.Drill {
			continue
		}
		i := run.notice(event)
		switch {
		case i >= 0 && run.Notices[i].Cleared:
			return "", false
		case event.ID == "" && dated:
			return run.ID, !event.NoticeTime.After(earlier(run.Ended, r.backDuring(run)))
		case event.ID == "" && i >= 0, run.knows(event.ID):
			return run.ID, true
		}
	}
	return "", false
}

// backDuring is when the machine came back, if that was in the course of the
// run: its event really ended then, however late we heard.
func (r *Record) backDuring(run RunRecord) time.Time {
	if r.Back.After(run.Event.NoticeTime) && run.Event.Type != LifecycleLaunch {
		return r.Back
	}
	return time.Time{}
}

// takesMachineNow tells the events that are void once the machine has started again.
func takesMachineNow(t EventType) bool {
	return t == SpotInterruption || t == RebalanceRecommendation || t == LifecycleTerminate || t == InstanceStateChange
}

// withdraw takes back the chosen notices that were seen before the given time,
// and ends each event that has none left. It reports whether any was chosen.
func (e *Engine) withdraw(record *Record, eventType EventType, at time.Time, cleared bool, chosen func(*RunRecord, Notice) bool) (found bool) {
	for i := range len(record.Runs) {
		run := &record.Runs[i]
		if run.Event.Type != eventType || run.Event.Drill || run.Seen.After(at) {
			continue
		}
		for j := range run.Notices {
			if notice := &run.Notices[j]; chosen(run, *notice) {
				found, notice.Withdrawn, notice.Cleared = true, true, notice.Cleared || cleared
			}
		}
		if run.Live() && !slices.ContainsFunc(run.Notices, func(n Notice) bool { return !n.Withdrawn }) {
			run.Ended, run.Why = at, "the provider withdrew the notice"
		}
	}
	return found
}

// end ends a live event. Its notices that are not yet due still stand, in a run of their own.
func (e *Engine) end(record *Record, id string, at time.Time, why string) {
	run := record.run(id)
	if run == nil || !run.Live() {
		return
	}
	run.Ended, run.Why = at, why
	next := RunRecord{ID: deriveID(id), Event: run.Event, Seen: at, Owner: run.Owner, Installation: run.Installation, Pipeline: run.Pipeline}
	run.Notices = slices.DeleteFunc(run.Notices, func(n Notice) bool {
		later := !n.Withdrawn && e.notDue(run, n.Deadline, at)
		if later {
			next.Notices = append(next.Notices, n)
		}
		return later
	})
	if len(next.Notices) > 0 {
		next.Event.ID = next.Notices[0].ID
		record.add(next)
	}
}

// notDue reports whether startBefore would still hold the run for this deadline, by a clear margin.
func (e *Engine) notDue(run *RunRecord, deadline, now time.Time) bool {
	p := e.pipeline(run.Pipeline)
	return p != nil && p.StartBefore > 0 && reschedules(run.Event.Type) && !run.Event.Drill && deadline.Sub(now) > p.StartBefore+time.Minute
}

// bury leaves a tombstone for a notice that never had a run.
func (r *Record) bury(event Event, at time.Time) {
	r.add(RunRecord{
		ID: deriveID(event.Type, event.ID), Seen: at, Ended: at, Why: "the provider withdrew the notice",
		Event:    Event{ID: event.ID, Type: event.Type, Source: event.Source, InstanceID: event.InstanceID, NoticeTime: at},
		Notices:  []Notice{{ID: event.ID, Source: event.Source, Withdrawn: true}},
		Progress: Progress{State: StateFinished, Outcome: Withdrawn},
	})
}

// prune drops the older tombstones of each type, if it may, and the details of all but the last run.
func (r *Record) prune(may func(id string) bool) {
	const maxTombstones, keptNotices = 3, 16
	type kind struct {
		EventType
		drill bool
	}
	tombstones := map[kind]int{}
	for i, run := range slices.Backward(r.Runs) {
		k := kind{run.Event.Type, run.Event.Drill}
		count, superseded := tombstones[k]
		if r.spent(&run) && may(run.ID) {
			if count++; count > maxTombstones {
				r.Runs = slices.Delete(r.Runs, i, i+1)
			} else if superseded {
				r.Runs[i].Progress.Steps, r.Runs[i].Notices = nil, run.Notices[max(0, len(run.Notices)-keptNotices):]
			}
		}
		tombstones[k] = count
	}
}

// spent reports a run that is no more than a tombstone. A drill may end before anybody claims it.
func (r *Record) spent(run *RunRecord) bool {
	return !run.Live() && (run.finished() || run.Owner == "") && !slices.ContainsFunc(r.Undo, func(u UndoEntry) bool { return u.Run == run.ID })
}
