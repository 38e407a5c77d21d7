package imds

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

const spotNotice = 2 * time.Minute

// spot holds a notice as first seen, unless its time comes closer. The time is
// approximate, and a later one must not look like a new notice.
type spot struct{ live []engine.Event }

func (s *spot) absent() { s.live = nil }

func (s *spot) parse(body []byte, now time.Time) ([]engine.Event, error) {
	var notice struct {
		Action string    `json:"action"`
		Time   time.Time `json:"time"`
	}
	if err := json.Unmarshal(body, &notice); err != nil {
		return nil, err
	}
	if notice.Action == "" {
		return nil, errors.New("it names no action")
	}
	if !notice.Time.IsZero() && !metadata.Plausible(notice.Time) {
		return nil, errors.New("its time is out of range")
	}
	effect, warning := engine.EffectTerminate, spotNotice
	switch notice.Action {
	case "stop":
		effect = engine.EffectStop
	case "hibernate":
		effect, warning = engine.EffectHibernate, 0
	}
	event := engine.Event{
		Effect: effect, Deadline: now.Add(warning),
		Description: "EC2 is about to " + string(effect) + " this spot instance",
		Attributes:  map[string]string{"action": notice.Action},
	}
	if !notice.Time.IsZero() {
		event.Deadline, event.NoticeTime = notice.Time.UTC(), unlessFuture(notice.Time.Add(-warning), now)
		event.Attributes["time"] = notice.Time.Format(time.RFC3339)
	}
	if s.live == nil || event.Deadline.Before(s.live[0].Deadline) {
		s.live = []engine.Event{event}
	}
	return s.live, nil
}

// rebalance holds a recommendation until another has taken its place. A new
// time counts once it has been read twice, since AWS's mock gives the time of
// each request.
type rebalance struct {
	live []engine.Event
	// issued is the live recommendation's time, and last that of the last reply.
	issued, last time.Time
}

func (r *rebalance) absent() { *r = rebalance{} }

func (r *rebalance) parse(body []byte, now time.Time) ([]engine.Event, error) {
	var notice struct {
		Time time.Time `json:"noticeTime"`
	}
	if err := json.Unmarshal(body, &notice); err != nil {
		return nil, err
	}
	if !metadata.Plausible(notice.Time) {
		return nil, errors.New("it has no usable noticeTime")
	}
	if r.live == nil || notice.Time.Equal(r.last) && !notice.Time.Equal(r.issued) {
		r.issued = notice.Time
		r.live = []engine.Event{{
			Effect: engine.EffectNone, NoticeTime: unlessFuture(notice.Time, now),
			Description: "This spot instance is at a higher risk of interruption",
			Attributes:  map[string]string{"noticeTime": notice.Time.Format(time.RFC3339)},
		}}
	}
	r.last = notice.Time
	return r.live, nil
}

// unlessFuture drops a time of issue that cannot be right, which leaves the time of first sight.
func unlessFuture(issued, now time.Time) time.Time {
	if issued.After(now) {
		return time.Time{}
	}
	return issued.UTC()
}
