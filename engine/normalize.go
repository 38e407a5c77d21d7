package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Normalize checks a JSON value against the field and returns its canonical
// form. Defaults are filled in, a null counts as unset, one item stands for a
// list of one, a number or a boolean may be given as a string, and a duration
// such as "1h30m" or "2d" becomes seconds, as in "5400s". Faults are [FieldError]s.
func (f Field) Normalize(value json.RawMessage) (json.RawMessage, error) {
	return f.convert(value, func(d time.Duration) any {
		return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s"
	})
}

// Decode normalizes a value into the struct that the field describes.
func (f Field) Decode(value json.RawMessage, into any) error {
	plain, err := f.convert(value, func(d time.Duration) any { return int64(d) })
	if err == nil {
		err = json.Unmarshal(plain, into)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Invalid(wrong.Field, "%s is out of range", wrong.Value)
	}
	return err
}

func decode[T any](f Field, value json.RawMessage) (out T, err error) {
	err = f.Decode(value, &out)
	return out, err
}

func (f Field) convert(value json.RawMessage, duration func(time.Duration) any) (json.RawMessage, error) {
	tree, err := parseJSON(value)
	if err != nil {
		return nil, Invalid("", "not JSON: %v", err)
	}
	n := normalizer{duration: duration}
	if tree == nil && f.Kind == KindObject {
		tree = map[string]any{}
	}
	tree = n.value(f, "", tree)
	if len(n.faults) > 0 {
		return nil, errors.Join(n.faults...)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(tree)
	return bytes.TrimSpace(out.Bytes()), err
}

func parseJSON(text []byte) (tree any, err error) {
	if len(text) == 0 {
		return nil, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

type normalizer struct {
	duration func(time.Duration) any
	faults   []error
}

func (n *normalizer) fault(path, format string, args ...any) any {
	n.faults = append(n.faults, Invalid(path, format, args...))
	return nil
}

func (n *normalizer) value(f Field, path string, v any) any {
	if v == nil || f.Kind == KindAny {
		return v
	}
	switch f.Kind {
	case KindList:
		items, ok := v.([]any)
		if !ok {
			items = []any{v}
		}
		for i, item := range items {
			if item == nil && f.Item().Kind != KindAny {
				n.fault(join(path, strconv.Itoa(i)), "is empty")
			}
			items[i] = n.value(f.Item(), join(path, strconv.Itoa(i)), item)
		}
		return items
	case KindMap, KindObject:
		entries, ok := v.(map[string]any)
		if !ok {
			return n.fault(path, "expected keys with values")
		}
		if f.Kind == KindObject {
			return n.object(f, path, entries)
		}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			entries[key] = n.value(f.Item(), join(path, key), entries[key])
		}
		return entries
	}
	switch v.(type) {
	case []any, map[string]any:
		return n.fault(path, "expected a single %s", f.Kind)
	}
	return n.scalar(f, path, fmt.Sprint(v))
}

func (n *normalizer) object(f Field, path string, entries map[string]any) any {
	out := make(map[string]any, len(f.Fields))
	for _, field := range f.Fields {
		v := entries[field.Name]
		delete(entries, field.Name)
		// An empty variable or template leaves a setting unset, unless it is free text.
		if v == "" && (field.Kind != KindString && field.Kind != KindAny || field.Required || field.Enum != nil) {
			v = nil
		}
		if v == nil {
			v = field.defaultValue()
		}
		if v != nil {
			out[field.Name] = n.value(field, join(path, field.Name), v)
		} else if field.Required {
			n.fault(join(path, field.Name), "is required")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		n.fault(join(path, key), "is not a known setting")
	}
	return out
}

func (f Field) defaultValue() any {
	if f.Default == "" {
		return nil
	}
	switch f.Kind {
	case KindList, KindMap, KindObject, KindAny:
		if tree, err := parseJSON([]byte(f.Default)); err == nil {
			return tree
		}
	}
	return f.Default
}

func (n *normalizer) scalar(f Field, path, text string) any {
	shown := strconv.Quote(text)
	if f.Secret {
		shown = "the value"
	}
	trimmed := strings.TrimSpace(text)
	switch f.Kind {
	case KindInteger:
		i, err := strconv.ParseInt(trimmed, 10, 64)
		if err != nil {
			return n.fault(path, "%s is not a whole number", shown)
		}
		return i
	case KindNumber:
		x, err := strconv.ParseFloat(trimmed, 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return n.fault(path, "%s is not a number", shown)
		}
		return x
	case KindBoolean:
		switch strings.ToLower(trimmed) {
		case "true", "yes", "on":
			return true
		case "false", "no", "off":
			return false
		}
		return n.fault(path, "%s is neither true nor false", shown)
	case KindDuration:
		d, err := parseDuration(trimmed)
		if err != nil {
			return n.fault(path, "%s %v", shown, err)
		}
		return n.duration(d)
	}
	if f.Enum != nil && !slices.Contains(f.Enum, text) {
		return n.fault(path, "%s is not one of %s", shown, strings.Join(f.Enum, ", "))
	}
	return text
}

var leadingDays = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?)d(.*)$`)

// parseDuration is time.ParseDuration with days, and errors that follow the quoted value.
func parseDuration(text string) (time.Duration, error) {
	const longest = 100 * 365 * 24 * time.Hour
	if x, err := strconv.ParseFloat(text, 64); err == nil && x > 0 && !math.IsInf(x, 0) {
		return 0, fmt.Errorf("has no unit: write %ss for seconds or %sm for minutes", text, text)
	}
	var days float64
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		days, _ = strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
		text = "0s" + parts[2]
	}
	d, err := time.ParseDuration(text)
	switch total := float64(d) + days*float64(24*time.Hour); {
	case err != nil:
		return 0, errors.New("is not a duration such as 90s, 1h30m or 2d")
	case d < 0:
		return 0, errors.New("is negative")
	case total > float64(longest):
		return 0, errors.New("is longer than a hundred years")
	}
	return d + time.Duration(days*float64(24*time.Hour)), nil
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
