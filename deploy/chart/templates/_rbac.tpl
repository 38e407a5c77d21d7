{{/* The ClusterRole rules for a role's steps. It takes {root, role}. */}}
{{- define "lastcall.rules" -}}
{{- $permissions := .root.Files.Get "permissions.yaml" | fromYaml -}}
{{- $needs := list $permissions.always -}}
{{- range .role.steps -}}
  {{- $with := .with | default dict -}}
  {{- if hasKey $permissions.actions .uses -}}
    {{- $needs = append $needs (get $permissions.actions .uses) -}}
  {{- else if not (contains "/" .uses) -}}
    {{- fail (printf "a step uses %q, which is neither PLUGIN/ACTION nor one of %s" .uses (keys $permissions.actions | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- if and (eq .uses "drain") (or (ne (toString $with.force) "never") (hasKey $with "forceUnreadyAfter")) -}}
    {{- $needs = append $needs (dict "pods" (list "delete")) -}}
  {{- end -}}
  {{/* A dry run says which Deployments would go down. */}}
  {{- if and (eq .uses "drain") $.root.Values.dryRun -}}
    {{- $needs = append $needs (dict "deployments.apps" (list "list")) -}}
  {{- end -}}
  {{- if and (eq .uses "elb.deregister") $with.podIPs -}}
    {{- $needs = append $needs (dict "pods" (list "list")) -}}
  {{- end -}}
{{- end -}}

{{- $verbs := dict -}}
{{- range $needs -}}
  {{- range $resource, $more := . -}}
    {{- $_ := set $verbs $resource (concat (get $verbs $resource | default list) $more | uniq | sortAlpha) -}}
  {{- end -}}
{{- end -}}
{{- $rules := list -}}
{{- range $resource, $granted := $verbs -}}
  {{- $subresource := regexFind "/.*" $resource -}}
  {{- $parts := splitList "." (trimSuffix $subresource $resource) -}}
  {{- $rules = append $rules (dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (print (first $parts) $subresource)) "verbs" $granted) -}}
{{- end -}}
{{- concat $rules .role.values.extraRules | toYaml -}}
{{- end -}}

{{/* A Role or ClusterRole with its binding. It takes {root, role, rules}, and for a Role also {namespace, name}. */}}
{{- define "lastcall.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := merge (pick . "namespace" "name") (include "lastcall.metadata" . | fromYaml) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .root.Release.Namespace }}, name: {{ quote .role.account }}}
{{- end -}}

{{- define "lastcall.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [{{ . }}]}
{{- end -}}

{{- define "lastcall.placeholderRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [create, delete, list, watch]}
{{- end -}}
