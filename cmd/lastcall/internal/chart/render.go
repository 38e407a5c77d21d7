package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/deploy"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// refusalError is a template's own message.
type refusalError string

func (r refusalError) Error() string { return string(r) }

type files struct{}

func (files) Get(name string) string { return string(file(name)) }

// render works out the roles, which is where the templates refuse values that do not go together.
func render(values *yamltree.Node) error {
	t := template.New("").Option("missingkey=zero").Funcs(sprig.TxtFuncMap())
	if _, err := t.Funcs(helmFunctions(t)).ParseFS(deploy.Chart, "chart/templates/*.tpl"); err != nil {
		return fmt.Errorf("reading the chart: %w", err)
	}
	err := t.ExecuteTemplate(io.Discard, "lastcall.roles", map[string]any{
		"Values":       decode(values),
		"Files":        files{},
		"Release":      struct{ Name, Namespace string }{"lastcall", "lastcall"},
		"Capabilities": map[string]any{"KubeVersion": struct{ Version string }{"1.30.0"}},
	})
	if refusal, refused := errors.AsType[refusalError](err); refused {
		return refusal
	}
	return err
}

// helmFunctions are those that Helm adds to Sprig, as far as the chart's helpers use them.
func helmFunctions(t *template.Template) template.FuncMap {
	return template.FuncMap{
		"include": func(name string, data any) (string, error) {
			var text strings.Builder
			err := t.ExecuteTemplate(&text, name, data)
			return text.String(), err
		},
		"fail": func(message string) (string, error) { return "", refusalError(message) },
		"required": func(message string, value any) (any, error) {
			if value == nil || value == "" {
				return nil, refusalError(message)
			}
			return value, nil
		},
		"toYaml": func(value any) (string, error) {
			text, err := yaml.Marshal(value)
			return strings.TrimSuffix(string(text), "\n"), err
		},
		"fromYaml": func(text string) (value map[string]any, err error) {
			err = yaml.Unmarshal([]byte(text), &value)
			return value, err
		},
		"fromJsonArray": func(text string) (value []any, err error) {
			err = json.Unmarshal([]byte(text), &value)
			return value, err
		},
	}
}

// decode gives a value the types that it has in Helm, which are those of JSON.
func decode(n *yamltree.Node) any {
	switch n.Kind {
	case yamltree.Null:
		return nil
	case yamltree.Mapping:
		object := map[string]any{}
		for _, e := range n.Entries {
			object[e.Key.Text] = decode(e.Value)
		}
		return object
	case yamltree.Sequence:
		array := []any{}
		for _, item := range n.Items {
			array = append(array, decode(item))
		}
		return array
	}
	var number float64
	switch scalar := (yaml.Node{Kind: yaml.ScalarNode, Tag: n.Tag, Value: n.Text}); {
	case n.Tag == "!!bool":
		return strings.EqualFold(n.Text, "true")
	case (n.Tag == "!!int" || n.Tag == "!!float") && scalar.Decode(&number) == nil:
		return number
	}
	return n.Text
}
