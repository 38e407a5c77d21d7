package pipelines_test

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const kafka = "plugins: {kafka: {command: /kafka}}\n"

func opening(actions []*engine.Action, err error) pipelines.Options {
	options := fakes()
	options.OpenPlugin = func(context.Context, pipelines.Plugin) ([]*engine.Action, error) { return actions, err }
	return options
}

func TestPluginsStartTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started sync.WaitGroup
		started.Add(2)
		options := fakes()
		options.OpenPlugin = func(context.Context, pipelines.Plugin) ([]*engine.Action, error) {
			started.Done()
			started.Wait()
			return []*engine.Action{plain("go", 0)}, nil
		}
		config := mustParse(t, options, `plugins:
  a: {command: [/a, 1.10], env: {N: "${COUNT}"}, sha256: `+strings.Repeat("AB", 32)+`, startTimeout: 1m}
  b: {command: /b}
`+withSteps("{uses: a/go}", "{uses: b/go}"))
		want := []pipelines.Plugin{
			{Name: "a", Command: []string{"/a", "1.10"}, SHA256: strings.Repeat("ab", 32), StartTimeout: time.Minute},
			{Name: "b", Command: []string{"/b"}, StartTimeout: 10 * time.Second},
		}
		if diff := cmp.Diff(want, config.Plugins, cmpopts.IgnoreFields(pipelines.Plugin{}, "ReadEnv", "Redact", "env"), cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
		if env, err := config.Plugins[0].ReadEnv(); !cmp.Equal(env, map[string]string{"N": "3"}) {
			t.Errorf("got the environment %v: %v", env, err)
		}
		if got := stepNames(config.Pipelines[0].Steps); got != "a/go b/go" {
			t.Errorf("got %s", got)
		}
	})
}

func TestPluginStepsAreCheckedLikeBuiltInOnes(t *testing.T) {
	_, diagnostics := parse(t, opening([]*engine.Action{hook()}, nil), kafka+withSteps("{uses: kafka/hok}", "{uses: kafka/hook, with: {url: ftp}}"))
	expect(t, diagnostics, `f:6:8: error: …did you mean "kafka/hook"?`, "f:7:32: error: url: ")
}

func TestPluginThatCannotStartFailsOnlyValidation(t *testing.T) {
	options := opening(nil, errors.New("the plugin kafka cannot start: no such file"))
	options.LatePlugin = func(plugin, action string) *engine.Action {
		return &engine.Action{Summary: plugin + " " + action}
	}
	text := kafka + withSteps(`{uses: kafka/move, with: {n: 1, node: "{{ .node.name }}"}}`)
	config, diagnostics := parse(t, options, text)
	expect(t, diagnostics, "f:1:11: warning: the plugin kafka cannot start: no such file")
	step := config.Pipelines[0].Steps[0]
	if settings, err := step.With(scope); step.Action.Summary != "kafka move" || string(settings.JSON) != `{"n":1,"node":"node-1"}` {
		t.Errorf("got %+v with %s, %v", step.Action, settings.JSON, err)
	}

	options.Validating = true
	_, diagnostics = parse(t, options, text)
	expect(t, diagnostics, "f:1:11: error: the plugin kafka cannot start")

	_, diagnostics = parse(t, options, `plugins: {kafka: {command: /kafka, env: {KEY: "${KEY}"}}}`+"\n"+withSteps("{uses: kafka/move}"))
	expect(t, diagnostics, "f:1:11: warning: the plugin kafka cannot start", "f:1:47: warning: the variable KEY")
}

func TestPluginThatDiesDuringTheLoadDoesNotStopIt(t *testing.T) {
	dying := plain("move", 0)
	dying.Validate = func(context.Context, json.RawMessage) error { return errors.New("connection lost") }
	_, diagnostics := parse(t, opening([]*engine.Action{dying}, nil), kafka+withSteps("{uses: kafka/move}"))
	expect(t, diagnostics, "f:6:8: warning: …connection lost")
}

func TestPluginSecretsRotateAndStayHidden(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "key"), "old-key\n")
	text := `plugins: {kafka: {command: /kafka, env: {A: "${file:` + path + `}", PASSWORD: written-out, MODE: fast, EMPTY: }}}` + "\n"
	plugin := mustParse(t, fakes(), text+withSteps("{uses: kafka/move}")).Plugins[0]
	write(t, path, "new-key\n")
	env, err := plugin.ReadEnv()
	if diff := cmp.Diff(map[string]string{"A": "new-key", "PASSWORD": "written-out", "MODE": "fast", "EMPTY": ""}, env); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if got := plugin.Redact("old-key new-key written-out fast"); got != "[hidden] [hidden] [hidden] fast" {
		t.Errorf("got %q", got)
	}
}

func TestPluginStepsHideTheSecretsOfThePluginsEnvironment(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "key"), "old-key")
	text := `plugins: {kafka: {command: /kafka, env: {A: "${file:` + path + `}", MODE: fast}}}` + "\n"
	config := mustParse(t, opening([]*engine.Action{plain("move", 0)}, nil), text+withSteps("{uses: kafka/move}"))
	write(t, path, "new-key")
	if _, err := config.Plugins[0].ReadEnv(); err != nil {
		t.Fatal(err)
	}
	settings, err := config.Pipelines[0].Steps[0].With(scope)
	if got := strings.Join(settings.Secrets, " "); got != "new-key old-key" || err != nil {
		t.Errorf("the step would hide %q: %v", got, err)
	}
}
