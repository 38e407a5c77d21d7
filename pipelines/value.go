package pipelines

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
)

// value is a setting, compiled and ready to render. One of text, expression, literal, items and members is set, or none for a null.
type value struct {
	path       string
	text       *text
	expression *expr.Expression[json.RawMessage]
	literal    any
	items      []*value
	members    []keyed
	secret     bool
	// standIn, if set, takes the place of a value that cannot be known yet, so
	// that the settings around it can still be checked.
	standIn any
	// faulty is set once a fault in the value has been reported.
	faulty bool
}

type keyed struct {
	key   *text
	value *value
}

// unknown reports whether only a run can tell the value.
func (v *value) unknown() bool {
	return v.faulty || v.expression != nil || v.text != nil && (v.text.template != nil || v.text.unresolved)
}

// templated reports whether anything in the value depends on the event.
func (v *value) templated() bool {
	found := v.expression != nil || v.text != nil && v.text.template != nil
	for _, item := range v.items {
		found = found || item.templated()
	}
	for _, m := range v.members {
		found = found || m.key.template != nil || m.value.templated()
	}
	return found
}

// settings renders and normalizes the value. With no scope, templates get stand-ins.
func (v *value) settings(f engine.Field, scope *engine.Scope) (engine.Settings, error) {
	found := secrets{}
	tree, err := v.render(scope, found)
	var normal json.RawMessage
	if err == nil {
		normal, err = f.Normalize(encode(tree))
	}
	if err != nil {
		return engine.Settings{}, errors.New(strings.ReplaceAll(found.hider().Text(err.Error()), "\n", "; "))
	}
	return engine.Settings{JSON: normal, Secrets: found.list()}, nil
}

func (v *value) render(scope *engine.Scope, found secrets) (any, error) {
	switch {
	case v.faulty:
		return v.standIn, nil
	case v.expression != nil && scope != nil:
		result, err := v.expression.Eval(*scope)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.path, err)
		}
		return result, nil
	case v.text != nil:
		text, err := v.text.render(scope, v.secret, found)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.path, err)
		}
		if v.standIn != nil && (v.text.unresolved || v.text.template != nil && scope == nil) {
			return v.standIn, nil
		}
		return text, nil
	case v.items != nil:
		items := make([]any, len(v.items))
		for i, item := range v.items {
			var err error
			if items[i], err = item.render(scope, found); err != nil {
				return nil, err
			}
		}
		return items, nil
	case v.members != nil:
		return v.renderMembers(scope, found)
	case v.secret && v.literal != nil:
		found.add(fmt.Sprint(v.literal))
	}
	return v.literal, nil
}

func (v *value) renderMembers(scope *engine.Scope, found secrets) (map[string]any, error) {
	members := make(map[string]any, len(v.members))
	for _, m := range v.members {
		key, err := m.key.render(scope, false, found)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.value.path, err)
		}
		if _, repeated := members[key]; repeated {
			return nil, fmt.Errorf("%s: two keys both come to %q", cmp.Or(v.path, "with"), key)
		}
		if members[key], err = m.value.render(scope, found); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// standIn is a value that f accepts. It is nil for free text, which can stand for itself.
func standIn(f engine.Field) any {
	switch f.Kind {
	case engine.KindInteger, engine.KindNumber:
		return cmp.Or(f.Default, "1")
	case engine.KindBoolean:
		return cmp.Or(f.Default, "false")
	case engine.KindDuration:
		return cmp.Or(f.Default, "1m")
	}
	if len(f.Enum) > 0 {
		return cmp.Or(f.Default, f.Enum[0])
	}
	return nil
}

var (
	jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)
	zeroPadded = regexp.MustCompile(`^[-+]?0[0-9_]`)
)

// typed gives the boolean or the number that an unquoted scalar is, or nil.
// Digits with a leading zero are more likely an id than an octal number.
func typed(n *node) any {
	switch {
	case n.Tag == "!!bool":
		return strings.EqualFold(n.Text, "true")
	case n.Tag != "!!int" && n.Tag != "!!float", zeroPadded.MatchString(n.Text):
		return nil
	case jsonNumber.MatchString(n.Text):
		return json.Number(n.Text)
	}
	if i, err := strconv.ParseInt(n.Text, 0, 64); err == nil {
		return i
	}
	if x, err := strconv.ParseFloat(n.Text, 64); err == nil && jsonNumber.MatchString(fmt.Sprint(x)) {
		return x
	}
	return nil
}
