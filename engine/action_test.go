package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lastcall-dev/lastcall/engine"
)

type common struct {
	Region string `json:"region"`
}

type wave struct {
	Name string        `json:"name" required:"true"`
	Time time.Duration `json:"time"`
}

type config struct {
	common
	Grace   time.Duration     `json:"grace" default:"30s" doc:"How long."`
	Count   *uint8            `json:"count"`
	Share   float64           `json:"share"`
	Wait    bool              `json:"wait"`
	Force   []string          `json:"force" enum:"never,always"`
	Pin     int               `json:"pin" secret:"true"`
	Waves   []wave            `json:"waves"`
	Headers map[string]string `json:"headers"`
	Body    json.RawMessage   `json:"body"`
	Plain   string
	Ignored string `json:"-"`
}

func echo(validate func(config) error) *engine.Action {
	return engine.Define(engine.Definition[config, config]{
		Name: "echo", Validate: validate,
		Run: func(_ context.Context, _ *engine.Call, c config) (config, error) { return c, nil },
	})
}

func TestTagsDescribeTheSettings(t *testing.T) {
	text, duration := engine.KindString, engine.KindDuration
	want := []engine.Field{
		{Name: "region", Kind: text},
		{Name: "grace", Kind: duration, Default: "30s", Doc: "How long."},
		{Name: "count", Kind: engine.KindInteger},
		{Name: "share", Kind: engine.KindNumber},
		{Name: "wait", Kind: engine.KindBoolean},
		{Name: "force", Kind: engine.KindList, Elem: &engine.Field{Kind: text, Enum: []string{"never", "always"}}},
		{Name: "pin", Kind: engine.KindInteger, Secret: true},
		{Name: "waves", Kind: engine.KindList, Elem: &engine.Field{Kind: engine.KindObject, Fields: []engine.Field{
			{Name: "name", Kind: text, Required: true}, {Name: "time", Kind: duration},
		}}},
		{Name: "headers", Kind: engine.KindMap, Elem: &engine.Field{Kind: text}},
		{Name: "body", Kind: engine.KindAny},
		{Name: "plain", Kind: text},
	}
	if diff := cmp.Diff(want, echo(nil).Config.Fields); diff != "" {
		t.Error(diff)
	}
}

func TestNormalizeGivesOneFormForManySpellings(t *testing.T) {
	field := echo(nil).Config
	for in, want := range map[string]string{
		``:                             `{"grace":"30s"}`,
		`{"grace":null,"count":""}`:    `{"grace":"30s"}`,
		`{"grace":"1h30m"}`:            `{"grace":"5400s"}`,
		`{"grace":"2d12h"}`:            `{"grace":"216000s"}`,
		`{"grace":"250ms"}`:            `{"grace":"0.25s"}`,
		`{"grace":0}`:                  `{"grace":"0s"}`,
		`{"count":" 7","share":"0.5"}`: `{"count":7,"grace":"30s","share":0.5}`,
		`{"wait":"Yes","plain":12}`:    `{"grace":"30s","plain":"12","wait":true}`,
		`{"force":"never"}`:            `{"force":["never"],"grace":"30s"}`,
		`{"waves":{"name":"a"}}`:       `{"grace":"30s","waves":[{"name":"a"}]}`,
		`{"body":["<&>",1e400]}`:       `{"body":["<&>",1e400],"grace":"30s"}`,
	} {
		got, err := field.Normalize(json.RawMessage(in))
		again, _ := field.Normalize(got)
		if err != nil || string(got) != want || string(again) != want {
			t.Errorf("%s gave %s, then %s, and %v; want %s", in, got, again, err, want)
		}
	}
}

func TestEveryFaultNamesItsSettingAndItsCause(t *testing.T) {
	action := echo(nil)
	for in, want := range map[string]string{
		`{"grace":30}`:                  `grace: "30" has no unit: write 30s for seconds or 30m for minutes`,
		`{"grace":"-1s"}`:               `grace: "-1s" is negative`,
		`{"grace":"soon"}`:              `grace: "soon" is not a duration such as 90s, 1h30m or 2d`,
		`{"grace":"99999d"}`:            `grace: "99999d" is longer than a hundred years`,
		`{"count":300}`:                 `count: number 300 is out of range`,
		`{"share":"NaN"}`:               `share: "NaN" is not a number`,
		`{"pin":"hunter2"}`:             `pin: the value is not a whole number`,
		`{"force":["never","now"]}`:     `force.1: "now" is not one of never, always`,
		`{"force":[null]}`:              `force.0: is empty`,
		`{"headers":{"a":[1]}}`:         `headers.a: expected a single string`,
		`{"wait":2,"waves":[{}],"x":1}`: "wait: \"2\" is neither true nor false\nwaves.0.name: is required\nx: is not a known setting",
		`[]`:                            `expected keys with values`,
		`{`:                             `not JSON: unexpected EOF`,
	} {
		if err := action.Validate(t.Context(), json.RawMessage(in)); fmt.Sprint(err) != want {
			t.Errorf("%s: got %q, want %q", in, err, want)
		}
	}
}

func TestRunGetsTypedSettingsUnlessTheyAreInvalid(t *testing.T) {
	action := echo(func(c config) error {
		return errors.Join(&engine.FieldError{Path: "grace", Message: "is odd", Warning: true}, map[bool]error{true: engine.Invalid("wait", "is off limits")}[c.Wait])
	})
	raw, err := action.Run(t.Context(), &engine.Call{}, json.RawMessage(`{"region":"r","plain":"p","waves":{"name":"a","time":"1m"}}`))
	var got config
	if err = errors.Join(err, json.Unmarshal(raw, &got)); err != nil {
		t.Fatal(err)
	}
	if got.Region != "r" || got.Plain != "p" || got.Grace != 30*second || got.Count != nil || got.Waves[0].Time != minute {
		t.Errorf("got %+v", got)
	}
	invalid := json.RawMessage(`{"wait":true}`)
	_, err = action.Run(t.Context(), &engine.Call{}, invalid)
	if again, _ := engine.Retryable(err); again || fmt.Sprint(err) != "invalid settings: wait: is off limits" {
		t.Errorf("got %v, retryable %t", err, again)
	}
	if faults := engine.FieldErrors(action.Validate(t.Context(), invalid)); len(faults) != 2 || !faults[0].Warning {
		t.Errorf("got faults %v", faults)
	}
}

func TestOptionalAbilitiesAreThereOnlyIfDefined(t *testing.T) {
	if a := echo(nil); a.Undo != nil || a.Plan != nil || a.Needs != nil || a.Warm != nil || a.Fit != nil {
		t.Errorf("got %+v", a)
	}
	var seen []string
	see := func(c wave) error {
		seen = append(seen, c.Name)
		return nil
	}
	a := engine.Define(engine.Definition[wave, engine.None]{
		Run:   func(_ context.Context, _ *engine.Call, c wave) (engine.None, error) { return engine.None{}, see(c) },
		Fit:   func(c wave, _ engine.Placement) error { return see(c) },
		Undo:  func(_ context.Context, _ *engine.Call, c wave) error { return see(c) },
		Plan:  func(_ context.Context, _ *engine.Call, c wave) (engine.Plan, error) { return engine.Plan{}, see(c) },
		Needs: func(_ context.Context, _ *engine.Call, c wave) time.Duration { return c.Time },
		Warm:  func(_ context.Context, c wave) { _ = see(c) },
	})
	source := engine.DefineSource(engine.SourceDefinition[wave]{Open: func(c wave) (engine.Source, error) { return nil, see(c) }})
	ctx, raw := t.Context(), json.RawMessage(`{"name":"x","time":"1s"}`)
	outputs, runErr := a.Run(ctx, nil, raw)
	_, planErr := a.Plan(ctx, nil, raw)
	_, openErr := source.Open(raw)
	a.Warm(ctx, raw)
	err := errors.Join(runErr, planErr, openErr, a.Undo(ctx, nil, raw), a.Fit(raw, engine.Placement{}))
	if err != nil || outputs != nil || fmt.Sprint(seen) != "[x x x x x x]" || a.Needs(ctx, nil, raw) != second {
		t.Errorf("saw %v, with outputs %s and error %v", seen, outputs, err)
	}
	if _, err := source.Open(nil); err == nil {
		t.Error("a source opened without its required setting")
	}
}
