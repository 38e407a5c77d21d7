// Package hours reads the times of the week at which runs may start.
package hours

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files

	"github.com/lastcall-dev/lastcall/engine"
)

// Settings are hours as users write them.
type Settings struct {
	AllowedHours   []string `json:"allowedHours" doc:"When runs may start, as in 22:00-06:00, Mon-Fri 09:00-17:00 or Sat,Sun. Any time if unset."`
	ForbiddenHours []string `json:"forbiddenHours" doc:"When runs may not start, in the same form. It overrides allowedHours."`
	TimeZone       string   `json:"timeZone" default:"UTC" doc:"The time zone of those hours, such as Europe/Berlin."`
}

const minutesADay = 24 * 60

// timetable has each minute of the week, from Sunday 00:00.
type timetable [7 * minutesADay]bool

// Hours are times of the week, by the clock on the wall.
type Hours struct {
	zone  *time.Location
	table *timetable
}

// Parse returns the hours that are allowed and not forbidden, and all that are not forbidden.
func (s Settings) Parse() (open, tolerated Hours, err error) {
	var faults []error
	zone, err := time.LoadLocation(s.TimeZone)
	if err != nil || s.TimeZone == "Local" {
		faults = append(faults, engine.Invalid("timeZone", "%q is not a time zone such as UTC or Europe/Berlin", s.TimeZone))
	}
	read := func(key string, entries []string) Hours {
		h := Hours{zone, new(timetable)}
		for i, entry := range entries {
			if err := h.table.mark(entry); err != nil {
				faults = append(faults, engine.Invalid(key+"."+strconv.Itoa(i), "%v; write hours such as 22:00-06:00, Mon-Fri 09:00-17:00 or Sat,Sun", err))
			}
		}
		return h
	}
	open, tolerated = read("allowedHours", s.AllowedHours), read("forbiddenHours", s.ForbiddenHours)
	for minute, forbidden := range *tolerated.table {
		tolerated.table[minute] = !forbidden
		open.table[minute] = !forbidden && (open.table[minute] || len(s.AllowedHours) == 0)
	}
	if len(faults) == 0 && !slices.Contains(open.table[:], true) {
		faults = append(faults, engine.Invalid("forbiddenHours", "leave no time in which a run could start"))
	}
	return open, tolerated, errors.Join(faults...)
}

// At reports whether a time is within the hours, and until when that surely stays so.
func (h Hours) At(t time.Time) (within bool, until time.Time) {
	local, table := t.In(h.zone), h.table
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
