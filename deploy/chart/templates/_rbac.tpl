{{/* The steps of the default pipelines that a role's own do not replace, as JSON. It takes {root, role, sources, defaults}. */}}
{{- define "lastcall.defaultSteps" -}}
{{- $steps := list -}}
{{- range keys (.sources | default (dict "imds" dict)) -}}
  {{- /* A plugin's source may report the same built-in types as http. */ -}}
  {{- range $pipeline := get ($.root.Files.Get "permissions.yaml" | fromYaml).defaults (ternary "http" . (contains "/" .)) | default list -}}
    {{- $unused := or (has .name ($.defaults.skip | default list)) (and .drainOnRebalance (not $.defaults.drainOnRebalance)) -}}
    {{- range $.role.values.pipelines -}}
      {{- $unused = or $unused (eq .name $pipeline.name) (and (has (first $pipeline.events) .events) (not (or (hasKey . "if") .nodeSelector))) -}}
    {{- end -}}
    {{- $steps = concat $steps (ternary list .steps (not (not $unused))) -}}
  {{- end -}}
{{- end -}}
{{- toJson $steps -}}
{{- end -}}

{{/* What a role's sources and steps need, as JSON: {NAMESPACE: [rules]}, with "" for the cluster. It takes {root, role}. */}}
{{- define "lastcall.needs" -}}
{{- $permissions := .root.Files.Get "permissions.yaml" | fromYaml -}}
{{- $users := list (dict "rules" $permissions.always) -}}
{{- if (include "lastcall.history" .root | fromJson).limit -}}
  {{- $users = append $users (dict "rules" $permissions.history) -}}
{{- end -}}
{{- if and (eq .role.name "controller") (.root.Values.monitoring.risk | default dict).enabled -}}
  {{- $users = append $users (dict "rules" $permissions.risk) -}}
{{- end -}}
{{- range $name, $with := .role.sources -}}
  {{- $users = append $users (dict "uses" $name "with" $with "rules" (get $permissions.sources $name | default list)) -}}
{{- end -}}
{{- range .role.steps -}}
  {{- if hasKey $permissions.actions .uses -}}
    {{- $users = append $users (dict "uses" .uses "with" .with "rules" (get $permissions.actions .uses)) -}}
  {{- else if not (contains "/" .uses) -}}
    {{- fail (printf "a step uses %q, which is neither PLUGIN/ACTION nor one of %s" .uses (keys $permissions.actions | sortAlpha | join ", ")) -}}
  {{- end -}}
{{- end -}}

{{- $needs := dict -}}
{{- range $user := $users -}}
  {{- $with := .with | default dict -}}
  {{- range .rules -}}
    {{- $if := splitList "!=" (get . "if") -}}
    {{- $value := get $with (first $if) | toString -}}
    {{- $unneeded := and (first $if) (has $value (rest $if | default (list "" "false" "<nil>"))) -}}
    {{- if not (or $unneeded (and .planOnly (not $.root.Values.dryRun))) -}}
      {{- $namespace := "" -}}
      {{- with .namespaceFrom -}}
        {{- $namespace = get $with . | default $.root.Release.Namespace -}}
      {{- end -}}
      {{- if regexMatch "[${]" $namespace -}}
        {{- fail (printf "the chart grants %s its rights in one namespace, so write a plain name instead of %q" $user.uses $namespace) -}}
      {{- end -}}
      {{- $need := dict "resource" .resource "verbs" .verbs "name" (get $with (get . "nameFrom")) -}}
      {{- $_ := set $needs $namespace (append (get $needs $namespace | default list) $need) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $needs -}}
{{- end -}}

{{/* One RBAC rule for each resource in a list of {resource, verbs, name}, as JSON. */}}
{{- define "lastcall.rules" -}}
{{- $verbs := dict -}}
{{- range . -}}
  {{- $key := print .resource " " (get . "name") -}}
  {{- $_ := set $verbs $key (concat (get $verbs $key | default list) .verbs | uniq | sortAlpha) -}}
{{- end -}}
{{- $rules := list -}}
{{- range $key, $granted := $verbs -}}
  {{- $resource := splitList " " $key | first -}}
  {{- $subresource := regexFind "/.*" $resource -}}
  {{- $parts := splitList "." (trimSuffix $subresource $resource) -}}
  {{- $rule := dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (print (first $parts) $subresource)) "verbs" $granted -}}
  {{- with splitList " " $key | last -}}
    {{- $_ := set $rule "resourceNames" (list .) -}}
  {{- end -}}
  {{- $rules = append $rules $rule -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}

{{/* A Role or ClusterRole with its binding. It takes {root, role, rules}, and for a Role also {namespace, name}. */}}
{{- define "lastcall.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := merge (pick . "namespace" "name") (include "lastcall.metadata" . | fromYaml) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .root.Release.Namespace }}, name: {{ quote .role.account }}}
{{- end -}}
