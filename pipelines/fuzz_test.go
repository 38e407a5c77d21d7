package pipelines_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		clean, head + tail, "\xff\xfev\x00:\x00", "x-a: &a {uses: cordon}\n" + withSteps("*a", "{<<: *a, name: b}"),
		kafka + controller + "stepGroups: {g: {uses: kafka/move, with: {a: [1, {b: c}]}}}\n" + head + "    concurrency: {limit: 1, per: event.group}\n    steps: {include: g}",
		withSteps(`{uses: wait, if: 'node.labels[?"a"].orValue("") in ["b"]', with: {until: 'steps["wait"].outcome == "success"'}}`),
		withSteps(`{uses: hook, with: {url: "${API_TOKEN}", count: "${N:-1}", waves: [{name: a, selector: {b: c}}],
			json: {"{{ .node.name }}": "{{ with $n := .node }}{{ index $n.labels \"a\" | upper }}{{ else }}$${ {{ end }}"}}}`),
	} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, validating bool) {
		if strings.Contains(strings.ReplaceAll(text, "\x00", ""), "file:") {
			t.Skip("this would read an arbitrary file")
		}
		options := fakes()
		options.Validating = validating
		config, diagnostics := parse(t, options, text)
		if (config == nil) != (diagnostics.Err() != nil) {
			t.Fatalf("got %v with %v", config, diagnostics)
		}
		for _, d := range diagnostics {
			if d.Line < 1 || d.Column < 1 || d.Message == "" {
				t.Errorf("no position or no message: %#v", d)
			}
		}
		if config == nil {
			return
		}
		for _, p := range config.Pipelines {
			names := map[string]bool{}
			for _, step := range slices.Concat(p.Steps, p.Finally) {
				if names[step.Name] || step.Name == "" || len(step.Name) > 63 {
					t.Errorf("the step name %q is empty, long or repeated", step.Name)
				}
				names[step.Name] = true
				if settings, err := step.With(scope); err == nil && !json.Valid(settings.JSON) {
					t.Errorf("the settings are not JSON: %q", settings.JSON)
				}
			}
		}
	})
}
