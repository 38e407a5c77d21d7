package importcmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const (
	queueURL    = "https://sqs.eu-west-1.amazonaws.com/123456789012/old"
	queueValues = "enableSqsTerminationDraining: true\nqueueURL: " + queueURL + "\n"
	// secret is in the inputs wherever one could be, and must be in no output.
	secret     = "hunter2"
	hookValues = "webhookURL: http://127.0.0.1:1/" + secret + "\n"
)

func testApp() *cli.App { return cli.App{Wire: builtin.Wire}.With(&deps.Deps{}) }

func requestFor(texts ...string) (r request) {
	for i, text := range texts {
		r.files = append(r.files, pipelines.File{Name: fmt.Sprint("file", i), Data: []byte(text)})
	}
	return r
}

type imported struct {
	*result
	loaded *pipelines.Config
}

// mustImport loads the result as run would, with each variable that the notes ask for, and no other.
func mustImport(t *testing.T, r request) imported {
	t.Helper()
	app := testApp()
	out, err := r.run(t.Context(), app)
	if err != nil {
		t.Fatal(err)
	}
	if all, _ := json.Marshal(out); strings.Contains(string(all), secret) {
		t.Errorf("a secret is shown in %s", all)
	}
	env := func(name string) (string, bool) {
		asked := slices.ContainsFunc(out.Notes, func(n note) bool { return n.Kind == toDo && n.Setting == name })
		return "http://127.0.0.1:1/" + name, asked
	}
	loaded, diagnostics := pipelines.Parse(t.Context(), []pipelines.File{{Name: "result", Data: []byte(out.Config)}},
		pipelines.Options{Actions: app.Actions, Sources: app.Sources, LookupEnv: env})
	if loaded == nil {
		t.Fatalf("%v in\n%s", diagnostics.Err(), out.Config)
	}
	return imported{out, loaded}
}

// outline has a line for the source, for each pipeline, for each step's rendered settings, and for each note.
func (im imported) outline(t *testing.T) string {
	t.Helper()
	source := im.loaded.Sources[0]
	text := fmt.Sprintf("%s %s\n", source.Type.Name, source.Settings)
	for _, p := range im.loaded.Pipelines {
		var names []string
		for _, step := range slices.Concat(p.Steps, p.Finally) {
			settings, err := step.With(engine.Scope{Event: engine.Event{ID: "id", Type: p.Events[0]}})
			if err != nil {
				t.Fatal(err)
			}
			names = append(names, step.Name)
			text += fmt.Sprintf("%s/%s %s\n", p.Name, step.Name, settings.JSON)
		}
		text += fmt.Sprintf("%s: %s\n", p.Name, strings.Join(names, " "))
		text += fmt.Sprintf("%s startBefore=%s timeout=%s limit=%d\n", p.Name, p.StartBefore, p.Timeout, cmp.Or(p.Concurrency, &engine.Concurrency{}).Limit)
	}
	for _, n := range im.Notes {
		text += fmt.Sprintf("%s %s: %s\n", n.Kind, n.Setting, n.Message)
	}
	return strings.ReplaceAll(text, `"`, "") + im.Values
}

// contains looks for each text, or for its absence if it starts with "!".
func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if text, absent := strings.CutPrefix(want, "!"); strings.Contains(got, text) == absent {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}
