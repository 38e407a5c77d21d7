// Package chart finds what Helm would refuse in values, by the schema and the templates of the chart itself.
package chart

import (
	"slices"

	"github.com/lastcall-dev/lastcall/deploy"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

func file(name string) []byte {
	data, _ := deploy.Chart.ReadFile("chart/" + name) // embedded, so it is there
	return data
}

// withDefaults lays values over the chart's own.
func withDefaults(values *yamltree.Node) *yamltree.Node {
	defaults, _, _ := yamltree.Parse("the chart's values.yaml", file("values.yaml"))
	merged := yamltree.Merge(defaults[0], values)
	dropUnset(merged, defaults[0])
	return merged
}

// dropUnset takes out the defaults that are set to null. As in Helm, any other null stays, for the schema to refuse.
func dropUnset(merged, defaults *yamltree.Node) {
	for _, e := range defaults.Entries {
		if value := merged.Get(e.Key.Text); value.Kind == yamltree.Null {
			merged.DropEntries(func(key string) bool { return key == e.Key.Text })
		} else {
			dropUnset(value, e.Value)
		}
	}
}

// Check adds to what the loader has found in some values. The loader says more of a fault that both find.
func Check(values *yamltree.Node, found pipelines.Diagnostics) pipelines.Diagnostics {
	values = withDefaults(values)
	for _, fault := range checkSchema(values) {
		sameLine := func(d pipelines.Diagnostic) bool {
			return !d.Warning && d.File == fault.At.File && d.Line == fault.At.Line
		}
		if !slices.ContainsFunc(found, sameLine) {
			found = append(found, pipelines.Diagnostic{File: fault.At.File, Line: fault.At.Line, Column: fault.At.Column, Message: fault.Message})
		}
	}
	if found.Err() != nil {
		return found
	}
	if err := render(values); err != nil {
		return append(found, pipelines.Diagnostic{File: values.At.File, Message: err.Error()})
	}
	return found
}
