package expr

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// values lays the scope out as [Fields] describes it. The two languages differ
// in how they hold a time; one that becomes nil is left out.
func (s Steps) values(scope engine.Scope, instant func(time.Time) any) map[string]any {
	e, n, r := scope.Event, scope.Node, scope.Run
	event := map[string]any{
		"id": e.ID, "type": string(e.Type), "source": e.Source, "provider": e.Provider, "instanceID": e.InstanceID,
		"region": e.Region, "zone": e.Zone, "group": e.Group, "effect": string(e.Effect), "description": e.Description,
		"attributes": orEmpty(e.Attributes), "drill": e.Drill,
	}
	node := map[string]any{
		"name": n.Name, "uid": n.UID, "providerID": n.ProviderID, "bootID": n.BootID, "ready": n.Ready,
		"unschedulable": n.Unschedulable, "labels": orEmpty(n.Labels), "annotations": orEmpty(n.Annotations),
		"conditions": orEmpty(n.Conditions),
	}
	run := map[string]any{
		"id": r.ID, "pipeline": r.Pipeline, "outcome": string(r.Outcome), "error": r.Error, "traceID": r.TraceID, "dryRun": r.DryRun,
	}
	set := func(in map[string]any, key string, t time.Time) {
		if v := instant(t); v != nil {
			in[key] = v
		}
	}
	set(event, "noticeTime", e.NoticeTime)
	set(event, "deadline", e.Deadline)
	set(node, "created", n.Created)
	set(run, "started", r.Started)

	steps := map[string]any{}
	for name, outputs := range s {
		steps[name] = stepValue(engine.StepResult{Outcome: engine.Skipped}, outputs)
	}
	for name, result := range scope.Steps {
		steps[name] = stepValue(result, s[name])
	}
	return map[string]any{"event": event, "node": node, "run": run, "steps": steps}
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

func stepValue(result engine.StepResult, described engine.Field) map[string]any {
	outputs := map[string]any{}
	decoder := json.NewDecoder(bytes.NewReader(result.Outputs))
	decoder.UseNumber()
	if decoder.Decode(&outputs) != nil || outputs == nil {
		outputs = map[string]any{}
	}
	return map[string]any{"outcome": string(result.Outcome), "error": result.Error, "outputs": complete(outputs, described)}
}

// complete gives each described output that is missing its empty value, so
// that a finally step can report on a step that never ran.
func complete(value any, f engine.Field) any {
	if value == nil {
		value = emptyValue(f.Kind)
	}
	var elem engine.Field
	if f.Elem != nil {
		elem = *f.Elem
	}
	switch v := value.(type) {
	case json.Number:
		if i, err := v.Int64(); err == nil && f.Kind == engine.KindDuration {
			return time.Duration(i)
		} else if err == nil && f.Kind != engine.KindNumber {
			return i
		}
		x, _ := v.Float64() // out of range gives an infinity, which is the nearest value
		return x
	case []any:
		for i := range v {
			v[i] = complete(v[i], elem)
		}
	case map[string]any:
		for _, field := range f.Fields {
			v[field.Name] = complete(v[field.Name], field)
		}
		for key := range v {
			if member(&f, key) == nil {
				v[key] = complete(v[key], elem)
			}
		}
	}
	return value
}

func emptyValue(kind engine.Kind) any {
	switch kind {
	case engine.KindString:
		return ""
	case engine.KindBoolean:
		return false
	case engine.KindInteger, engine.KindNumber, engine.KindDuration:
		return json.Number("0")
	case engine.KindList:
		return []any{}
	case engine.KindMap, engine.KindObject:
		return map[string]any{}
	}
	return nil
}
