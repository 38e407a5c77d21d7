package drain

import (
	"encoding/json"
	"testing"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

func TestBadSettingsNameTheirCause(t *testing.T) {
	for settings, want := range map[string]string{
		`{"force": "always"}`:                                 `force: "always" is not one of`,
		`{"gracePeriod": "0s"}`:                               "gracePeriod: must be at least 1s",
		`{"skip": [{}]}`:                                      "skip.0: would select every pod",
		`{"waitFor": {"selector": "a in b"}}`:                 "waitFor.0.selector: is not a label selector",
		`{"skip": {"namespaces": "team-*"}}`:                  `skip.0.namespaces.0: "team-*" is not the name of a namespace`,
		`{"waves": [{"selector": "a=b"}]}`:                    "waves.0.name: is required",
		`{"waves": [{"name": "rest"}]}`:                       "waves.0: selects nothing",
		`{"waves": [{"name": "system"}, {"name": "system"}]}`: `waves.1.name: another wave is named "system"`,
	} {
		wantText(t, New(&deps.Deps{}).Validate(t.Context(), json.RawMessage(settings)), want)
	}
}

func TestCallWithoutANodeIsRefused(t *testing.T) {
	_, err := New(&deps.Deps{}).Run(t.Context(), &engine.Call{}, nil)
	wantText(t, err, "no Node")
}
