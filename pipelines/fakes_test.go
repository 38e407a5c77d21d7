package pipelines_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type hookConfig struct {
	URL     string            `json:"url" required:"true" secret:"true" doc:"Where to send it."`
	Method  string            `json:"method" default:"POST" enum:"POST,PUT"`
	Text    string            `json:"text"`
	Count   int               `json:"count"`
	Pause   time.Duration     `json:"pause"`
	Tags    []string          `json:"tags"`
	Headers map[string]string `json:"headers"`
	JSON    json.RawMessage   `json:"json"`
	Waves   []struct {
		Name     string `json:"name" required:"true" doc:"Names | the wave."`
		Selector string `json:"selector" format:"selector"`
	} `json:"waves"`
}

type hookOutputs struct {
	Status int `json:"status" doc:"The reply's code."`
}

func plain(name string, traits engine.Traits) *engine.Action {
	return engine.Define(engine.Definition[engine.None, engine.None]{Name: name, Traits: traits})
}

func source[C any](name string, role engine.Role, events ...engine.EventType) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[C]{Name: name, Role: role, Events: events})
}

func hook() *engine.Action {
	return engine.Define(engine.Definition[hookConfig, hookOutputs]{
		Name: "hook", Summary: "Calls a URL.", Timeout: 10 * time.Second,
		Validate: func(c hookConfig) error {
			var faults []error
			if !strings.HasPrefix(c.URL, "http") {
				faults = append(faults, engine.Invalid("url", "%q is not a URL", c.URL))
			}
			for i, wave := range c.Waves {
				if wave.Name == "system" {
					faults = append(faults, engine.Invalid(fmt.Sprintf("waves.%d.name", i), "is taken"))
				}
			}
			return errors.Join(faults...)
		},
	})
}

func fakes() pipelines.Options {
	type waitConfig struct {
		Until string `json:"until" format:"cel"`
	}
	type queueConfig struct {
		QueueURL string `json:"queueURL" required:"true"`
	}
	variables := map[string]string{"PLAIN": "a: {{ b }}", "COUNT": "3", "EMPTY": "", "API_TOKEN": `s3cr"et`}
	return pipelines.Options{
		Actions: []*engine.Action{
			hook(), plain("cordon", engine.EditsNode), plain("drain", engine.Drains), plain("slow", 0),
			engine.Define(engine.Definition[waitConfig, engine.None]{Name: "wait", Traits: engine.Waits}),
			engine.Define(engine.Definition[engine.None, engine.None]{
				Name: "beat", Traits: engine.Endless,
				Fit: func(_ engine.None, at engine.Placement) error {
					if !slices.Contains(at.Events, engine.LifecycleTerminate) {
						return errors.New("needs a hook")
					}
					return nil
				},
			}),
		},
		Sources: []*engine.SourceType{
			source[engine.None]("imds", engine.Agent, engine.SpotInterruption),
			source[engine.None]("gce", engine.Agent, engine.SpotInterruption, engine.ScheduledMaintenance, engine.LifecycleTerminate),
			source[queueConfig]("sqs", engine.Controller, engine.SpotInterruption),
		},
		LookupEnv: func(name string) (string, bool) {
			value, set := variables[name]
			return value, set
		},
	}
}

// withSteps makes a file whose steps start on line 5, at column 1.
func withSteps(steps ...string) string {
	return "pipelines:\n  name: p\n  events: spot-interruption\n  steps: [\n" + strings.Join(steps, ",\n") + "]\n"
}

func parse(t testing.TB, options pipelines.Options, text string) (*pipelines.Config, pipelines.Diagnostics) {
	return pipelines.Parse(t.Context(), []pipelines.File{{Name: "f", Data: []byte(text)}}, options)
}

func mustParse(t *testing.T, options pipelines.Options, text string) *pipelines.Config {
	t.Helper()
	config, diagnostics := parse(t, options, text)
	if config == nil {
		t.Fatal(diagnostics.Err())
	}
	return config
}

// expect checks the diagnostics in order. In each wanted one, … stands for any text, as does its end.
func expect(t *testing.T, got pipelines.Diagnostics, want ...string) {
	t.Helper()
	matches := func(d pipelines.Diagnostic, pattern string) bool {
		text := d.String()
		for i, part := range strings.Split(pattern, "…") {
			before, after, found := strings.Cut(text, part)
			if text = after; !found || i == 0 && before != "" {
				return false
			}
		}
		return true
	}
	if !slices.EqualFunc(got, want, matches) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

var scope = engine.Scope{
	Event: engine.Event{Type: engine.SpotInterruption, Group: "pool", Description: "say \"hi\"\n${PLAIN}"},
	Node:  engine.Node{Name: "node-1", Labels: map[string]string{"role": "kafka", "n": "7"}},
	Run:   engine.RunInfo{Outcome: engine.Success},
}

// summary is what a run would see of a configuration.
func summary(t *testing.T, config *pipelines.Config) string {
	t.Helper()
	var out strings.Builder
	for _, p := range config.Pipelines {
		why, err := p.Mismatch(scope)
		fmt.Fprintln(&out, p.Name, p.Events, p.Timeout, p.ExpireAfter, why, err)
		for _, step := range slices.Concat(p.Steps, p.Finally) {
			settings, err := step.With(scope)
			fmt.Fprintln(&out, step.Name, step.Timeout, step.Retries != nil, step.ContinueOnError, string(settings.JSON), err)
		}
	}
	return out.String()
}

func stepNames(steps []engine.Step) string {
	var names []string
	for _, step := range steps {
		names = append(names, step.Name)
	}
	return strings.Join(names, " ")
}

func errorsOf(all pipelines.Diagnostics) pipelines.Diagnostics {
	return slices.DeleteFunc(all, func(d pipelines.Diagnostic) bool { return d.Warning })
}
