package importcmd

import (
	"fmt"
	"strings"
	"testing"
)

// daemonSet takes further keys of the container and of the pod, in flow style.
func daemonSet(container, pod string) string {
	return fmt.Sprintf("{kind: DaemonSet, metadata: {name: old}, spec: {template: {spec: {containers: "+
		"[{name: sidecar, args: [--cordon-only]}, {name: main, image: example.com/%s, %s}], %s}}}}\n", oldName, container, pod)
}

func TestManifests(t *testing.T) {
	const (
		configMap = "---\n{kind: ConfigMap, metadata: {name: c}, data: {CORDON_ONLY: 'true', message: 'from the map'}}\n"
		hook      = "--webhook-url=http://127.0.0.1:1/hunter2"
		queue     = "--enable-sqs-termination-draining, --queue-url=" + queueURL
		fromMap   = "env: [{name: CORDON_ONLY, valueFrom: {configMapKeyRef: {name: c, key: CORDON_ONLY}}}]"
	)
	for _, c := range []struct {
		name, manifest string
		want           []string
	}{
		{"the program's defaults are not the chart's", daemonSet("env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]", ""),
			[]string{"spot: cordon drain\n", "maintenance: cordon drain\n", "!scale-in", "!not-carried"}},
		{"flags override variables", daemonSet("args: [--cordon-only=false, -taint-node, --pod-termination-grace-period, 20], env: [{name: CORDON_ONLY, value: 'true'}]", ""),
			[]string{"spot: taint cordon drain\n", "gracePeriod:20s"}},
		{"an empty variable is the default", daemonSet("env: [{name: ENABLE_SPOT_INTERRUPTION_DRAINING, value: ''}]", ""), []string{"spot:"}},
		{"flags in the command", daemonSet("command: [/handler, --cordon-only]", ""), []string{"spot: cordon\n"}},
		{"a boolean takes no separate value", daemonSet("args: [--taint-node, 'false', --cordon-only]", ""), []string{"spot: taint cordon drain\n", "not-carried args"}},
		{"an unknown flag", daemonSet("args: [--taint-nod, hunter2, --cordon-only]", ""), []string{"did you mean taint-node", "spot: cordon\n"}},
		{"deprecated flags", daemonSet("args: ["+queue+", --managed-asg-tag=old, --grace-period=9]", ""), []string{"groupTag:old", "gracePeriod:9s"}},
		{"a deprecated check", daemonSet("args: ["+queue+", --check-asg-tag-before-draining=false]", ""), []string{"!groupTag:"}},
		{"their successors win", daemonSet("args: [--grace-period=9, --pod-termination-grace-period=-1]", ""), []string{"!gracePeriod"}},
		{"variables in flags", daemonSet("args: [--grace-period=$(N), --webhook-url=$(U)], env: [{name: N, value: '7'}, {name: U, valueFrom: {secretKeyRef: {name: s, key: u}}}]", ""),
			[]string{"gracePeriod:7s", "WEBHOOK_URL: set this variable from the key u of the Secret s", "!not-carried N", "!not-carried U"}},
		{"variables in a template", daemonSet("args: ["+hook+"], env: [{name: TEAM, value: web}, {name: API_TOKEN, value: hunter2}, "+
			"{name: WEBHOOK_TEMPLATE, value: '$(TEAM) $(API_TOKEN)'}]", ""), []string{"body:web http://127.0.0.1:1/API_TOKEN"}},
		{"a ConfigMap that is given", daemonSet(fromMap, "") + configMap, []string{"spot: cordon\n"}},
		{"a ConfigMap that is not", daemonSet(fromMap, ""), []string{"spot: cordon drain\n", "not-carried CORDON_ONLY"}},
		{"envFrom", daemonSet("envFrom: [{configMapRef: {name: c}}, {secretRef: {name: s}}, {secretRef: {name: gone}}]", "") + configMap +
			"---\n{kind: Secret, metadata: {name: s}, stringData: {WEBHOOK_URL: hunter2}}", []string{"spot: cordon webhook\n", "lacks the Secret gone"}},
		{"a queue from a Secret", daemonSet("args: [--enable-sqs-termination-draining], env: [{name: QUEUE_URL, valueFrom: {secretKeyRef: {name: s, key: q}}}]", ""),
			[]string{"queueURL:http://127.0.0.1:1/QUEUE_URL"}},
		{"a mounted template", daemonSet("args: ["+hook+", --webhook-template-file=/config/m], volumeMounts: [{name: v, mountPath: /config/}]",
			"volumes: [{name: v, configMap: {name: c, items: [{key: message, path: m}]}}]") + configMap, []string{"body:from the map"}},
		{"a template in the image", daemonSet("args: ["+hook+", --webhook-template-file=/m]", ""), []string{"[NTH]", "--template FILE"}},
		{"a List with a DaemonSet for Windows too", "{kind: List, items: [" + daemonSet("", "") + ", " + daemonSet("", "nodeSelector: {kubernetes.io/os: windows, pool: a}") + "]}",
			[]string{"spot: cordon drain\n", "agent.windows.enabled", "action nodeSelector"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			contains(t, mustImport(t, requestFor(c.manifest)).outline(t), c.want...)
		})
	}
}

func TestEverySettingWithNoCounterpartIsListed(t *testing.T) {
	for _, o := range options {
		if o.dropped != "" {
			value := map[string]string{"true": "false", "false": "true"}[o.fallback]
			if value == "" {
				value = "77"
			}
			contains(t, mustImport(t, requestFor(daemonSet("args: [--"+o.flag+"="+value+"]", ""))).outline(t), "not-carried --"+o.flag+": "+strings.ReplaceAll(o.dropped, `"`, ""))
		}
	}
}

func TestHandlersThatDifferAreImportedByName(t *testing.T) {
	r := requestFor(daemonSet("", ""), strings.Replace(daemonSet("args: [--cordon-only]", ""), "old", "other", 1))
	for name, want := range map[string]string{"": "import each with --name", "third": "the input has [old, other]"} {
		r.name = name
		if _, err := r.run(t.Context(), testApp()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	r.name = "other"
	contains(t, mustImport(t, r).outline(t), "spot: cordon\n")
}
