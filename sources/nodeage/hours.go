package nodeage

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

const (
	minutesADay = 24 * 60
	week        = 7 * 24 * time.Hour
)

// timetable says for each minute of the week, from Sunday 00:00, whether runs may start.
type timetable [7 * minutesADay]bool

// hours are when runs may start, by the clock on the wall.
type hours struct {
	zone *time.Location
	// open is what is allowed and not forbidden; tolerated is all that is not forbidden.
	open, tolerated *timetable
}

func parseHours(c config) (hours, error) {
	var faults []error
	zone, err := time.LoadLocation(c.TimeZone)
	if err != nil || c.TimeZone == "Local" {
		faults = append(faults, engine.Invalid("timeZone", "%q is not a time zone such as UTC or Europe/Berlin", c.TimeZone))
	}
	read := func(key string, entries []string) *timetable {
		table := new(timetable)
		for i, entry := range entries {
			if err := table.mark(entry); err != nil {
				faults = append(faults, engine.Invalid(key+"."+strconv.Itoa(i), "%v; write hours such as 22:00-06:00, Mon-Fri 09:00-17:00 or Sat,Sun", err))
			}
		}
		return table
	}
	h := hours{zone, read("allowedHours", c.AllowedHours), read("forbiddenHours", c.ForbiddenHours)}
	for minute, forbidden := range *h.tolerated {
		h.tolerated[minute] = !forbidden
		h.open[minute] = !forbidden && (h.open[minute] || len(c.AllowedHours) == 0)
	}
	if len(faults) == 0 && !slices.Contains(h.open[:], true) {
		faults = append(faults, engine.Invalid("forbiddenHours", "leave no time in which to recycle a node"))
	}
	return h, errors.Join(faults...)
}

var entryForm = regexp.MustCompile(`^([A-Za-z, -]*?)\s*(?:(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d))?$`)

// mark adds one entry. Hours that pass midnight belong to the day on which they begin.
func (t *timetable) mark(entry string) error {
	parts := entryForm.FindStringSubmatch(strings.TrimSpace(entry))
	if parts == nil || parts[0] == "" {
		return fmt.Errorf("%q is not understood", entry)
	}
	days, err := parseDays(parts[1])
	if err != nil {
		return err
	}
	from, to := 0, minutesADay
	if parts[2] != "" {
		from, to = minuteOfDay(parts[2], parts[3]), minuteOfDay(parts[4], parts[5])
	}
	switch {
	case from < 0 || to < 0 || from == minutesADay:
		return fmt.Errorf("%q has a time that no clock shows", entry)
	case from == to:
		return fmt.Errorf("%q ends when it begins", entry)
	case to < from:
		to += minutesADay
	}
	for _, day := range days {
		for minute := from; minute < to; minute++ {
			t[(day*minutesADay+minute)%len(t)] = true
		}
	}
	return nil
}

// minuteOfDay is negative for a time past 24:00.
func minuteOfDay(hour, minute string) int {
	h, _ := strconv.Atoi(hour) // the pattern admits only digits
	m, _ := strconv.Atoi(minute)
	if m > 59 || h*60+m > minutesADay {
		return -1
	}
	return h*60 + m
}

func parseDays(text string) (days []int, err error) {
	if text == "" {
		text = "Sun-Sat"
	}
	for item := range strings.SplitSeq(text, ",") {
		firstName, lastName, isRange := strings.Cut(item, "-")
		if !isRange {
			lastName = firstName
		}
		first, last := weekday(firstName), weekday(lastName)
		if first < 0 || last < 0 {
			return nil, fmt.Errorf("%q is not a day or a range of days", strings.TrimSpace(item))
		}
		for i := range (last-first+7)%7 + 1 {
			days = append(days, (first+i)%7)
		}
	}
	return days, nil
}

func weekday(text string) int {
	text = strings.ToLower(strings.TrimSpace(text))
	for day := range 7 {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(time.Weekday(day).String()), text) {
			return day
		}
	}
	return -1
}

// span runs from its start to just before its end.
type span struct{ start, end time.Time }

type spans []span

// stretch reports whether the timetable is open at t, and until when that surely stays so.
func (h hours) stretch(table *timetable, t time.Time) (open bool, until time.Time) {
	local := t.In(h.zone)
	minute := int(local.Weekday())*minutesADay + local.Hour()*60 + local.Minute()
	length := 1
	for length < minutesADay && table[(minute+length)%len(table)] == table[minute] {
		length++
	}
	until = t.Truncate(time.Minute).Add(time.Duration(length) * time.Minute)
	// The wall clock jumps where daylight saving time begins or ends.
	if _, jump := local.ZoneBounds(); jump.After(t) && jump.Before(until) {
		until = jump
	}
	return table[minute], until
}

// within returns the open parts of a span, in order.
func (h hours) within(table *timetable, s span) (open spans) {
	for t := s.start; t.Before(s.end); {
		isOpen, until := h.stretch(table, t)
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
