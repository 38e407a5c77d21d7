package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/actions/capacity"
	"github.com/lastcall-dev/lastcall/actions/drain"
	"github.com/lastcall-dev/lastcall/actions/elb"
	"github.com/lastcall-dev/lastcall/actions/instance"
	"github.com/lastcall-dev/lastcall/actions/lifecycle"
	"github.com/lastcall-dev/lastcall/actions/node"
	"github.com/lastcall-dev/lastcall/actions/surge"
	"github.com/lastcall-dev/lastcall/actions/volumes"
	"github.com/lastcall-dev/lastcall/actions/webhook"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/sources/azure"
	"github.com/lastcall-dev/lastcall/sources/ec2status"
	"github.com/lastcall-dev/lastcall/sources/gce"
	"github.com/lastcall-dev/lastcall/sources/httpsource"
	"github.com/lastcall-dev/lastcall/sources/imds"
	"github.com/lastcall-dev/lastcall/sources/nodeage"
	"github.com/lastcall-dev/lastcall/sources/nodecondition"
	"github.com/lastcall-dev/lastcall/sources/noderemoval"
	"github.com/lastcall-dev/lastcall/sources/sqs"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

type configuration struct {
	Sources   map[string]map[string]any
	Pipelines []map[string]any
}

func parse(t *testing.T, text string) (c configuration) {
	t.Helper()
	lab.Check(t, yaml.Unmarshal([]byte(text), &c))
	return c
}

// warnings validates a configuration, and returns its warnings but for that about the unmounted webhook URL.
func warnings(t *testing.T, config string, flags ...string) (messages []string) {
	t.Helper()
	var report struct{ Diagnostics []struct{ Message string } }
	args := append([]string{"validate", "-o", "json", write(t, filepath.Join(t.TempDir(), "lastcall.yaml"), config)}, flags...)
	out := succeed(t, lab.Command{Program: binary(t), Args: args})
	lab.Check(t, json.Unmarshal([]byte(out), &report))
	for _, d := range report.Diagnostics {
		if !strings.Contains(d.Message, "/var/run/lastcall/webhook/url") {
			messages = append(messages, d.Message)
		}
	}
	return messages
}

// load is what the program makes of a configuration.
func load(t *testing.T, config string) *pipelines.Config {
	t.Helper()
	d := &deps.Deps{}
	drains, assist, holder := drain.WithAssist(d)
	loaded, diagnostics := pipelines.Parse(t.Context(), []pipelines.File{{Name: "lastcall.yaml", Data: []byte(config)}}, pipelines.Options{
		Validating: true,
		Actions:    []*engine.Action{node.Cordon(d), node.Taint(d), node.Label(d), node.Ready(d), drains, assist, surge.New(d), volumes.New(d), capacity.New(d), webhook.New(d), elb.Deregister(d), instance.Terminate(d), lifecycle.Heartbeat(d), lifecycle.Complete(d)},
		Sources:    []*engine.SourceType{imds.New(d), gce.New(d), azure.New(d), sqs.New(d), nodeage.New(d), nodecondition.New(d), noderemoval.New(d, holder), httpsource.New(d), ec2status.New(d)},
	})
	lab.Check(t, diagnostics.Err())
	return loaded
}

func pipelinesOf(t *testing.T, config string) (all []string) {
	t.Helper()
	for _, p := range load(t, config).Pipelines {
		all = append(all, p.Name)
	}
	return all
}

func TestEachRoleGetsTheDefaultsOfItsSources(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ role, values, want string }{
		{"agent", "preset: aws", "spot rebalance maintenance scale-in"},
		{"agent", "preset: gke", "spot maintenance"},
		{"agent", "preset: aks", "spot maintenance"},
		{"controller", `queue: {url: "https://sqs.test/1/q"}`, "spot rebalance maintenance scale-in state-change assist"},
		{"controller", `queue: {url: "https://sqs.test/1/q", groupTag: prod}`, "spot rebalance maintenance scale-in launch state-change assist"},
		{"controller", "controller: {sources: {nodeAge: {nodeSelector: a=b}, nodeCondition: {conditions: [{type: Ready}]}}}", "node-expiry node-condition assist"},
		{"controller", "", "assist"},
	} {
		if got := strings.Join(pipelinesOf(t, render(t, test.values).config(t, test.role)), " "); got != test.want {
			t.Errorf("with %s the %s has %q, want %q", test.values, test.role, got, test.want)
		}
	}
}

func TestCommonChoicesMakeAConfigurationWithoutWarnings(t *testing.T) {
	t.Parallel()
	const choices = "preset: aws\ndrainOnRebalance: true\nwebhook: {existingSecret: chat}\n"
	for role, values := range map[string]string{
		"agent":      choices,
		"controller": choices + "deregisterLoadBalancers: true\nqueue: {url: 'https://sqs.test/1/q', groupTag: prod}",
	} {
		if got := warnings(t, render(t, values).config(t, role)); len(got) > 0 {
			t.Errorf("the %s's configuration has warnings: %q", role, got)
		}
	}
}

func TestOwnPipelinesComeBeforeTheDefaultsThatTheyLeave(t *testing.T) {
	t.Parallel()
	const own = "preset: aws\nagent:\n  pipelines:\n    - steps: [{uses: cordon}]\n      events: [spot-interruption]\n      "
	for values, want := range map[string]string{
		own + "name: all": "all rebalance maintenance scale-in",
		own + "name: some\n      nodeSelector: a=b":                                 "some spot rebalance maintenance scale-in",
		own + "name: spot\n      nodeSelector: a=b":                                 "spot rebalance maintenance scale-in",
		"preset: aws\nqueue: {url: 'https://sqs.test/1/q'}":                         "spot rebalance maintenance",
		"preset: aws\nqueue: {url: 'https://sqs.test/1/q'}\ndrainOnRebalance: true": "spot maintenance",
	} {
		if got := strings.Join(pipelinesOf(t, render(t, values).config(t, "agent")), " "); got != want {
			t.Errorf("the agent has the pipelines %q, want %q, with\n%s", got, want, values)
		}
	}
}

func TestUsersTextReachesTheConfigMapUntouched(t *testing.T) {
	t.Parallel()
	const own = `
  pipelines:
    - name: spot
      events: [spot-interruption]
      steps:
        - uses: webhook
          with:
            url: ${URL:-http://a}/$${kept}
            json:
              text: "{{ .node.name }} \"<é>\" & {{ fail \"x\" }} {{ .Release.Name }}, and so much more that a YAML writer will want to fold this line"
              lines: "  one\n---\n\ttwo: #2\n\n"
              values: ["yes", "on", "0123", "1e3", "null", "", 10000000, 0.5, false]`
	got := parse(t, render(t, "preset: gke\nagent:"+own).config(t, "agent"))
	if diff := cmp.Diff(parse(t, own).Pipelines[0], got.Pipelines[0]); diff != "" {
		t.Errorf("the pipeline changed (-values +ConfigMap):\n%s", diff)
	}
}

func TestValuesThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	const steps = "preset: aws\nagent: {pipelines: [{name: a, events: [spot-interruption], steps: "
	for values, want := range map[string]string{
		"controller: {sources: {http: {token: plain}}}":                                                                "kept out of the ConfigMap",
		"{preset: aks, controller: {sources: {nodeAge: {nodeSelector: a=b}}}}":                                         "instance.terminate does not work on Azure",
		"{agent: {sources: {azure: {}}}, controller: {sources: {nodeAge: {nodeSelector: a=b}}}}":                       "instance.terminate does not work on Azure",
		"{preset: gke, controller: {sources: {ec2Status: {}}}}":                                                        "ec2Status does not work on GCE",
		"{preset: gke, controller: {pipelines: [{name: a, events: [node-removal], steps: [{uses: elb.deregister}]}]}}": "elb.deregister does not work on GCE",
		"agent: {enabled: 'false'}":                               "boolean",
		"{preset: aws, port: 80}":                                 "port",
		"{preset: aws, port: 9746.5}":                             "integer",
		"{preset: aws, agent: {sources: {imds: null}}}":           "null",
		"preset: aws\nwebhook:":                                   "missing property 'webhook'",
		"image: {tag: 1.10}":                                      "string",
		"agent: {hostNetwrok: true}":                              "hostNetwrok",
		"agent: {podLabels: {spot: yes}}":                         "string",
		"agent: {tolerations: {operator: Exists}}":                "array",
		"{preset: aws, env: [{value: a}]}":                        "name",
		"{preset: aws, secrets: [a, a]}":                          "secrets",
		"{preset: aws, history: {age: 30d}}":                      "age",
		"{preset: aws, plugins: {p: {command: /p}}}":              "array",
		"{preset: aws, stepGroups: {notify: [{name: neither}]}}":  "uses",
		"{preStop: all, assistDrains: false}":                     "set assistDrains to true",
		"preStop: labeled":                                        "preStop",
		"preset: eks":                                             "preset",
		"drainOnRebalence: true":                                  "drainOnRebalence",
		"{assistDrains: false, agent: {enabled: false}}":          "nothing to install",
		"webhook: {url: 'http://chat.test'}":                      "set preset",
		"{preset: gke, drainOnRebalance: true}":                   "default pipelines for AWS",
		"{preset: gke, agent: {sources: {imds: {}}}}":             "gce and imds",
		"{preset: aks, queue: {url: 'https://q.test'}}":           "only on AWS",
		steps + "[{uses: drain, with: {gracePeriode: 5s}}]}]}":    `drain has no setting "gracePeriode"`,
		steps + "[{uses: drain, with: {waves: [{title: a}]}}]}]}": `drain's waves has no setting "title"`,
		"{queue: {url: 'https://sqs.test/1/q'}, controller: {defaultPipelines: false, pipelines: [{name: gpu, events: [spot-interruption], nodeSelector: a=b, steps: [{uses: drain}]}]}}": "would take the events of the controller's pipeline gpu",
		"agent: {sources: {sqs: {}}}":                     `"sqs", which is not one of imds`,
		"queue: {groupTag: prod}":                         "set queue.url",
		"{preset: aws, agent: {defaultPipelines: false}}": "must not be empty",
		"monitoring: {alerts: true}":                      "monitoring.podMonitor",
		steps + "[{uses: drian}]}]}":                      `"drian"`,
		steps + "[{uses: kafka/move}]}]}":                 `plugins has no "kafka"`,
		steps + "[{include: notify}]}]}":                  "no such group",
	} {
		if p, ok := attempt(t, template(t, values)); ok || !strings.Contains(p.Logs(), want) {
			t.Errorf("%s: want an error with %q, got:\n%.500s", values, want, p.Logs())
		}
		if p, ok := attempt(t, validateValues(t, values)); ok || !strings.Contains(p.Stdout(), "error: ") || strings.Contains(p.Stdout(), ".tpl") {
			t.Errorf("%s: helm refuses this, and validate says:\n%.500s", values, p.Logs())
		}
	}
}

func validateValues(t *testing.T, values string) lab.Command {
	return lab.Command{Program: binary(t), Args: []string{"validate", write(t, filepath.Join(t.TempDir(), "values.yaml"), values)}}
}

func TestValidatePassesValuesThatHelmTakes(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		read(t, shipped("chart/values.yaml")),
		"{preset: aws, port: 9746.0, preStop: null, maxUnavailableNodes: 3, image: {tag: 2026-01-02}}",
		"{agent: {affinity: null, nodeSelector: {kubernetes.io/os: null}, podLabels: {spot: 'yes'}}, controller: {replicas: 0x2}}",
		"{dryRun: true, monitoring: {podMonitor: true}}",
		"{preset: aks, controller: {sources: {nodeAge: {nodeSelector: a=b}}, pipelines: [{name: old, events: [node-expiry], steps: [{uses: cordon}, {uses: drain}]}]}}",
	} {
		if p, ok := attempt(t, template(t, values)); !ok {
			t.Errorf("%.200s: helm says:\n%.500s", values, p.Logs())
		}
		if p, ok := attempt(t, validateValues(t, values)); !ok {
			t.Errorf("%.200s: validate says:\n%.500s", values, p.Logs())
		}
	}
}

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	succeed(t, helm(t, "preset: aws\nqueue: {url: 'https://sqs.test/1/q'}", "lint", "--strict", "--kube-version=1.34.0"))
}

func TestValuesInTheManualRender(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(lab.Root(), "docs", "*.md"))
	lab.Check(t, err)
	found := 0
	for _, page := range append(pages, filepath.Join(lab.Root(), "README.md")) {
		text, _ := os.ReadFile(page) // a page that cannot be read has no examples
		for _, match := range regexp.MustCompile("(?s)```yaml\n# values.yaml\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			found++
			t.Run(filepath.Base(page), func(t *testing.T) {
				if !strings.Contains("\n"+match[1], "\nimage:\n  repository: ") {
					t.Error("the values name no image, so helm would refuse them")
				}
				for _, o := range render(t, match[1]) {
					// A plugin's program is in its image.
					if config := o.Data["lastcall.yaml"]; config != "" {
						warnings(t, config, "--no-plugins")
					}
				}
			})
		}
	}
	if found == 0 {
		t.Error("the manual has no example of values")
	}
}

func TestWithAQueueTheAgentLeavesScaleInsToTheController(t *testing.T) {
	t.Parallel()
	config := render(t, `queue: {url: "https://sqs.test/1/q"}`).config(t, "agent")
	if names := pipelinesOf(t, config); len(names) == 0 || slices.Contains(names, "scale-in") {
		t.Errorf("the agent has:\n%s", config)
	}
}

func TestWebhookIsInstalledOnlyWithAssistDrains(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"": true, "assistDrains: false": false, `{assistDrains: false, queue: {url: "https://sqs.test/1/q"}}`: false, "dryRun: true": false, "{assistDrains: true, agent: {enabled: false}}": true,
	} {
		rendered := render(t, values)
		for _, kind := range []string{"ValidatingWebhookConfiguration", "Service"} {
			if _, got := rendered.find(kind, ""); got != want {
				t.Errorf("with the values %q, a %s: %t", values, kind, got)
			}
		}
		role, _ := rendered.find("ClusterRole", "controller")
		for _, rule := range role.Rules {
			if rule.Resources[0] == "validatingwebhookconfigurations" && !slices.Equal(rule.ResourceNames, []string{"lastcall-controller"}) {
				t.Errorf("the controller has the rule %+v", rule)
			}
		}
	}
}

func TestWebhookTakesTheKubeletsPortUnlessThatIsTakenOrAnotherIsChosen(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]int32{
		"": 10250, "controller: {hostNetwork: true}": 9747, "controller: {sources: {nodeRemoval: {listen: ':8443'}}}": 8443,
	} {
		rendered := render(t, values)
		settings := string(load(t, rendered.config(t, "controller")).Sources[0].Settings)
		if port := rendered.pod(t, "controller").Spec.Containers[0].Ports[1]; port.ContainerPort != want || !strings.Contains(settings, fmt.Sprintf(`"listen":":%d"`, want)) {
			t.Errorf("with the values %q, the pod has %+v and the source %s", values, port, settings)
		}
	}
}
