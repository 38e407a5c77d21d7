package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	maxNotices = 64
	// overflow is the ID of the notice that stands for all those beyond maxNotices.
	overflow = "*"
)

// noticed is the change that a notice makes. It may be applied many times, to
// newer and newer records, so all that it decides by is fixed when it is first applied.
type noticed struct {
	event Event
	at    time.Time
	// news is false for a notice that its source has reported before. Such a repeat is not logged or counted.
	news bool
	// needsNode says that the Node could decide which pipeline matches, and beforeNode that the notice came before it was read.
	needsNode, beforeNode bool
	// pipeline is the one that matches, or nil. stale says that the Node contradicts the notice.
	pipeline       *Pipeline
	matched, stale bool

	// began and joined are the ids of the runs that it has begun and joined.
	began, joined string
	// run and result are what came of it the last time, and announced says that an observer knows.
	run       string
	result    ReportKind
	announced bool
}

func (n *noticed) applyTo(r *Record, p *policy) { n.run, n.result = p.admit(r, n) }

// visible is the event as steps see it. A provider's clock may be ahead of ours.
func (n *noticed) visible() Event {
	event := n.event
	event.NoticeTime = timeutil.Earlier(event.NoticeTime, n.at)
	return event
}

// choiceNeedsNode reports whether the Node could decide which pipeline handles this type.
func (p *policy) choiceNeedsNode(eventType EventType) bool {
	i := slices.IndexFunc(p.pipelines, func(p *Pipeline) bool { return slices.Contains(p.Events, eventType) })
	return i >= 0 && (p.pipelines[i].NodeSelector != nil || p.pipelines[i].If != nil)
}

// admit enters a notice in the record, and returns the run that it belongs to, if any.
func (p *policy) admit(record *Record, n *noticed) (string, ReportKind) {
	if run := record.Run(n.began); n.began != "" && run != nil {
		// The other role derives the same id from its own notice, and may have stored the run first.
		if run.Live() && run.notice(n.event) < 0 {
			run.join(n.event)
		}
		return n.began, EventAccepted
	}
	// An earlier write may have stored both the notice and the end of its event.
	if run := record.Run(n.joined); run != nil && run.Ended.After(n.at) && run.notice(n.event) >= 0 {
		return run.ID, EventRepeated
	}
	var previous string
	var candidate *RunRecord
	for i := range record.Runs {
		run := &record.Runs[i]
		if run.Event.Type != n.event.Type || run.Event.Drill != n.event.Drill {
			continue
		}
		previous = run.ID
		if run.Live() && p.joins(run, n) && (candidate == nil || !candidate.knows(n.event.ID)) {
			candidate = run
		}
	}
	if tombstone, void := record.outlived(n.event); void && (candidate == nil || !candidate.knows(n.event.ID)) {
		return tombstone, EventRepeated
	}
	if n.stale && (candidate == nil || candidate.notice(n.event) < 0 || n.event.ID == "") {
		return "", EventStale
	}
	if candidate != nil && !candidate.supersededBy(n.event) {
		candidate.join(n.event)
		n.joined = candidate.ID
		return candidate.ID, EventRepeated
	}
	if n.pipeline == nil {
		return "", EventUnmatched
	}
	if candidate != nil {
		eventEnded{candidate.ID, n.at, "a new lifecycle action began"}.applyTo(record, p)
	}
	// The id is derived, so that steps keep their idempotency keys even if the
	// process dies before the run is recorded.
	n.began = cmp.Or(n.began, deriveID(n.event.InstanceID, n.event.Type, n.event.Drill, n.event.ID, n.event.NoticeTime.Unix(), previous))
	run := RunRecord{ID: n.began, Event: n.visible(), Seen: n.at, Owner: p.role, Installation: p.installation, Pipeline: n.pipeline.Name}
	run.join(n.event)
	record.add(run)
	return n.began, EventAccepted
}

func deriveID(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:10])
}

// joins reports whether a notice is about a live run's event. It is, unless it
// says something else that calls for other steps: a reboot must not be lost in
// the run for a live migration, which does not drain.
func (p *policy) joins(run *RunRecord, n *noticed) bool {
	was, is := run.Event, n.event
	if !p.owns(run) {
		harmless := func(effect Effect) bool { return effect == EffectMigrate || effect == EffectNone }
		return harmless(was.Effect) == harmless(is.Effect)
	}
	if n.pipeline != nil && n.pipeline.Name == run.Pipeline {
		return true
	}
	return was.Effect == is.Effect && (run.knows(is.ID) || was.Source != is.Source || is.ID == "" && maps.Equal(was.Attributes, is.Attributes))
}

func (r *RunRecord) knows(id string) bool {
	return id != "" && slices.ContainsFunc(r.Notices, func(n Notice) bool { return n.ID == id })
}

// notice returns the index of the notice with the event's ID and source, or -1.
func (r *RunRecord) notice(event Event) int {
	return slices.IndexFunc(r.Notices, func(n Notice) bool { return n.ID == event.ID && n.Source == event.Source })
}

// supersededBy reports a new token for a hook that this run has already completed.
func (r *RunRecord) supersededBy(event Event) bool {
	return event.Type.Properties().terminationHook() && r.finished() && event.ID != "" && r.Event.ID != "" && !r.knows(event.ID)
}

func (r *RunRecord) join(event Event) {
	r.learn(event)
	r.Event.ID = cmp.Or(r.Event.ID, event.ID)
	i := r.notice(event)
	if i < 0 {
		if len(r.Notices) >= maxNotices {
			r.Notices = slices.DeleteFunc(r.Notices, func(n Notice) bool { return n.Withdrawn })
		}
		if len(r.Notices) >= maxNotices {
			event.ID = overflow
		}
		if i = r.notice(event); i < 0 {
			i, r.Notices = len(r.Notices), append(r.Notices, Notice{ID: event.ID, Source: event.Source})
		}
	}
	notice := &r.Notices[i]
	if notice.Cleared {
		notice.Withdrawn, notice.Cleared = false, false
	}
	switch is := event.Type.Properties(); {
	case !is.Scheduled || event.Deadline.IsZero() || event.ID == overflow || event.ID == "" && !is.computed:
		notice.Deadline = timeutil.Earlier(notice.Deadline, event.Deadline)
	case is.computed || event.NoticeTime.IsZero():
		notice.Deadline = event.Deadline
	case !event.NoticeTime.Before(notice.Issued):
		// Queues reorder and replay, and an older message has the older date.
		notice.Deadline, notice.Issued = event.Deadline, event.NoticeTime
	}
}

// learn fills in what the run's event lacks.
func (r *RunRecord) learn(event Event) {
	r.Event.Group = cmp.Or(r.Event.Group, event.Group)
	r.Event.Region = cmp.Or(r.Event.Region, event.Region)
	r.Event.Zone = cmp.Or(r.Event.Zone, event.Zone)
	if len(event.Attributes) > 0 {
		merged := maps.Clone(event.Attributes)
		maps.Copy(merged, r.Event.Attributes)
		r.Event.Attributes = merged
	}
}
