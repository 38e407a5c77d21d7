package wait_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/actions/wait"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
)

func TestWaitEndsOnTime(t *testing.T) {
	const labelled = `"until": "node.labels.safe == 'yes'"`
	for name, tt := range map[string]struct {
		config  string
		before  time.Duration
		want    time.Duration
		timeout bool
	}{
		"after its duration":                   {config: `{"duration": "30s"}`, want: 30 * time.Second},
		"counting the time before a restart":   {config: `{"duration": "30s"}`, before: 20 * time.Second, want: 10 * time.Second},
		"once the condition holds":             {config: `{` + labelled + `}`, want: 10 * time.Second},
		"once it has lasted without a break":   {config: `{` + labelled + `, "for": "15s"}`, want: 45 * time.Second},
		"at the deadline":                      {config: `{"duration": "1h"}`, want: time.Minute, timeout: true},
		"at the deadline, if it does not hold": {config: `{"until": "node.ready"}`, want: time.Minute, timeout: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				step := depstest.NewStep(t, engine.Event{Deadline: start.Add(time.Minute)}, engine.Node{})
				step.Call.Started = start.Add(-tt.before)
				for i, safe := range []string{"yes", "no", "yes"} {
					time.AfterFunc(time.Duration(i+1)*10*time.Second, func() {
						step.SetScope(engine.Scope{Node: engine.Node{Labels: map[string]string{"safe": safe}}})
					})
				}
				_, err := step.Run(t.Context(), wait.New(nil), tt.config)
				if tt.timeout && !errors.Is(err, engine.ErrTimeout) || !tt.timeout && err != nil {
					t.Errorf("error: %v", err)
				}
				if took := time.Since(start); took.Truncate(time.Second) != tt.want {
					t.Errorf("took %s, want %s", took, tt.want)
				}
			})
		})
	}
}

func TestWaitNeedsOneSubject(t *testing.T) {
	for config, want := range map[string]string{
		`{}`:                                  "set duration or until",
		`{"duration": "1s", "until": "true"}`: "cannot be set with until",
		`{"duration": "1s", "for": "1s"}`:     "has no effect without until",
	} {
		if err := wait.New(nil).Validate(t.Context(), json.RawMessage(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", config, err, want)
		}
	}
}

func TestPlanSaysWhetherTheConditionHolds(t *testing.T) {
	step := depstest.NewStep(t, engine.Event{}, engine.Node{Ready: true})
	plan, err := wait.New(nil).Plan(t.Context(), step.Call, json.RawMessage(`{"until": "node.ready", "for": "5s"}`))
	if err != nil || plan.Takes != 5*time.Second || strings.Join(plan.Details, "") != "the condition is true now" {
		t.Errorf("got %+v, %v", plan, err)
	}
}
