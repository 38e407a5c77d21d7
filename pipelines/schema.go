package pipelines

import (
	"encoding/json"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
)

// schema is the part of JSON Schema that is needed here. It keeps to draft 7, which every editor reads.
type schema struct {
	Schema               string             `json:"$schema,omitempty"`
	Ref                  string             `json:"$ref,omitempty"`
	Title                string             `json:"title,omitempty"`
	Description          string             `json:"description,omitempty"`
	Type                 []string           `json:"type,omitempty"`
	Default              json.RawMessage    `json:"default,omitempty"`
	Enum                 []any              `json:"enum,omitempty"`
	Pattern              string             `json:"pattern,omitempty"`
	Items                *schema            `json:"items,omitempty"`
	Required             []string           `json:"required,omitempty"`
	Properties           map[string]*schema `json:"properties,omitempty"`
	PatternProperties    map[string]*schema `json:"patternProperties,omitempty"`
	AdditionalProperties any                `json:"additionalProperties,omitempty"` // false, or a *schema
	AnyOf                []*schema          `json:"anyOf,omitempty"`
	AllOf                []*schema          `json:"allOf,omitempty"`
	If                   *schema            `json:"if,omitempty"`
	Then                 *schema            `json:"then,omitempty"`
	Else                 *schema            `json:"else,omitempty"`
	Definitions          map[string]*schema `json:"definitions,omitempty"`
}

// computed matches text whose value is not known until it is expanded or rendered.
const computed = `^$|\$\{|\{\{`

// Schema returns the JSON Schema of a configuration file, for editors. It
// accepts the looser spellings that [Load] does, and knows nothing of expressions.
func Schema(actions []*engine.Action, sources []*engine.SourceType) []byte {
	steps := listOf(&schema{Ref: "#/definitions/step"})

	pipeline := schemaOf(pipelineKeys)
	events := engine.EventTypes()
	for _, source := range sources {
		events = append(events, slices.DeleteFunc(slices.Clone(source.Events), func(t engine.EventType) bool { return slices.Contains(events, t) })...)
	}
	known := schemaOf(engine.Field{Kind: engine.KindString, Enum: eventNames(events)})
	pipeline.set("events", listOf(&schema{AnyOf: []*schema{known, {Type: []string{"string"}}}}))
	pipeline.set("steps", steps)
	pipeline.set("finally", steps)

	sourceKeys := engine.Field{Kind: engine.KindObject}
	for _, source := range sources {
		f := source.Config
		f.Name, f.Doc = source.Name, source.Summary
		sourceKeys.Fields = append(sourceKeys.Fields, f)
	}

	root := schemaOf(fileKeys)
	root.Schema, root.Title = "http://json-schema.org/draft-07/schema#", "lastcall configuration"
	root.PatternProperties = map[string]*schema{"^x-": {Description: "Ignored: a place for YAML anchors."}}
	root.Definitions = map[string]*schema{"pipeline": pipeline, "step": stepSchema(actions)}
	root.set("version", &schema{Enum: []any{1, "1", nil}})
	root.set("sources", schemaOf(sourceKeys))
	root.Properties["sources"].PatternProperties = map[string]*schema{"^[^/]+/.+": {Description: "A plugin's source."}}
	root.set("eventTypes", mapOf(schemaOf(eventTypeKeys)))
	// Only a file that declares types may name others.
	root.If = &schema{Required: []string{"eventTypes"}}
	root.Else = &schema{Properties: map[string]*schema{"pipelines": listOf(&schema{Type: []string{"object"}, Properties: map[string]*schema{"events": listOf(known)}})}}
	root.set("plugins", mapOf(schemaOf(pluginKeys)))
	root.set("stepGroups", mapOf(steps))
	root.set("pipelines", listOf(&schema{Ref: "#/definitions/pipeline"}))

	encoded, _ := json.MarshalIndent(root, "", "  ") // it holds only what JSON can
	return append(encoded, '\n')
}

func stepSchema(actions []*engine.Action) *schema {
	step := schemaOf(stepKeys)
	step.AnyOf = []*schema{{Required: []string{"uses"}}, {Required: []string{"include"}}}
	uses := &schema{}
	for _, action := range sorted(actions) {
		uses.AnyOf = append(uses.AnyOf, &schema{Enum: []any{action.Name}, Description: action.Summary})
		with := schemaOf(action.Config)
		then := &schema{Properties: map[string]*schema{"with": with}}
		if len(with.Required) > 0 {
			then.Required = []string{"with"}
		}
		step.AllOf = append(step.AllOf, &schema{
			If:   &schema{Required: []string{"uses"}, Properties: map[string]*schema{"uses": {Enum: []any{action.Name}}}},
			Then: then,
		})
	}
	uses.AnyOf = append(uses.AnyOf, &schema{Type: []string{"string"}, Pattern: `^[^/]+/.+|\$\{`, Description: "A plugin's action."})
	step.set("uses", uses)
	return step
}

// set replaces a property's schema, and keeps its description.
func (s *schema) set(name string, to *schema) {
	described := *to
	described.Description = s.Properties[name].Description
	s.Properties[name] = &described
}

func listOf(item *schema) *schema {
	return &schema{AnyOf: []*schema{{Type: []string{"array", "null"}, Items: item}, item}}
}

func mapOf(item *schema) *schema {
	return &schema{Type: []string{"object", "null"}, AdditionalProperties: item}
}

func schemaOf(f engine.Field) *schema {
	s := &schema{}
	switch f.Kind {
	case engine.KindObject:
		s = &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, AdditionalProperties: false}
		for _, field := range f.Fields {
			s.Properties[field.Name] = schemaOf(field)
			if field.Required && field.Default == "" {
				s.Required = append(s.Required, field.Name)
			}
		}
		if len(s.Required) > 0 {
			s.Type = []string{"object"}
		}
	case engine.KindList:
		s = listOf(schemaOf(f.Item()))
	case engine.KindMap:
		s = mapOf(schemaOf(f.Item()))
	case engine.KindString:
		s = textSchema(f)
	case engine.KindInteger:
		s = &schema{Type: []string{"integer", "string", "null"}, Pattern: `^[-+]?[0-9]+$|` + computed}
	case engine.KindNumber:
		s = &schema{Type: []string{"number", "string", "null"}, Pattern: `^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$|` + computed}
	case engine.KindBoolean:
		s = &schema{Type: []string{"boolean", "string", "null"}, Pattern: `^([Tt]rue|TRUE|false|False|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$|` + computed}
	case engine.KindDuration:
		s = &schema{AnyOf: []*schema{
			{Type: []string{"string", "null"}, Pattern: `^0$|^([0-9.]+(ns|us|µs|ms|s|m|h|d))+$|` + computed},
			{Enum: []any{0}},
		}}
	}
	s.Description = f.Doc
	if f.Default != "" {
		if s.Default = encode(f.Default); f.Kind != engine.KindString && json.Valid([]byte(f.Default)) {
			s.Default = json.RawMessage(f.Default)
		}
	}
	return s
}

func textSchema(f engine.Field) *schema {
	if f.Format == stepFormat {
		return &schema{Ref: "#/definitions/step"}
	}
	if len(f.Enum) > 0 {
		words := &schema{}
		for _, word := range f.Enum {
			words.Enum = append(words.Enum, word)
		}
		return &schema{AnyOf: []*schema{words, {Type: []string{"string", "null"}, Pattern: computed}}}
	}
	types := []string{"string", "number", "boolean", "null"}
	if f.Format == "selector" {
		types = slices.Concat(types, []string{"object"})
	}
	return &schema{Type: types}
}
