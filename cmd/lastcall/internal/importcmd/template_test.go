package importcmd

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func render(t *testing.T, values, template string, eventType engine.EventType) string {
	t.Helper()
	noon := time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	im := mustImport(t, requestFor(values+hookValues+"webhookTemplate: "+strconv.Quote(template)))
	scope := engine.Scope{
		Event: engine.Event{
			ID: "e-1", Type: eventType, InstanceID: "i-1", Group: "workers", Description: "a \"b\" <c>\n", Zone: "eu-west-1a",
			NoticeTime: noon, Deadline: noon.Add(2 * time.Minute), Attributes: map[string]string{"State": "active", "NotAfter": "2 Jan 2030 09:00:00 GMT"},
		},
		Node: engine.Node{Name: "n-1", ProviderID: "aws:///a/i-1", Labels: map[string]string{
			"team": "web", "node.kubernetes.io/instance-type": "m5.large", "topology.kubernetes.io/region": "eu-west-1", "eks.amazonaws.com/capacityType": "ON_DEMAND",
		}},
		Steps: map[string]engine.StepResult{},
	}
	p := im.loaded.Pipelines[0]
	if len(p.Steps) > 1 {
		scope.Steps["drain"] = engine.StepResult{Outputs: json.RawMessage(`{"pods":[{"namespace":"x","name":"a","fate":"evicted"},{"namespace":"x","name":"b","fate":"skipped"}]}`)}
	}
	settings, err := p.Finally[0].With(scope)
	var with struct{ Body string }
	if err == nil {
		err = json.Unmarshal(settings.JSON, &with)
	}
	if err != nil {
		t.Fatalf("%v in\n%s", err, im.Config)
	}
	return with.Body
}

func TestOldTemplatesKeepWorking(t *testing.T) {
	for _, c := range []struct{ name, values, template, want string }{
		{"the default", "", "", `{"text":"[NTH][Instance Interruption] EventID: e-1 - Kind: SPOT_ITN - Instance: i-1 - Node: n-1 - ` +
			`Description: a \"b\" &lt;c>\n - Start Time: 2030-01-01 12:02:00 +0000 UTC"}`},
		{"fields", "", "{{.Monitor}} {{.State}} {{.ProviderID}} {{.InstanceType}} {{.InstanceLifeCycle}} {{.AvailabilityZone}} {{.Region}} {{.IsManaged}}|{{.PublicIP}}",
			"SPOT_ITN_MONITOR active aws:///a/i-1 m5.large on-demand eu-west-1a eu-west-1 false|"},
		{"fields of a queue", queueValues, "{{.Monitor}} {{.AccountId}} {{.AutoScalingGroupName}} {{.StartTime}}", "SQS_MONITOR 123456789012 workers 2030-01-01 12:00:00 +0000 UTC"},
		{"pods", "", `{{.Pods}} {{len .Pods}} {{join "," .Pods}} {{toJson .Pods}}{{range .Pods}} {{.}}@{{$.NodeName}}{{end}}`, `[a b] 2 a,b ["a","b"] a@n-1 b@n-1`},
		{"pods with no drain", "cordonOnly: true\n", "{{.Pods}}", "[]"},
		{"labels", "", `{{.NodeLabels.team}} {{index .NodeLabels "team" | upper}}{{with .NodeLabels}} {{.team}}{{end}}`, "web WEB web"},
		{"times", "", `{{.StartTime.Format "15:04"}} {{.StartTime.Unix}} {{dateInZone "15:04" .StartTime "Europe/Paris"}} {{.EndTime}}`,
			"12:02 1893499320 13:02 2030-01-02 09:00:00 +0000 UTC"},
		{"conditions", "", `{{if eq .Kind "X"}}x{{else if .IsRebalanceRecommendation}}y{{else}}{{$n := .NodeName}}{{$n}}{{end}}`, "n-1"},
		{"embedded structs", "", "{{.InterruptionEvent.Kind}} {{.NodeMetadata.Region}}", "SPOT_ITN eu-west-1"},
		{"definitions", "", `{{define "who"}}{{.NodeName}}{{end}}<{{template "who" .}}>`, "<n-1>"},
		{"the data as a whole", "", `{{(toJson . | fromJson).InstanceID}}`, "i-1"},
		{"white space", "", "  {{.NodeName}} \n{{- /* a comment */ -}}\n !\n", "  n-1!\n"},
		{"plain text is not escaped", "", `"{{.Description}}"`, "\"a \"b\" <c>\n\""},
		{"JSON is", "", `{"a": "\"{{.Description | trim}}", "b": {{.Description | quote}}}`, `{"a": "\"a \"b\" <c>", "b": "a \"b\" <c>\n"}`},
		{"but not twice", "", `{"a": "{{.Description | replace "\"" "\\\"" | trim}}"}`, `{"a": "a \"b\" <c>"}`},
		{"a brace before an action", "", `{ {{- if .NodeName}}"a": 1{{end -}} }`, `{"a": 1}`},
		{"dollars, of which the kubelet reads two as one", "", "${HOME} $$$${x} ${{.NodeName}} $(NODE_NAME)", "${HOME} $${x} $n-1 http://127.0.0.1:1/NODE_NAME"},
		{"variables", "", `{{env "CLUSTER" | base}}`, "CLUSTER"},
		{"secrets", "", `{"routing_key": "hunter2", "dedup_key": "k", "link": "/?token=hunter2&a=b"}`,
			`{"routing_key": "http://127.0.0.1:1/WEBHOOK_BODY_ROUTING_KEY", "dedup_key": "k", "link": "/?token=http://127.0.0.1:1/WEBHOOK_BODY_TOKEN&a=b"}`},
		{"secrets in a dict", "", `{{dict "token" "hunter2" "n" .NodeName | toJson}}`, `{"n":"n-1","token":"http://127.0.0.1:1/WEBHOOK_BODY_TOKEN"}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := render(t, c.values, c.template, engine.SpotInterruption); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestKindsKeepTheirNames(t *testing.T) {
	for eventType, want := range map[engine.EventType]string{
		engine.RebalanceRecommendation: "REBALANCE_RECOMMENDATION", engine.ScheduledMaintenance: "SCHEDULED_EVENT",
		engine.LifecycleTerminate: "ASG_LIFECYCLE", engine.InstanceStateChange: "STATE_CHANGE",
	} {
		if got := render(t, "", "{{.Kind}} {{.StartTime.Minute}}", eventType); got != want+" 0" {
			t.Errorf("%s: got %q, want %s at the time of the notice", eventType, got, want)
		}
	}
}
