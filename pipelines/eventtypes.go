package pipelines

import (
	"encoding/json"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
)

// mostEventTypes bounds the metrics' series.
const mostEventTypes = 32

func (l *loader) loadEventTypes() {
	l.config.EventTypes = map[engine.EventType]engine.Effect{}
	for i, e := range l.eventTypes {
		name := engine.EventType(e.Key.Text)
		var declared struct{ Effect engine.Effect }
		_ = json.Unmarshal(l.settings(e.Value, e.Key.At, eventTypeKeys, "an event type", nil).normalize(), &declared) // its faults are reported
		switch {
		case slices.Contains(engine.EventTypes(), name):
			l.errorf(e.Key.At, "%s is built in, so it cannot be declared", name)
			continue
		case !name.Valid():
			l.errorf(e.Key.At, "an event type's name has up to 63 small letters, digits and hyphens, and begins with a letter, as in gpu-fault")
		case i == mostEventTypes:
			l.errorf(e.Key.At, "a configuration may declare %d event types at most; tell events apart by their attributes", mostEventTypes)
		}
		l.config.EventTypes[name] = declared.Effect
	}
}
