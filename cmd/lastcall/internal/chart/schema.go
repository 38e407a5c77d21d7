package chart

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// schema is as much of JSON Schema as the chart uses. The library that Helm
// has for it compiles every draft as the program starts, which each agent would pay for.
type schema struct {
	Draft                   string `json:"$schema"`
	Description             string
	Ref                     string `json:"$ref"`
	Definitions, Properties map[string]*schema
	AdditionalProperties    *schema
	Items                   *schema
	OneOf                   []*schema
	Type                    typeNames
	Enum, Required          []string
	Pattern                 *regexp.Regexp
	Minimum, Maximum        *float64
	MinItems                int
	UniqueItems             bool

	// forbidden is the schema "false".
	forbidden bool
}

// UnmarshalJSON refuses a keyword that would go unchecked.
func (s *schema) UnmarshalJSON(data []byte) error {
	if s.forbidden = string(data) == "false"; s.forbidden {
		return nil
	}
	type keywords schema
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*keywords)(s))
}

// typeNames is written as one name or a list.
type typeNames []string

func (t *typeNames) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]string)(t))
}

func checkSchema(values *yamltree.Node) yamltree.Faults {
	var root schema
	c := checker{}
	if err := json.Unmarshal(file("values.schema.json"), &root); err != nil {
		c.faults.Add(values.At, "reading the chart's schema: %v", err)
		return c.faults
	}
	c.definitions = root.Definitions
	c.check(&root, values, "")
	return c.faults
}

// checker names keys and never values, which may be secret.
type checker struct {
	definitions map[string]*schema
	faults      yamltree.Faults
}

func (c *checker) check(s *schema, n *yamltree.Node, path string) {
	if s.Ref != "" {
		s = c.definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	switch found := typeOf(n); {
	case len(s.Type) > 0 && !slices.Contains(s.Type, found):
		c.faults.Add(n.At, "%s must be of type %s, and Helm reads it as %s%s", path, strings.Join(s.Type, " or "), found, quotingHint(s, n))
	case len(s.Enum) > 0 && !slices.Contains(s.Enum, n.Value()):
		c.faults.Add(n.At, "%s must be one of %s", path, strings.Join(s.Enum, ", "))
	case n.Kind == yamltree.Mapping:
		c.checkObject(s, n, path)
	case n.Kind == yamltree.Sequence:
		c.checkArray(s, n, path)
	default:
		c.checkScalar(s, n, path)
	}
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

func quotingHint(s *schema, n *yamltree.Node) string {
	switch {
	case n.Kind != yamltree.Scalar:
		return ""
	case slices.Contains(s.Type, "string"):
		return "; put quotes around it"
	case !n.Plain && (slices.Contains(s.Type, "boolean") || slices.Contains(s.Type, "integer")):
		return "; write it without quotes"
	}
	return ""
}

func (c *checker) checkObject(s *schema, n *yamltree.Node, path string) {
	for _, e := range n.Entries {
		name := join(path, e.Key.Text)
		switch member := cmp.Or(s.Properties[e.Key.Text], s.AdditionalProperties); {
		case member == nil:
		case member.forbidden:
			c.faults.Add(e.Key.At, "the chart has no value %s%s", name, humanize.Hint(e.Key.Text, slices.Sorted(maps.Keys(s.Properties))))
		default:
			c.check(member, e.Value, name)
		}
	}
	for _, key := range s.Required {
		if yamltree.Find(n.Entries, key) == nil {
			c.faults.Add(n.At, "%s is required, and is missing or has nothing after it", join(path, key))
		}
	}
	var choices []string
	matches := 0
	for _, choice := range s.OneOf {
		trial := checker{definitions: c.definitions}
		if trial.check(choice, n, path); len(trial.faults) == 0 {
			matches++
		}
		choices = append(choices, choice.Required...)
	}
	if len(s.OneOf) > 0 && matches != 1 {
		c.faults.Add(n.At, "%s needs exactly one of %s", path, strings.Join(choices, ", "))
	}
}

func (c *checker) checkArray(s *schema, n *yamltree.Node, path string) {
	if len(n.Items) < s.MinItems {
		c.faults.Add(n.At, "%s needs at least %s", path, humanize.Count(s.MinItems, "item"))
	}
	seen := map[string]bool{}
	for i, item := range n.Items {
		if s.Items != nil {
			c.check(s.Items, item, fmt.Sprintf("%s[%d]", path, i))
		}
		if s.UniqueItems && item.Kind == yamltree.Scalar && seen[item.Text] {
			c.faults.Add(item.At, "%s has this item twice", path)
		}
		seen[item.Text] = true
	}
}

func (c *checker) checkScalar(s *schema, n *yamltree.Node, path string) {
	switch value := decode(n).(type) {
	case string:
		if s.Pattern != nil && !s.Pattern.MatchString(value) {
			c.faults.Add(n.At, "%s must match %s", path, s.Pattern)
		}
	case float64:
		if s.Minimum != nil && value < *s.Minimum {
			c.faults.Add(n.At, "%s must be at least %v", path, *s.Minimum)
		}
		if s.Maximum != nil && value > *s.Maximum {
			c.faults.Add(n.At, "%s must be at most %v", path, *s.Maximum)
		}
	}
}

func typeOf(n *yamltree.Node) string {
	switch value := decode(n).(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case float64:
		if value == math.Trunc(value) {
			return "integer"
		}
		return "number"
	}
	return "null"
}
