package pipelines_test

import (
	"bytes"
	"io/fs"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/pipelines"
)

func schemaCheck(t *testing.T, options pipelines.Options) func(text string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(pipelines.Schema(options.Actions, options.Sources)))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var file any
		if err := yaml.Unmarshal([]byte(text), &file); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(file)
	}
}

func TestSchemaAcceptsTheShippedFiles(t *testing.T) {
	check := schemaCheck(t, builtIn())
	names, err := fs.Glob(pipelines.Shipped(), "*/*.yaml")
	if err != nil || len(names) == 0 {
		t.Fatal(names, err)
	}
	for _, name := range names {
		if err := check(shippedFile(t, name)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	check := schemaCheck(t, fakes())
	for text, valid := range map[string]bool{
		clean: true,
		"x-a: 1\nversion: '1'\nsources: {imds: }\n" + head + tail:                                true,
		kafka + withSteps("{uses: kafka/move, with: {any: thing}}"):                              true,
		withSteps(`{uses: cordon, with: , retries: "2", background: "true", timeout: 2d}`):       true,
		withSteps(`{uses: hook, with: {url: http, count: "${COUNT}", method: "{{ .run.id }}"}}`): true,
		withSteps(`{uses: hook, with: {url: http, tags: 1.10, waves: {name: a}}}`):               true,
		withSteps("{uses: cordn}"):                                false,
		withSteps("{name: a}"):                                    false,
		withSteps("{uses: hook}"):                                 false,
		withSteps("{uses: cordon, timeout: 30}"):                  false,
		withSteps("{uses: hook, with: {url: http, colour: red}}"): false,
		withSteps("{uses: hook, with: {url: http, method: GET}}"): false,
		withSteps("{uses: hook, with: {url: http, count: many}}"): false,
		"sources: {sqs: }":                                        false,
		"plugins: {kafka: {}}":                                    false,
		"version: 2":                                              false,
		strings.Replace(clean, "spot-interruption", "spot", 1):    false,
	} {
		_, diagnostics := parse(t, fakes(), text)
		if err := check(text); (err == nil) != valid || (diagnostics.Err() == nil) != valid {
			t.Errorf("%s\nschema: %v\nloader: %v", text, err, diagnostics)
		}
	}
}

func TestReferenceCoversKeysSettingsOutputsAndScope(t *testing.T) {
	page := pipelines.Reference(fakes().Actions, fakes().Sources)
	for _, want := range []string{
		"| `concurrency.per` | CEL expression |",
		"| `spot-interruption` | `imds`, `gce`, `sqs` |",
		"| `queueURL` | string | required |",
		"### `hook`\n\nCalls a URL.\n\nIts default timeout is 10s.",
		"| `method` | string | `POST` | One of `POST`, `PUT`. |",
		"| `waves[].name` | string | required | Names \\| the wave. |",
		"| `status` | integer | The reply's code. |",
		"| `event.deadline` | time |",
		"| `steps.NAME.outcome` | string |",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestActionIsDescribedInPlainText(t *testing.T) {
	text := pipelines.Describe(hook())
	for _, want := range []string{
		"hook: Calls a URL.\n",
		"  url (string, required)\n      Where to send it. Kept secret.\n",
		"  method (string, default POST)\n      One of POST, PUT.\n",
		"Outputs:\n  status (integer)\n",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
