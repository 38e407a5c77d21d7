package nodeage

import (
	"time"

	"github.com/lastcall-dev/lastcall/internal/hours"
)

const week = 7 * 24 * time.Hour

// span runs from its start to just before its end.
type span struct{ start, end time.Time }

type spans []span

// within returns the open parts of a span, in order.
func within(h hours.Hours, s span) (open spans) {
	for t := s.start; t.Before(s.end); {
		isOpen, until := h.At(t)
		if until.After(s.end) {
			until = s.end
		}
		if isOpen {
			open = append(open, span{t, until})
		}
		t = until
	}
	return open
}

func (all spans) length() (total time.Duration) {
	for _, s := range all {
		total += s.end.Sub(s.start)
	}
	return total
}

// at returns the time that lies this far into the spans, not counting their gaps.
func (all spans) at(offset time.Duration) time.Time {
	for _, s := range all {
		if offset < s.end.Sub(s.start) {
			return s.start.Add(offset)
		}
		offset -= s.end.Sub(s.start)
	}
	return all[len(all)-1].end
}
