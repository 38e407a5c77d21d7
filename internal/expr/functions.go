package expr

import (
	"fmt"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

const printFunction = "_print"

// withheld are Sprig's functions that reach outside the scope.
var withheld = []string{"env", "expandenv", "getHostByName"}

// functions is Sprig, with its date functions taught to read the scope's times.
// Left alone, they take any text for the present moment.
func functions() template.FuncMap {
	all := sprig.TxtFuncMap()
	for _, name := range withheld {
		delete(all, name)
	}
	dateInZone := func(layout string, value any, zone string) (any, error) {
		location, err := time.LoadLocation(zone)
		if err != nil {
			return nil, err
		}
		return withTime(value, func(t time.Time) any { return t.In(location).Format(layout) })
	}
	dateModify := func(change string, value any) (any, error) {
		d, err := time.ParseDuration(change)
		if err != nil {
			return nil, err
		}
		return withTime(value, func(t time.Time) any { return t.Add(d) })
	}
	all["dateInZone"], all["date_in_zone"] = dateInZone, dateInZone
	all["dateModify"], all["date_modify"] = dateModify, dateModify
	all["mustDateModify"], all["must_date_modify"] = dateModify, dateModify
	all["date"] = func(layout string, value any) (any, error) { return dateInZone(layout, value, "Local") }
	all["htmlDate"] = func(value any) (any, error) { return dateInZone(time.DateOnly, value, "Local") }
	all["htmlDateInZone"] = func(value any, zone string) (any, error) { return dateInZone(time.DateOnly, value, zone) }
	all["ago"] = func(value any) (any, error) {
		return withTime(value, func(t time.Time) any { return time.Since(t).Round(time.Second).String() })
	}
	all["unixEpoch"] = func(value any) (any, error) {
		return withTime(value, func(t time.Time) any { return fmt.Sprint(t.Unix()) })
	}
	return all
}

// withTime applies use to a time in any of its forms. An unset time stays empty.
func withTime(value any, use func(time.Time) any) (any, error) {
	switch v := value.(type) {
	case time.Time:
		return use(v), nil
	case int:
		return use(time.Unix(int64(v), 0)), nil
	case int64:
		return use(time.Unix(v, 0)), nil
	case string:
		if v == "" {
			return "", nil
		}
		if t, err := time.Parse(time.RFC3339, v); err == nil {
			return use(t), nil
		}
	}
	return nil, fmt.Errorf("%v is not a time", value)
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// printable keeps "<no value>" and Go's own layout for times out of the output.
func printable(value any) any {
	switch v := value.(type) {
	case nil:
		return ""
	case time.Time:
		return timeText(v)
	}
	return value
}
