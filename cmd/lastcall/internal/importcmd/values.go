package importcmd

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// podKeys are the chart's values that shape its pods and objects, not the handler's behaviour.
var podKeys = strings.Fields(`image nameOverride fullnameOverride rbac customLabels podLabels podAnnotations
	podSecurityContext securityContext terminationGracePeriodSeconds resources affinity tolerations
	topologySpreadConstraints probes replicas strategy podDisruptionBudget serviceMonitor podMonitor priorityClassName
	targetNodeOs linuxPodLabels windowsPodLabels linuxPodAnnotations windowsPodAnnotations updateStrategy
	daemonsetPriorityClassName useHostNetwork dnsPolicy dnsConfig linuxDnsPolicy windowsDnsPolicy nodeSelector
	daemonsetNodeSelector linuxNodeSelector windowsNodeSelector daemonsetAffinity linuxAffinity windowsAffinity
	daemonsetTolerations linuxTolerations windowsTolerations serviceAccount`)

// otherKeys are read by name, or belong to a parent chart.
var otherKeys = []string{
	"extraEnv", "webhookURLSecretName", "webhookTemplateConfigMapName", "webhookTemplateConfigMapKey",
	"global", "enabled",
}

var credentialKeys = map[string]string{"awsAccessKeyID": "AWS_ACCESS_KEY_ID", "awsSecretAccessKey": "AWS_SECRET_ACCESS_KEY"}

// chartVariables come ahead of the values in the pod's environment, so a value can refer to them.
var chartVariables = environment{"NODE_NAME": {name: "NODE_NAME", from: &valueFrom{}}, "POD_NAME": {name: "POD_NAME", from: &valueFrom{}}}

func (in *input) fromValues() *installation {
	values := &yamltree.Node{Kind: yamltree.Mapping}
	for _, layer := range in.values {
		if layer.Kind == yamltree.Mapping {
			values = yamltree.Merge(values, layer)
		}
	}
	found := &installation{helm: true, settings: map[string]given{}}
	found.version = cmp.Or(versionOfImage(values.Get("image", "tag").Value()), in.version)
	found.accountAnnotations = roleAnnotation(values.Get("serviceAccount", "annotations"))
	if found.readKeys(values); in.kops {
		found.note(differs, "kOps", "its defaults differ between its versions, and a recent one's are assumed; for the exact settings, import the running DaemonSet or Deployment")
	}

	if name := values.Get("webhookURLSecretName").Value(); name != "" {
		found.settings["webhook-url"] = given{name: "webhookURLSecretName", from: &valueFrom{Secret: &keyRef{name, "webhookurl"}}}
	}
	if name, key := values.Get("webhookTemplateConfigMapName").Value(), values.Get("webhookTemplateConfigMapKey").Value(); name != "" && key != "" {
		found.settings[webhookTemplate] = in.fromConfigMap(given{name: "webhookTemplateConfigMapName"}, name, key)
	}
	for _, entry := range values.Get("extraEnv").List() {
		if entry.Get("name").Value() == "" {
			found.faults.Add(entry.At, "each item of extraEnv needs a name")
		}
		found.setVariable(in.variable(entry))
	}
	if found.changed("webhook-template-file") {
		found.note(notCarried, "WEBHOOK_TEMPLATE_FILE", noTemplateFile)
	}
	if strings.Contains(values.Get("targetNodeOs").Value(), "windows") && found.mode() == metadataMode {
		found.note(notCarried, "targetNodeOs", noWindows)
	}
	return found
}

func (in *installation) readKeys(values *yamltree.Node) {
	var pod []string
	unknown := 0
	for _, e := range values.Entries {
		key, value := e.Key.Text, e.Value
		o, known := lookup(byHelm, key)
		switch {
		case known && value.Kind != yamltree.Scalar && value.Kind != yamltree.Null:
			in.faults.Add(value.At, "%s must be a single value; put quotes around one that starts with { or [", key)
		case known:
			in.set(o, chartVariables.expand(given{name: key, at: value.At, value: value.Value()}))
		case credentialKeys[key] != "":
			if value.Value() != "" {
				in.setVariable(given{name: credentialKeys[key], value: value.Text})
			}
		case slices.Contains(podKeys, key):
			if value.Value() != "" || len(value.Items)+len(value.Entries) > 0 {
				pod = append(pod, key)
			}
		case strings.ContainsAny(key, ":="):
			// What follows the sign may be a secret, so the key is not quoted.
			in.faults.Add(e.Key.At, "write a value as key: value, with an ordinary space after the colon")
		case !slices.Contains(otherKeys, key):
			in.unknown(key, byHelm)
			unknown++
		}
	}
	taken := in.placeByValues(values)
	if pod = slices.DeleteFunc(pod, func(key string) bool { return slices.Contains(taken, key) }); len(pod) > 0 {
		in.note(notCarried, strings.Join(pod, ", "), aboutPods)
	}
	if unknown > 0 && !slices.ContainsFunc(values.Entries, func(e yamltree.Entry) bool { return isValue(e.Key.Text) }) {
		last := in.notes[len(in.notes)-1]
		in.faults.Add(values.At, "nothing here is a value of the %s chart; if they are under a key, name it with --key; %s: %s", oldName, last.Setting, last.Message)
	}
}

// isValue reports whether the old chart has a key, apart from those that every chart may be given.
func isValue(key string) bool {
	_, known := lookup(byHelm, key)
	return known || credentialKeys[key] != "" || slices.Contains(podKeys, key) || slices.Contains(otherKeys, key) && key != "global" && key != "enabled"
}
