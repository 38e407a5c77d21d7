package importcmd

import (
	"strings"
	"testing"
)

const (
	fluxOurs  = "kind: HelmRelease\nmetadata: {name: spot}\nspec: {chart: {spec: {chart: " + oldName + "}}, values: {cordonOnly: true}}\n"
	fluxOther = "kind: HelmRelease\nmetadata: {name: certs}\nspec: {chart: {spec: {chart: cert-manager}}, values: {dryRun: true, logLevel: debug}}\n"
)

func TestValuesAreFoundWhereverAToolWrapsThemAndNoOtherChartsAre(t *testing.T) {
	const cordons, queue = "spot: cordon\n", "queueURL:" + queueURL
	for name, c := range map[string]struct{ text, want string }{
		"Flux beside another chart": {fluxOther + "---\n" + fluxOurs + "---\n" + fluxOther, cordons},
		"Argo CD with text and parameters": {`
kind: Application
spec:
  source:
    chart: ` + oldName + `
    helm:
      values: "{enableSqsTerminationDraining: true, queueURL: overridden}"
      parameters: [{name: queueURL, value: "` + queueURL + `"}]`, queue},
		"Argo CD with several sources": {`{kind: ApplicationSet, spec: {template: {spec: {sources: [
			{chart: other, helm: {valuesObject: {dryRun: true}}}, {chart: ` + oldName + `, helm: {valuesObject: {cordonOnly: true}}}]}}}}`, cordons},
		"k3s":                 {"{kind: HelmChart, spec: {chart: " + oldName + ", valuesContent: 'cordonOnly: true'}}", cordons},
		"Kustomize":           {"helmCharts: [{name: other, valuesInline: {dryRun: true}}, {name: " + oldName + ", valuesInline: {cordonOnly: true}}]", cordons},
		"another's patches":   {"releases: [{chart: " + oldName + ", jsonPatches: [], values: [{cordonOnly: true}]}, {chart: b, jsonPatches: [{patch: []}]}]", cordons},
		"helmfile":            {"releases: [{name: a, chart: eks/" + oldName + ", values: [{cordonOnly: false}], set: [{name: cordonOnly, value: true}]}, {chart: b, values: [{dryRun: true}]}]", cordons},
		"kOps":                {"{kind: Cluster, spec: {nodeTerminationHandler: {enableSQSTerminationDraining: false, enableRebalanceDraining: true}}}", "rebalance: label cordon drain\n"},
		"kOps's own defaults": {"{kind: Cluster, spec: {nodeTerminationHandler: {enabled: true}}}", "action QUEUE_URL"},
		"an alias":            {"global: {env: prod}\ndns: {dryRun: true}\naddons: {spot: {enableSqsTerminationDraining: true, queueURL: '" + queueURL + "'}}", queue},
	} {
		t.Run(name, func(t *testing.T) {
			contains(t, mustImport(t, requestFor(strings.ReplaceAll(c.text, "\t", " "))).outline(t), c.want, "!dry-run")
		})
	}
}

func TestInputThatCannotBeTrustedToBeWholeIsRefused(t *testing.T) {
	for input, want := range map[string]string{
		fluxOther: "only of cert-manager",
		fluxOurs + "---\n" + strings.Replace(fluxOurs, "name: spot", "name: queue", 1):                                                      "several releases of the handler (queue, spot)",
		"{kind: Application, spec: {source: {chart: " + oldName + ", helm: {valueFiles: [prod.yaml]}}}}":                                    "helm get values",
		"{helmCharts: [{name: " + oldName + ", additionalValuesFiles: [prod.yaml]}]}":                                                       "helm get values",
		"{releases: [{chart: " + oldName + ", secrets: [prod.yaml]}]}":                                                                      "helm get values",
		"{kind: Application, spec: {source: {chart: " + oldName + ", helm: {fileParameters: [{name: a, path: b}]}}}}":                       "helm get values",
		"{helmCharts: [{name: " + oldName + "}], patches: [{path: env.yaml}]}":                                                              "patches can change the handler",
		"{helmCharts: [{name: " + oldName + "}], components: [../spot]}":                                                                    "kubectl get",
		"{kind: HelmRelease, spec: {chart: {name: " + oldName + "}, postRenderers: [{kustomize: {}}]}}":                                     "postRenderers can change the handler",
		"{releases: [{chart: " + oldName + ", jsonPatches: [{patch: []}]}]}":                                                                "jsonPatches can change the handler",
		daemonSet("args: []", "volumes: []") + "---\n{kind: Kustomization, resources: [handler.yaml], patches: [{path: env.yaml}]}":         "patches can change the handler",
		daemonSet("args: []", "volumes: []") + "---\n{resources: [handler.yaml], images: [{name: handler, newTag: v1.18.0}]}":               "images can change the handler",
		daemonSet("args: []", "volumes: []") + "---\n{kind: Kustomization, spec: {path: ./handler, postBuild: {substitute: {A: b}}}}":       "postBuild can change the handler",
		daemonSet("args: []", "volumes: []") + "---\n{kind: Application, spec: {source: {path: base, kustomize: {patches: [{patch: a}]}}}}": "patches can change the handler",
		"{kind: Application, spec: {source: {chart: " + oldName + ", targetRevision: 0.21.0}}}":                                             "pinned at 0.21.0",
		"{kind: Application, spec: {source: {path: config/helm/" + oldName + ", targetRevision: v1.19.0}}}":                                 "pinned at v1.19.0",
		"{kind: HelmRelease, spec: {chart: {spec: {chart: " + oldName + ", version: '>=0.18 <0.25'}}}}":                                     "pinned at >=0.18 <0.25",
		"{kind: HelmChart, spec: {chart: " + oldName + ", version: 0.20.x}}":                                                                "kubectl get",
		"{helmCharts: [{name: " + oldName + ", version: 0.24.1}]}":                                                                          "pinned at 0.24.1",
		"{releases: [{chart: " + oldName + ", version: ~0.19.0}]}":                                                                          "pinned at ~0.19.0",
		"global: {a: b}\nspot: {webhookURL: x}":                                                                                             "name it with --key",
		"a: {cordonOnly: true}\nb: {taintNode: true}":                                                                                       "under a and b",
		"{{- if .Values.spot }}\ncordonOnly: true\n{{- end }}":                                                                              "render it first",
		"{% if spot %}\ncordonOnly: true\n{% endif %}":                                                                                      "render it first",
		"enableSqsTerminationDraining: true\nqueueURL: ${queue_url}":                                                                        "render it first",
		"managedTag: '{{ cluster }}'":          "render it first",
		`resource "helm_release" "handler" {}`: "render it first",
	} {
		if _, err := requestFor(input).run(t.Context(), testApp()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", input, err, want)
		}
	}
	r := requestFor("a: {cordonOnly: true}\nb: {taintNode: true}")
	r.key = "b"
	contains(t, mustImport(t, r).outline(t), "spot: taint cordon drain\n")
}

func TestPlacementAndFilesReachTheChartsValues(t *testing.T) {
	for input, want := range map[string][]string{
		"daemonsetNodeSelector: {lifecycle: spot, gpu: 'no'}\nnodeSelector: {only: deployment}": {`nodeSelector: lifecycle: spot gpu: "no"`, "!deployment"},
		queueValues + "tolerations: [{key: system, operator: Exists}]":                          {"enabled: false controller:", "tolerations: - key: system operator: Exists"},
		daemonSet("env: [{name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /token/jwt}], volumeMounts: [{name: t, mountPath: /token}]",
			"nodeSelector: {pool: spot}, volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: jwt, expirationSeconds: 600}}]}}]"): {
			"value: /token/jwt", "expirationSeconds: 600 volumeMounts: - name: t mountPath: /token", "nodeSelector: pool: spot",
		},
	} {
		r := requestFor(input)
		r.forChart = true
		contains(t, strings.Join(strings.Fields(mustImport(t, r).Values), " "), append(want, "ignoreDoNotDisrupt: true")...)
	}
}
