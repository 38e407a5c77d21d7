package nodescan

import (
	"strconv"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
)

// Limit is how many nodes a source may act on: a count, or a share of those that it watches.
type Limit struct {
	number  int
	percent bool
}

// ParseLimit reads a source's limit setting.
func ParseLimit(text string) (l Limit, err error) {
	var number string
	number, l.percent = strings.CutSuffix(strings.TrimSpace(text), "%")
	if l.number, err = strconv.Atoi(strings.TrimSpace(number)); err != nil || l.number < 1 || l.percent && l.number > 100 {
		return l, engine.Invalid("limit", "%q is neither a count such as 3 nor a share from 1%% to 100%%", text)
	}
	return l, nil
}

// Of is how many of the watched nodes may be affected.
func (l Limit) Of(watched int) int {
	if l.percent {
		return max(1, watched*l.number/100)
	}
	return l.number
}
