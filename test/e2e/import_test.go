package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const importOldValues = `
taintNode: true
excludeFromLoadBalancers: true
webhookURL: http://127.0.0.1:1/old
webhookHeaders: '{"Content-type": "application/json", "X-Token": "old"}'
webhookTemplate: |
  {"kind": "{{ .Kind }}", "node": "{{ .NodeName | upper }}", "instance": "{{ .InstanceID }}", "text": "{{ .Description }}",
   "excluded": "{{ index .NodeLabels "node.kubernetes.io/exclude-from-external-load-balancers" }}", "pods": {{ .Pods | sortAlpha | toJson }}}
`

func TestImportedConfigurationDrainsAndPostsTheOldTemplate(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	values := filepath.Join(t.TempDir(), "values.yaml")
	lab.Check(t, os.WriteFile(values, []byte(importOldValues), 0o600))
	binary, err := lab.Binary()
	lab.Check(t, err)
	config, err := exec.CommandContext(t.Context(), binary, "import", values).Output()
	lab.Check(t, err)

	pods := a.Pods(2, lab.PodSpec{Node: a.node})
	a.start(lab.HandlerOptions{Config: string(config), Env: []string{"WEBHOOK_URL=" + a.hook.URL, "WEBHOOK_HEADER_X_TOKEN=new-token"}})
	a.spotIn(2 * time.Minute)
	a.awaitOutcome(engine.SpotInterruption, engine.Success)
	a.AwaitGone(pods...)

	node := a.GetNode(a.node)
	tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "aws-node-termination-handler/spot-itn" })
	if !node.Spec.Unschedulable || !tainted {
		t.Errorf("the node is not cordoned and tainted: %+v", node.Spec)
	}
	calls := a.hook.Calls()
	var body struct {
		Kind, Node, Instance, Text, Excluded string
		Pods                                 []string
	}
	if len(calls) != 1 || json.Unmarshal(calls[0].Body, &body) != nil || calls[0].Header.Get("X-Token") != "new-token" {
		t.Fatalf("webhook calls: %+v", calls)
	}
	names := []string{pods[0].Name, pods[1].Name}
	slices.Sort(names)
	if body.Kind != "SPOT_ITN" || body.Node != strings.ToUpper(a.node) || body.Instance != lab.InstanceID(node) || body.Text == "" ||
		body.Excluded != "aws-node-termination-handler" || !slices.Equal(body.Pods, names) {
		t.Errorf("the webhook got %s", calls[0].Body)
	}
}

func TestImportedValuesFitTheChart(t *testing.T) {
	t.Parallel()
	helm := lab.Program(t, "helm")
	binary, err := lab.Binary()
	lab.Check(t, err)
	for workload, mode := range map[string]string{
		"kind: DaemonSet":  "",
		"kind: Deployment": "enableSqsTerminationDraining: true\nqueueURL: http://127.0.0.1:1/123456789012/old\n",
	} {
		translate := exec.CommandContext(t.Context(), binary, "import", "--helm", "-")
		translate.Stdin = strings.NewReader(importOldValues + mode)
		values, err := translate.Output()
		lab.Check(t, err)
		render := exec.CommandContext(t.Context(), helm, "template", "../../deploy/chart", "--set", "image.repository=lastcall", "--kube-version", "1.34.0", "-f", "-")
		render.Stdin = strings.NewReader(string(values))
		manifest, err := render.CombinedOutput()
		for _, want := range []string{workload, "aws-node-termination-handler/spot-itn", "key: WEBHOOK_HEADER_X_TOKEN"} {
			if err != nil || !strings.Contains(string(manifest), want) {
				t.Fatalf("want %q in the chart's manifest (%v):\n%s", want, err, manifest)
			}
		}
	}
}
