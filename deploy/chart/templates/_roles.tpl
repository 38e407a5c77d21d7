{{/*
The roles to install, as JSON: {ROLE: {name, fullName, account, values, sources, config, steps, images}}.
config is the role's configuration, steps every step that it can run, and images its plugins that come from one.
Users' text is only ever data here, never a Helm template, so its {{ }} and ${ } stay as written.
*/}}
{{- define "lastcall.roles" -}}
{{- $sources := dict -}}
{{- if .Values.agent.enabled -}}
  {{- $own := deepCopy .Values.agent.sources -}}
  {{- with get (dict "aws" "imds" "gke" "gce" "aks" "azure") .Values.preset -}}
    {{- $_ := set $own . (get $own . | default dict) -}}
  {{- end -}}
  {{- /* A queue means AWS. Left to find that out itself, the agent would take scale-ins past the controller's limit. */ -}}
  {{- if and (not $own) (or .Values.queue.url (hasKey .Values.controller.sources "sqs")) -}}
    {{- $_ := set $own "imds" dict -}}
  {{- end -}}
  {{- $_ := set $sources "agent" $own -}}
{{- end -}}
{{- $own := deepCopy .Values.controller.sources -}}
{{- range $key, $value := dict "queueURL" .Values.queue.url "groupTag" .Values.queue.groupTag -}}
  {{- if $value -}}
    {{- $_ := set $own "sqs" (set (get $own "sqs" | default dict) $key $value) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.assistDrains -}}
  {{- $removal := get $own "nodeRemoval" | default dict -}}
  {{- $_ := set $removal "webhook" (print (include "lastcall.name" .) "-controller") -}}
  {{- /* Managed clusters let the control plane reach the kubelet's port, in pods too. On the host's network it is taken. */ -}}
  {{- if not (or $removal.listen .Values.controller.hostNetwork) -}}
    {{- $_ := set $removal "listen" ":10250" -}}
  {{- end -}}
  {{- $_ := unset $removal "preStopWebhook" -}}
  {{- if and (ne (toString .Values.preStop) "none") (not .Values.dryRun) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
    {{- $_ := set $removal "preStopWebhook" $removal.webhook -}}
  {{- end -}}
  {{- $_ := set $own "nodeRemoval" $removal -}}
{{- else if eq (toString .Values.preStop) "all" -}}
  {{- fail "preStop is served beside the eviction webhook: set assistDrains to true" -}}
{{- else if hasKey $own "nodeRemoval" -}}
  {{- fail "controller.sources.nodeRemoval needs its webhook: set assistDrains to true" -}}
{{- end -}}
{{- if $own -}}
  {{- $_ := set $sources "controller" $own -}}
{{- end -}}
{{- include "lastcall.check" (dict "values" .Values "sources" $sources "known" (.Files.Get "permissions.yaml" | fromYaml).roles) -}}

{{- $roles := dict -}}
{{- range $name, $own := $sources -}}
  {{- $values := get $.Values $name -}}
  {{- $fullName := printf "%s-%s" (include "lastcall.name" $) $name -}}
  {{- $role := dict "name" $name "fullName" $fullName "account" ($values.serviceAccount.name | default $fullName) "values" $values -}}
  {{- $_ := set $role "config" (dict "version" 1) -}}
  {{- $context := dict "root" $ "role" $role "sources" $own "queued" (hasKey (get $sources "controller" | default dict) "sqs") -}}
  {{- include "lastcall.configure" $context -}}
  {{- $_ := set $roles $name (set $role "sources" $own) -}}
{{- end -}}
{{- include "lastcall.checkCloud" (dict "preset" .Values.preset "roles" $roles) -}}
{{- toJson $roles -}}
{{- end -}}

{{/* Refuses what the cluster's cloud does not have. A controller's own configuration does not name the cloud. It takes {preset, roles}. */}}
{{- define "lastcall.checkCloud" -}}
{{- $agent := (.roles.agent).sources | default dict -}}
{{- $cloud := "" -}}
{{- $lacks := list "ec2Status" "elb.deregister" "lifecycle.heartbeat" "lifecycle.complete" -}}
{{- if or (eq (toString .preset) "gke") (hasKey $agent "gce") -}}
  {{- $cloud = "GCE" -}}
{{- else if or (eq (toString .preset) "aks") (hasKey $agent "azure") -}}
  {{- $cloud = "Azure" -}}
  {{- $lacks = append $lacks "instance.terminate" -}}
{{- end -}}
{{- range $role := .roles -}}
  {{- $used := keys $role.sources -}}
  {{- range $role.steps -}}
    {{- $used = append $used .uses -}}
  {{- end -}}
  {{- range $used -}}
    {{- if and $cloud (has . $lacks) -}}
      {{- $fix := printf "take it out of the %s's sources and pipelines" $role.name -}}
      {{- if and (eq . "instance.terminate") (hasKey $role.sources "nodeAge") -}}
        {{- $fix = "nodeAge's default pipeline ends with it, so write one for node-expiry under controller.pipelines that does without" -}}
      {{- end -}}
      {{- fail (printf "%s does not work on %s: %s" . $cloud $fix) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Refuses values that could not take effect. It takes {values, sources, known}. */}}
{{- define "lastcall.check" -}}
{{- $v := .values -}}
{{- $agent := get .sources "agent" | default dict -}}
{{- $controller := get .sources "controller" | default dict -}}
{{- $webhook := or $v.webhook.url $v.webhook.existingSecret -}}
{{- range $role, $known := .known -}}
  {{- range keys (get $v $role).sources -}}
    {{- if not (or (has . $known) (contains "/" .)) -}}
      {{- fail (printf "%s.sources has %q, which is not one of %s, or PLUGIN/SOURCE" $role . (join ", " $known)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if not .sources -}}
  {{- fail "there is nothing to install: set agent.enabled, assistDrains, queue.url or controller.sources" -}}
{{- end -}}
{{- if hasKey $controller "http" -}}
  {{- if not (get $controller.http "token" | toString | hasPrefix "${") -}}
    {{- fail "controller.sources.http needs a token that is kept out of the ConfigMap: list a Secret under secrets, and set token to ${file:/secrets/NAME/KEY}" -}}
  {{- end -}}
{{- end -}}
{{- if and ($v.agent.windows | default dict).enabled (not $v.agent.enabled) -}}
  {{- fail "agent.windows would never run, as agent.enabled is false" -}}
{{- end -}}
{{- if gt (len (pick $agent "imds" "gce" "azure")) 1 -}}
  {{- fail (printf "an agent watches one cloud, but preset and agent.sources name %s" (keys $agent | sortAlpha | join " and ")) -}}
{{- end -}}
{{- if and $v.agent.enabled (not $agent) (or $v.agent.pipelines $v.stepGroups $webhook $v.drainOnRebalance $v.deregisterLoadBalancers (not $v.agent.defaultPipelines)) -}}
  {{- fail "changing the agent's pipelines needs its cloud: set preset to aws, gke or aks" -}}
{{- end -}}
{{- if and (hasKey $controller "sqs") (not (get $controller "sqs" | default dict).queueURL) -}}
  {{- fail "the queue has settings but no address: set queue.url" -}}
{{- end -}}
{{- if and (hasKey $controller "sqs") (has $v.preset (list "gke" "aks")) -}}
  {{- fail (printf "queue.url works only on AWS, but preset is %s" $v.preset) -}}
{{- end -}}
{{- if and $v.controller.pipelines (not $controller) -}}
  {{- fail "controller.pipelines would never run: set queue.url or controller.sources, or assistDrains" -}}
{{- end -}}
{{- if and $v.agent.pipelines (not $v.agent.enabled) -}}
  {{- fail "agent.pipelines would never run, as agent.enabled is false" -}}
{{- end -}}
{{- range $key := list "drainOnRebalance" "deregisterLoadBalancers" -}}
  {{- if and (get $v $key) (not (or (and (hasKey $agent "imds") $v.agent.defaultPipelines) (and (hasKey $controller "sqs") $v.controller.defaultPipelines))) -}}
    {{- fail (printf "%s changes the default pipelines for AWS, which this release does not have" $key) -}}
  {{- end -}}
{{- end -}}
{{- if and $v.webhook.url $v.webhook.existingSecret -}}
  {{- fail "set webhook.url or webhook.existingSecret, not both" -}}
{{- end -}}
{{- if and $webhook (hasKey $v.stepGroups "notify") -}}
  {{- fail "webhook defines the step group notify, and so does stepGroups: set one of them" -}}
{{- end -}}
{{- if and ($v.monitoring.risk | default dict).enabled (not $controller) -}}
  {{- fail "monitoring.risk is the controller's metric: set assistDrains, queue.url or controller.sources" -}}
{{- end -}}
{{- if and $v.monitoring.alerts (not $v.monitoring.podMonitor) -}}
  {{- fail "monitoring.alerts watch what the PodMonitor scrapes: set monitoring.podMonitor too" -}}
{{- end -}}
{{- end -}}
