package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	maxNotices = 64
	// overflow is the ID of the notice that stands for all those beyond maxNotices.
	overflow = "*"
)

// sighting is a notice as it was first seen. It may be applied many times, to
// newer and newer records, so all that it decides by is fixed here.
type sighting struct {
	event Event
	at    time.Time
	// pipeline is the one that matches, or nil.
	pipeline *Pipeline
	// stale says that the Node contradicts the notice.
	matched, stale bool
	// id is that of the run that it began, and joined that of the run that it joined.
	id, joined string
}

// notice makes the amendment for one notice. Unless it is news, it is not logged or counted.
func (m *machine) notice(event Event, news bool) *amendment {
	e := m.engine
	event.NoticeTime, event.Deadline = event.NoticeTime.UTC(), event.Deadline.UTC()
	s := &sighting{event: event, at: e.now()}
	a := &amendment{isNotice: true, needsNode: e.choiceNeedsNode(event.Type)}
	blind, counted := !m.known, false
	a.apply = func(record *Record) {
		if !s.matched {
			s.matched, s.pipeline = true, e.match(s.visible(), m.base.Node)
			s.stale = m.aliveAfter(offBy(s.visible()))
		}
		var kind ReportKind
		a.run, kind = e.admit(record, s)
		if counted {
			return
		}
		if blind && kind == EventAccepted {
			// It may be new only to this process. The Node will tell, unless the run cannot wait for it.
			if r := m.runs[a.run]; !m.known && (r == nil || !r.record.started()) {
				return
			}
			if m.base.Record.run(a.run) != nil {
				kind = EventRepeated
			}
		}
		if counted = true; news || kind == EventAccepted {
			m.announce(s, kind)
		}
	}
	return a
}

// choiceNeedsNode reports whether the Node could decide which pipeline handles this type.
func (e *Engine) choiceNeedsNode(eventType EventType) bool {
	for _, p := range e.options.Pipelines {
		if slices.Contains(p.Events, eventType) {
			return p.NodeSelector != nil || p.If != nil
		}
	}
	return false
}

// visible is the event as steps see it. A provider's clock may be ahead of ours.
func (s *sighting) visible() Event {
	event := s.event
	event.NoticeTime = earlier(event.NoticeTime, s.at)
	return event
}

func (m *machine) announce(s *sighting, kind ReportKind) {
	event := s.visible()
	log := m.log().With("event", event.Type, "source", event.Source)
	switch kind {
	case EventUnmatched:
		log.Warn("no pipeline handles this event", "effect", event.Effect)
	case EventStale:
		log.Warn("ignoring a stale notice: the Node is alive after its machine should have been off", "noticeTime", event.NoticeTime, "deadline", event.Deadline)
	case EventRepeated:
		log.Debug("notice seen before")
	}
	m.engine.observe(m.engine.ctx, Report{Kind: kind, Scope: Scope{Event: event, Node: m.base.Node}})
}

// admit enters a notice in the record, and returns the run that it belongs to, if any.
func (e *Engine) admit(record *Record, s *sighting) (string, ReportKind) {
	if run := record.run(s.id); s.id != "" && run != nil {
		// The other role derives the same id from its own notice, and may have stored the run first.
		if run.Live() && run.notice(s.event) < 0 {
			run.join(s.event)
		}
		return s.id, EventAccepted
	}
	// An earlier write may have stored both the notice and the end of its event.
	if run := record.run(s.joined); run != nil && run.Ended.After(s.at) && run.notice(s.event) >= 0 {
		return run.ID, EventRepeated
	}
	var previous string
	var candidate *RunRecord
	for i := range record.Runs {
		run := &record.Runs[i]
		if run.Event.Type != s.event.Type || run.Event.Drill != s.event.Drill {
			continue
		}
		previous = run.ID
		if run.Live() && e.joins(run, s) && (candidate == nil || !candidate.knows(s.event.ID)) {
			candidate = run
		}
	}
	if tombstone, void := record.outlived(s.event); void && (candidate == nil || !candidate.knows(s.event.ID)) {
		return tombstone, EventRepeated
	}
	if s.stale && (candidate == nil || candidate.notice(s.event) < 0 || s.event.ID == "") {
		return "", EventStale
	}
	if candidate != nil && !candidate.supersededBy(s.event) {
		candidate.join(s.event)
		s.joined = candidate.ID
		return candidate.ID, EventRepeated
	}
	if s.pipeline == nil {
		return "", EventUnmatched
	}
	if candidate != nil {
		e.end(record, candidate.ID, s.at, "a new lifecycle action began")
	}
	// The id is derived, so that steps keep their idempotency keys even if the
	// process dies before the run is recorded.
	s.id = cmp.Or(s.id, deriveID(s.event.InstanceID, s.event.Type, s.event.Drill, s.event.ID, s.event.NoticeTime.Unix(), previous))
	run := RunRecord{ID: s.id, Event: s.visible(), Seen: s.at, Owner: e.options.Role, Installation: e.options.Installation, Pipeline: s.pipeline.Name}
	run.join(s.event)
	record.add(run)
	return s.id, EventAccepted
}

func deriveID(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:10])
}

// joins reports whether a notice is about a live run's event. It is, unless it
// says something else that calls for other steps: a reboot must not be lost in
// the run for a live migration, which does not drain.
func (e *Engine) joins(run *RunRecord, s *sighting) bool {
	was, is := run.Event, s.event
	if !e.owns(run) {
		harmless := func(effect Effect) bool { return effect == EffectMigrate || effect == EffectNone }
		return harmless(was.Effect) == harmless(is.Effect)
	}
	if s.pipeline != nil && s.pipeline.Name == run.Pipeline {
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
	return event.Type == LifecycleTerminate && r.finished() && event.ID != "" && r.Event.ID != "" && !r.knows(event.ID)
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
	switch {
	case !reschedules(event.Type) || event.Deadline.IsZero() || event.ID == overflow || event.ID == "" && event.Type != NodeExpiry:
		notice.Deadline = earlier(notice.Deadline, event.Deadline)
	case event.Type == NodeExpiry || event.NoticeTime.IsZero():
		notice.Deadline = event.Deadline
	case !event.NoticeTime.Before(notice.Issued):
		// Queues reorder and replay, and an older message has the older date.
		notice.Deadline, notice.Issued = event.Deadline, event.NoticeTime
	}
}

// reschedules tells the events whose deadline may move either way. That of others only tightens.
func reschedules(t EventType) bool { return t == ScheduledMaintenance || t == NodeExpiry }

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
