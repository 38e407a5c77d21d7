// Package waterfall draws a finished trace for a terminal.
package waterfall

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Status is how a span went. A higher one needs more attention.
type Status int

// The statuses. Blocked and Failed spans keep their own row in a crowd.
const (
	OK Status = iota
	Skipped
	Blocked
	Failed
)

// Span is one timed piece of work.
type Span struct {
	// ID and Parent link spans. One whose parent is not among them is a root.
	ID, Parent string
	Name       string
	// Start and End are its times. Without an end it is drawn as an instant.
	Start, End time.Time
	Status     Status
	// Note is a few words beside the bar, such as what blocked a pod.
	Note string
	// Group says which siblings are alike, and names their shared row, as in "pods". It is Name if empty.
	Group string
}

const (
	// crowd is the least number of like spans that share a row.
	crowd = 4
	// mostSingled is how many of a crowd's blocked or failed spans get their own row.
	mostSingled = 10
)

// Row is one line of the picture. Its times count from the start of the trace.
type Row struct {
	Depth      int
	Name, Note string
	Start, End time.Duration
	Status     Status
	Crowd      bool
}

type layout struct {
	children map[string][]Span
	placed   map[string]bool
	origin   time.Time
	rows     []Row
}

// Arrange returns the rows in order, and the length of the trace, which is never zero.
func Arrange(spans []Span) ([]Row, time.Duration) {
	spans = slices.DeleteFunc(slices.Clone(spans), func(s Span) bool { return s.Start.IsZero() })
	if len(spans) == 0 {
		return nil, 0
	}
	slices.SortStableFunc(spans, func(a, b Span) int { return a.Start.Compare(b.Start) })
	l := layout{children: map[string][]Span{}, placed: map[string]bool{}, origin: spans[0].Start}
	ids := map[string]bool{}
	for _, s := range spans {
		ids[s.ID] = s.ID != ""
	}
	var roots []Span
	total := time.Nanosecond
	for _, s := range spans {
		total = max(total, l.row(s, 0).End)
		if ids[s.Parent] && s.Parent != s.ID {
			l.children[s.Parent] = append(l.children[s.Parent], s)
		} else {
			roots = append(roots, s)
		}
	}
	l.siblings(roots, 0)
	return l.rows, total
}

func (l *layout) row(s Span, depth int) Row {
	start := s.Start.Sub(l.origin)
	return Row{Depth: depth, Name: plain(s.Name), Note: plain(s.Note), Start: start, End: max(start, s.End.Sub(l.origin)), Status: s.Status}
}

func (l *layout) siblings(spans []Span, depth int) {
	groups := map[string][]Span{}
	for _, s := range spans {
		groups[s.group()] = append(groups[s.group()], s)
	}
	for _, s := range spans {
		switch group := groups[s.group()]; {
		case len(group) >= crowd:
			l.collapse(group, depth)
			delete(groups, s.group())
		case len(group) > 0:
			l.place(s, depth)
		}
	}
}

func (s Span) group() string { return cmp.Or(s.Group, s.Name) }

func (l *layout) place(s Span, depth int) {
	l.rows = append(l.rows, l.row(s, depth))
	// Spans that share an id must not send us round in a circle.
	if !l.placed[s.ID] {
		l.placed[s.ID] = true
		l.siblings(l.children[s.ID], depth+1)
	}
}

// collapse gives a crowd one row for each status, except that troubled spans
// with a name of their own stand alone. A call that failed many times does not.
func (l *layout) collapse(group []Span, depth int) {
	byStatus := map[Status][]Span{}
	for _, s := range group {
		byStatus[s.Status] = append(byStatus[s.Status], s)
	}
	for _, status := range []Status{OK, Skipped, Blocked, Failed} {
		like := byStatus[status]
		for i := 0; i < mostSingled && len(like) > 0 && status >= Blocked && like[0].Name != like[0].group(); i++ {
			l.place(like[0], depth)
			like = like[1:]
		}
		switch {
		case len(like) == 1:
			l.place(like[0], depth)
		case len(like) > 1:
			l.rows = append(l.rows, l.shared(like, depth))
		}
	}
}

func (l *layout) shared(like []Span, depth int) Row {
	r := l.row(like[0], depth)
	r.Name, r.Crowd = fmt.Sprintf("%s ×%d", plain(like[0].group()), len(like)), true
	for _, s := range like {
		each := l.row(s, depth)
		r.End = max(r.End, each.End)
		if each.Note != r.Note {
			r.Note = ""
		}
	}
	return r
}

// Remark puts the status in words, for readers without colour.
func (r Row) Remark() string {
	word := map[Status]string{Skipped: "skipped", Blocked: "blocked", Failed: "failed"}[r.Status]
	if word == "" || r.Note == "" || strings.Contains(r.Note, word) {
		return cmp.Or(r.Note, word)
	}
	return word + ": " + r.Note
}

// plain keeps names and errors from steering a terminal or breaking a line.
func plain(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// brief gives a duration to about three figures.
func brief(d time.Duration) string {
	switch {
	case d < time.Millisecond/2:
		return "0ms"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Hour:
		return d.Truncate(time.Second).String()
	case d < 48*time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return fmt.Sprintf("%.1fd", d.Hours()/24)
}
