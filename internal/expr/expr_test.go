package expr_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
)

type drained struct {
	Evicted int           `json:"evicted"`
	Took    time.Duration `json:"took"`
	Pods    []struct {
		Name string `json:"name"`
	} `json:"pods"`
}

var (
	outputs = engine.Define(engine.Definition[engine.None, drained]{}).Outputs
	steps   = expr.Steps{"drain": outputs, "elb.deregister": outputs, "plugin": {Kind: engine.KindAny}}
	scope   = engine.Scope{
		Event: engine.Event{Type: engine.SpotInterruption, Effect: engine.EffectStop, NoticeTime: time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)},
		Node:  engine.Node{Name: "a", Labels: map[string]string{"role": "kafka"}},
		Run:   engine.RunInfo{Outcome: engine.Failure},
		Steps: map[string]engine.StepResult{
			"drain": {Outcome: engine.Success, Outputs: json.RawMessage(`{"evicted":12000000,"took":1500000000,"pods":[{"name":"p"},{"name":"q"}]}`)},
		},
	}
)

func TestConditionsSeeTheScope(t *testing.T) {
	for _, source := range []string{
		`node.labels[?"role"].orValue("") == "kafka"`,
		`node.annotations[?"absent"].orValue("none") == "none"`,
		`event.effect in ["stop", "terminate"] && event.type != "node-expiry"`,
		`!has(event.deadline) && event.noticeTime < now - duration("1h")`,
		`event.?deadline.orValue(now) == now`,
		`steps.drain.outputs.evicted > 1 && steps.drain.outputs.took > duration("1s")`,
		`steps.drain.outputs.pods.exists(node, node.name == "q")`,
		`steps["elb.deregister"].outcome == "skipped" && steps["elb.deregister"].outputs.evicted == 0`,
		`!has(steps.plugin.outputs.anything)`,
		`node.name.upperAscii() == "A" && run.outcome == "failure"`,
	} {
		condition, err := expr.Condition(source, steps)
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if holds, err := condition.Eval(scope); !holds || err != nil {
			t.Errorf("%s = %v, %v", source, holds, err)
		}
	}
}

func TestFaultyConditionsAreRefusedAtLoad(t *testing.T) {
	for source, want := range map[string]string{
		`event.efect == "stop"`:                  `did you mean "effect"`,
		`evnt.id == ""`:                          `did you mean "event"`,
		`steps.drian.outcome == "success"`:       `did you mean "drain"`,
		`steps.elb.deregister.outcome == ""`:     `write steps["elb.deregister"]`,
		`steps.drain.outputs.evictd > 0`:         `did you mean "evicted"`,
		`run.outcome == "failed"`:                `run.outcome is never "failed"`,
		`"skipped" != run.outcome`:               `run.outcome is never "skipped"`,
		`run.outcome == success`:                 `in quotes`,
		`steps.drain.outcome in ["lost"]`:        `is never "lost"`,
		`node.name`:                              `must give a bool`,
		`node.ready == "true"`:                   `no matching overload`,
		`node.name = "a"`:                        `at character 11`,
		`{{ eq .node.name "a" }}`:                `not a template`,
		`steps.drain.outputs.pods[0].nam == "a"`: `did you mean "name"`,
	} {
		if _, err := expr.Condition(source, steps); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestRunawayConditionIsStopped(t *testing.T) {
	source := "node.ready == false"
	for range 9 {
		source = "[0,1,2,3,4,5,6,7,8,9].all(x, " + source + ")"
	}
	condition, err := expr.Condition(source, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := condition.Eval(scope); err == nil || !strings.Contains(err.Error(), "cost limit") {
		t.Errorf("got %v", err)
	}
}

func TestEveryDescribedFieldHasAValue(t *testing.T) {
	full := scope
	full.Event.Deadline, full.Node.Created, full.Run.Started = time.Now(), time.Now(), time.Now()
	full.Pod = &engine.Pod{Deadline: time.Now()}
	for _, object := range expr.Fields() {
		for _, field := range object.Fields {
			condition, err := expr.Condition("has("+object.Name+"."+field.Name+")", nil)
			if err != nil {
				t.Fatal(err)
			}
			if has, err := condition.Eval(full); !has {
				t.Errorf("%s.%s has no value (%v)", object.Name, field.Name, err)
			}
		}
	}
}

func TestTemplatesPrintTheScope(t *testing.T) {
	for source, want := range map[string]string{
		`{{ .node.name | upper }} {{ .run.outcome }}`:                              "A failure",
		`{{ .event.noticeTime }}|{{ .event.deadline }}|`:                           "2020-01-02T03:04:05Z||",
		`{{ if .event.deadline }}x{{ else }}none{{ end }}`:                         "none",
		`{{ dateInZone "15:04" .event.noticeTime "UTC" }}`:                         "03:04",
		`{{ .event.noticeTime | dateModify "1h" }}`:                                "2020-01-02T04:04:05Z",
		`{{ .event.deadline | date "15:04" }}`:                                     "",
		`{{ .node.labels.x }}{{ index .node.annotations "a/b" | upper }}`:          "",
		`{{ .steps.plugin.outputs.x }}{{ .node.labels.x | default "-" }}`:          "-",
		`{{ .steps.drain.outputs.evicted }} {{ .steps.drain.outputs.took }}`:       "12000000 1.5s",
		`{{ range $p := .steps.drain.outputs.pods }}{{ $p.name }}{{ end }}`:        "pq",
		`{{ (index .steps "elb.deregister").outputs.pods | toJson }}`:              "[]",
		`{{ define "x" }}{{ .name }}{{ .nothing }}{{ end }}{{template "x" .node}}`: "a",
	} {
		template, err := expr.Parse(source, steps)
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if got, err := template.Render(scope, nil); got != want || err != nil {
			t.Errorf("%s = %q, %v; want %q", source, got, err, want)
		}
	}
}

func TestFaultyTemplatesAreRefusedAtLoad(t *testing.T) {
	for source, want := range map[string]string{
		`{{ .node.Name }}`:                      `did you mean "name"`,
		`{{ with .event }}{{ .zon }}{{ end }}`:  `did you mean "zone"`,
		`{{ $n := .node }}{{ $n.lables }}`:      `did you mean "labels"`,
		`{{ index .steps "drian" }}`:            `did you mean "drain"`,
		`{{ .steps.elb.deregister }}`:           `(index .steps "elb.deregister")`,
		`{{ if eq .run.outcome "ok" }}{{ end}}`: `is never "ok"`,
		`{{ env "HOME" }}`:                      `cannot use env`,
		`{{ getHostByName "x" }}`:               `cannot use getHostByName`,
		`{{ uper .node.name }}`:                 `did you mean "upper"`,
		`{{ node.name }}`:                       `leading dot`,
		`{{ .node.labels.a-b }}`:                `needs index`,
		`{{ .node.name `:                        `unclosed action`,
		`{{ template "x" }}`:                    `no template "x"`,
	} {
		if _, err := expr.Parse(source, steps); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestExpandedTextIsNeverATemplate(t *testing.T) {
	template, err := expr.Parse(`@ {{ "@" | upper }}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	got, err := template.Render(scope, strings.NewReplacer("@", `{{ "x" }}`).Replace)
	if want := `{{ "x" }} {{ "X" }}`; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
