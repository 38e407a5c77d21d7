package pipelines_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/engine"
)

func hookStep(t *testing.T, with string) engine.Step {
	t.Helper()
	return mustParse(t, fakes(), withSteps("{uses: hook, with: {"+with+"}}")).Pipelines[0].Steps[0]
}

func TestSettingsRenderAsWritten(t *testing.T) {
	for with, want := range map[string]string{
		`tags: [1.10, 007, no, 1e3, 2024-01-01]`: `"tags":["1.10","007","no","1e3","2024-01-01"]`,
		`tags: one`:                              `"tags":["one"]`,
		`json: [1.10, 007, "1", true, no, 0xff, ~, .inf, "${COUNT}"]`: `"json":[1.10,"007","1",true,"no",255,null,".inf","3"]`,
		`json: {"{{ .node.name }}": "{{ .node.labels.n }}", e: []}`:   `"json":{"e":[],"node-1":"7"}`,
		`json: {text: "{{ .event.description }}"}`:                    `"json":{"text":"say \"hi\"\n${PLAIN}"}`,
		`count: "{{ .node.labels.n }}"`:                               `"count":7`,
		`pause: "${COUNT}m"`:                                          `"pause":"180s"`,
		`method: "{{ .node.labels.absent }}"`:                         `"method":"POST"`,
		`text: "${PLAIN}"`:                                            `"text":"a: {{ b }}"`,
		`text: "{{ .node.name }} ${PLAIN} {{ upper \"${PLAIN}\" }}"`:  `"text":"node-1 a: {{ b }} A: {{ B }}"`,
		`text: "$${PLAIN} $5 $PLAIN $$"`:                              `"text":"${PLAIN} $5 $PLAIN $$"`,
		`waves: {name: a, selector: {app: web}}`:                      `"waves":[{"name":"a","selector":"app=web"}]`,
	} {
		settings, err := hookStep(t, "url: http, "+with).With(scope)
		if err != nil || !strings.Contains(string(settings.JSON), want) {
			t.Errorf("%s: got %s, %v; want %s", with, settings.JSON, err, want)
		}
	}
}

func TestFileIsReadAtEachUse(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "url"), "http://first\n")
	step := hookStep(t, `url: "${file:`+path+`}"`)
	write(t, path, "http://second\r\n")
	if settings, err := step.With(scope); err != nil || !strings.Contains(string(settings.JSON), `"url":"http://second"`) {
		t.Errorf("got %s, %v", settings.JSON, err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if _, err := step.With(scope); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestSettingsListTheirSecrets(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "key"), "from-a-file\n")
	settings, err := hookStep(t, `url: "http://u:hunter2@h/services/T0/B0/${UNSET:-part}", text: "${PLAIN} ${API_TOKEN}",
		headers: {a: "${file:`+path+`}", b: '{{ b64enc "${file:`+path+`}" }}'}`).With(scope)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"/services/T0/B0/part", "ZnJvbS1hLWZpbGU=", "from-a-file", "http://u:hunter2@h/services/T0/B0/part", "hunter2", "part", `s3cr"et`}
	if got := slices.Sorted(slices.Values(settings.Secrets)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestNoMessageShowsASecret(t *testing.T) {
	_, diagnostics := parse(t, fakes(), withSteps(`{uses: hook, timeout: "${API_TOKEN}", with: {url: "written-out", count: "${API_TOKEN}"}}`))
	expect(t, diagnostics, `f:5:23: error: timeout: "[hidden]"`, `f:5:51: error: url: "[hidden]" is not a URL`, `f:5:73: error: count: "[hidden]"`)

	for _, with := range []string{`count: "{{ .node.name }}${API_TOKEN}"`, `text: '{{ fail "${API_TOKEN}" }}'`} {
		_, err := hookStep(t, "url: http, "+with).With(scope)
		if err == nil || !strings.Contains(err.Error(), "[hidden]") || strings.Contains(err.Error(), "s3cr") {
			t.Errorf("%s: got %v", with, err)
		}
	}
}

func TestValidatingNeedsNoSecrets(t *testing.T) {
	text := `sources: {sqs: {queueURL: "${QUEUE}"}}` + "\n" +
		withSteps(`{uses: hook, timeout: "${LIMIT}", with: {url: "${file:/no/such/file}", count: "${N}", method: "${M}"}}`)
	for validating, severity := range map[bool]string{true: "warning", false: "error"} {
		options := fakes()
		options.Validating = validating
		config, diagnostics := parse(t, options, text)
		expect(t, diagnostics, "f:1:27: "+severity+": the variable QUEUE is not set", "f:6:23: "+severity, "f:6:47: "+severity+": cannot read the file /no/such/file",
			"f:6:79: "+severity, "f:6:95: "+severity)
		if (config != nil) != validating {
			t.Errorf("validating %t: got %v", validating, config)
		}
	}
}

func TestStaticSettingsLeaveOutTemplates(t *testing.T) {
	config := mustParse(t, fakes(), withSteps(`{uses: hook, with: {url: "{{ .node.name }}", count: "${COUNT}", tags: [a, "{{ .node.name }}"]}}`))
	if got := string(config.Steps[0].Settings.JSON); got != `{"count":3,"method":"POST"}` {
		t.Errorf("got %s", got)
	}
}

func TestFaultThatNamesNoSettingSparesATemplate(t *testing.T) {
	type config struct{ Topic string }
	options := fakes()
	options.Actions = append(options.Actions, engine.Define(engine.Definition[config, engine.None]{
		Name: "move", Validate: func(config) error { return errors.New("no such topic") },
	}))
	_, diagnostics := parse(t, options, withSteps("{uses: move, with: {topic: a}}", `{uses: move, with: {topic: "{{ .node.name }}"}}`))
	expect(t, diagnostics, "f:5:8: error: move: no such topic", "f:6:8: warning: move: no such topic")
}
