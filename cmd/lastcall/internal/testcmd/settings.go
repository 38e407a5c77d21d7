package testcmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/redact"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// compareValue holds a rendered setting against the expected one, in which keys may be left out.
func (j *judge) compareValue(want *yamltree.Node, got any, f engine.Field, path string) {
	if text, ok := got.(string); ok && (want.Kind == yamltree.Mapping || want.Kind == yamltree.Sequence) {
		// A body that is JSON can be checked by its keys.
		if parsed, valid := parseJSON([]byte(text)); valid {
			got, f = parsed, engine.Field{Kind: engine.KindAny, Secret: f.Secret}
		}
	}
	members, isMap := got.(map[string]any)
	items, isList := got.([]any)
	inner := func(key string) engine.Field {
		m := member(f, key)
		m.Secret = m.Secret || f.Secret
		return m
	}
	switch {
	case want.Kind == yamltree.Null && got == nil:
	case want.Kind == yamltree.Mapping && isMap:
		for _, e := range want.Entries {
			if m := inner(e.Key.Text); m.Kind == "" {
				j.unknownKey(e.Key, path, f.Names())
			} else {
				j.compareValue(e.Value, members[e.Key.Text], m, path+"."+e.Key.Text)
			}
		}
	case want.Kind != yamltree.Null && isList && len(want.List()) == len(items):
		for i, item := range want.List() {
			j.compareValue(item, items[i], inner(""), path+"."+strconv.Itoa(i))
		}
	case want.Kind == yamltree.Scalar && got != nil && !isMap && !isList && sameScalar(want, got, f):
	case f.Secret:
		j.Add(want.At, "%s differs; it is secret, so it is not shown", path)
	default:
		j.differs(want.At, path+" differs", j.describe(want), j.show(got))
	}
}

// sameScalar compares by the setting's type, so that 2m is 120s. Where a setting has none, the types must agree too.
func sameScalar(want *yamltree.Node, got any, f engine.Field) bool {
	if f.Kind != engine.KindAny {
		normal, err := normalize(f, want.Text)
		value, _ := parseJSON(normal)
		return err == nil && value == got
	}
	if text, ok := got.(string); ok {
		return text == want.Text
	}
	return want.Tag != "!!str" && strings.EqualFold(fmt.Sprint(got), want.Text)
}

func (j *judge) describe(want *yamltree.Node) string {
	switch {
	case want.Kind == yamltree.Sequence:
		return fmt.Sprintf("a list of %d", len(want.List()))
	case want.Kind != yamltree.Scalar:
		return string(want.Kind)
	case want.Tag == "!!str":
		return j.show(want.Text)
	}
	return want.Text
}

func (j *judge) show(value any) string {
	if value == nil {
		return string(yamltree.Null)
	}
	encoded, _ := json.Marshal(value) // it came from JSON
	return string(j.hide.JSON(encoded))
}

func parseJSON(text []byte) (value any, valid bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	valid = json.Valid(text) && decoder.Decode(&value) == nil
	return value, valid
}

func secretsOf(steps []stepRun) *redact.Secrets {
	all := &redact.Secrets{}
	for _, step := range steps {
		all.Add(step.settings.Secrets...)
	}
	return all
}
