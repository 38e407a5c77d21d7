package engine

import (
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// outlived reports a notice that lingers from an event which has ended, and that event's run if it had one.
func (r *Record) outlived(event Event) (string, bool) {
	dated := !event.NoticeTime.IsZero()
	if dated && event.Type.Properties().endsOnRestart && !event.Drill && event.NoticeTime.Before(r.Back) {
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
			return run.ID, !event.NoticeTime.After(timeutil.Earlier(run.Ended, r.backDuring(run)))
		case event.ID == "" && i >= 0, run.knows(event.ID):
			return run.ID, true
		}
	}
	return "", false
}

// backDuring is when the machine came back, if that was in the course of the
// run: its event really ended then, however late we heard.
func (r *Record) backDuring(run RunRecord) time.Time {
	if r.Back.After(run.Event.NoticeTime) && !run.Event.Type.Properties().Launch {
		return r.Back
	}
	return time.Time{}
}

// addTombstone is for a notice that never had a run.
func (r *Record) addTombstone(event Event, at time.Time) {
	r.add(RunRecord{
		ID: deriveID(event.Type, event.ID), Seen: at, Ended: at, Why: providerWithdrew,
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
		if r.isTombstone(&run) && may(run.ID) {
			if count++; count > maxTombstones {
				r.Runs = slices.Delete(r.Runs, i, i+1)
			} else if superseded {
				r.Runs[i].Progress.Steps, r.Runs[i].Progress.Pods = nil, nil
				r.Runs[i].Notices = run.Notices[max(0, len(run.Notices)-keptNotices):]
			}
		}
		tombstones[k] = count
	}
}

// isTombstone reports a run that is over and undone. A drill may end before anybody claims it.
func (r *Record) isTombstone(run *RunRecord) bool {
	return !run.Live() && (run.finished() || run.Owner == "") && !slices.ContainsFunc(r.Undo, func(u UndoEntry) bool { return u.Run == run.ID })
}
